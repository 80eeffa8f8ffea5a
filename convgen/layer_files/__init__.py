"""Layer files: the JSON lists of layers that `build --layers`, `bench` and `check-gpu` read."""
