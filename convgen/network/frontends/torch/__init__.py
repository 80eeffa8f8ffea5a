"""The front end for PyTorch: it records the ATen calls of a real run, and lowers those."""
