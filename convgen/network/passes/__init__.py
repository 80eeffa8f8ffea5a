"""Transformations of the IR. `stages.py` gives their order."""
