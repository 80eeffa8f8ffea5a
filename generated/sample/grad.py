"""Gradients as plain functions, called as those of `torch.nn.grad` are.

Example:
    >>> w, g = np.ones((4, 3, 3, 3), "float32"), np.ones((1, 4, 8, 8), "float32")
    >>> conv2d_input((1, 3, 8, 8), w, g, padding=1).shape
    (1, 3, 8, 8)
"""

from . import Conv as _Conv
from ._runtime.functional import functions as _functions

__all__ = [
    "conv1d_bias",
    "conv1d_input",
    "conv1d_weight",
    "conv2d_bias",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_bias",
    "conv3d_input",
    "conv3d_weight",
    "conv_transpose1d_bias",
    "conv_transpose1d_input",
    "conv_transpose1d_weight",
    "conv_transpose2d_bias",
    "conv_transpose2d_input",
    "conv_transpose2d_weight",
    "conv_transpose3d_bias",
    "conv_transpose3d_input",
    "conv_transpose3d_weight",
]

conv1d_input, conv1d_weight, conv1d_bias = _functions(_Conv, __name__, 1, transposed=False)
conv2d_input, conv2d_weight, conv2d_bias = _functions(_Conv, __name__, 2, transposed=False)
conv3d_input, conv3d_weight, conv3d_bias = _functions(_Conv, __name__, 3, transposed=False)
conv_transpose1d_input, conv_transpose1d_weight, conv_transpose1d_bias = _functions(
    _Conv, __name__, 1, transposed=True
)
conv_transpose2d_input, conv_transpose2d_weight, conv_transpose2d_bias = _functions(
    _Conv, __name__, 2, transposed=True
)
conv_transpose3d_input, conv_transpose3d_weight, conv_transpose3d_bias = _functions(
    _Conv, __name__, 3, transposed=True
)
