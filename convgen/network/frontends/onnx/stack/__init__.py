"""A model's sizes, receptive fields and strides, as expressions of its input's size."""
