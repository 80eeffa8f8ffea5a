"""The derivative of `aten::convolution_backward`, by the trilinear rule.

Each pass is a partial derivative of one trilinear form, so its own derivatives are the other two
passes. Spelled in PyTorch's operators, they can be differentiated and transformed again.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from convgen.torch._internals import Geometry

_forward = torch.ops.aten.convolution.default
_backward = torch.ops.aten.convolution_backward.default
_INPUT, _WEIGHT = (True, False, False), (False, True, False)


def double_backward(
    cotangents: tuple[Tensor | None, Tensor | None, Tensor | None],
    grad_output: Tensor,
    weight: Tensor,
    input: Tensor,
    geometry: Geometry,
    mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `grad_output`, `input` and `weight`. `None` stands for zeros."""
    gg_input, gg_weight, gg_bias = cotangents
    of_output = of_input = of_weight = None
    if mask[0]:
        for x, w in ((gg_input, weight), (input, gg_weight)):
            if x is not None and w is not None:
                term = _forward(x, w, gg_bias if of_output is None else None, *geometry)
                of_output = term if of_output is None else of_output + term
        if of_output is None and gg_bias is not None:
            of_output = gg_bias.view(-1, *[1] * (weight.ndim - 2)).expand_as(grad_output)
    if mask[1] and gg_weight is not None:
        of_input = _backward(grad_output, input, gg_weight, None, *geometry, _INPUT)[0]
    if mask[2] and gg_input is not None:
        of_weight = _backward(grad_output, gg_input, weight, None, *geometry, _WEIGHT)[1]
    return of_output, of_input, of_weight
