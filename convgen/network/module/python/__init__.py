"""The Python interface of a compiled network. Each network's module has a copy of this folder."""
