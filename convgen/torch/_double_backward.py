"""The derivative of `aten::convolution_backward`, by the trilinear rule.

Each pass is a partial derivative of one trilinear form, so its own derivatives are the other two
passes. Spelled in PyTorch's operators, they can be differentiated and transformed again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.runtime.relations import DOUBLE_BACKWARD
from convgen.torch._internals import Geometry

_STOCK = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default
_INPUT, _WEIGHT = (True, False, False), (False, True, False)


def double_backward(
    cotangents: tuple[Tensor | None, Tensor | None, Tensor | None],
    grad_output: Tensor,
    weight: Tensor,
    input: Tensor,
    geometry: Geometry,
    mask: Sequence[bool],
    operators: Sequence[Callable[..., Any]] = _STOCK,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `grad_output`, `input` and `weight`. `None` stands for zeros."""
    forward, backward = operators
    gg_input, gg_weight, gg_bias = cotangents
    arrays = {"input": input, "weight": weight, "grad_output": grad_output}
    arrays |= {
        name: it
        for name, it in (("gg_input", gg_input), ("gg_weight", gg_weight))
        if it is not None
    }

    def total(result: str, bias: Tensor | None = None) -> Tensor | None:
        found = None
        for pair in DOUBLE_BACKWARD[result]:
            if arrays.keys() >= set(pair):
                first, second = map(arrays.get, pair)
                if result == "input":
                    term = backward(second, input, first, None, *geometry, _INPUT)[0]
                elif result == "weight":
                    term = backward(second, first, weight, None, *geometry, _WEIGHT)[1]
                else:
                    term = forward(first, second, bias if found is None else None, *geometry)
                found = term if found is None else found + term
        if found is None and bias is not None:
            return bias.view(-1, *[1] * (weight.ndim - 2)).expand_as(grad_output)
        return found

    return (
        total("grad_output", gg_bias) if mask[0] else None,
        total("input") if mask[1] else None,
        total("weight") if mask[2] else None,
    )
