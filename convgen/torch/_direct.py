"""The usual call of a layer, past the dispatcher: on a GPU that takes longer than most kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.torch._derivatives import pull_back
from convgen.torch._internals import hidden_from_dynamo, is_plain
from convgen.torch._terms import runner


@hidden_from_dynamo
def convolve(
    layer: str, size: Sequence[int], input: Tensor, weight: Tensor, bias: Tensor | None
) -> Any:
    """The output term of tensors that pass `is_plain`, with its history."""
    if torch.is_grad_enabled():
        return _apply("output", layer, size, input, weight, bias)
    return runner(layer).forward(input, weight, bias, output_size=size or None)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, result: str, layer: str, size: Any, input: Tensor, weight: Tensor, bias: Any
    ) -> Any:
        ctx.description = (result, layer, size)
        ctx.save_for_backward(input, weight)
        ctx.set_materialize_grads(False)
        return runner(layer).forward(input, weight, bias, output_size=size or None)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, cotangent: Tensor | None) -> Any:
        input, weight = saved = ctx.saved_tensors
        if cotangent is None or torch.is_grad_enabled() or not is_plain(input, weight, cotangent):
            return pull_back(ctx, cotangent, saved)
        conv, mask = runner(ctx.description[1]), ctx.needs_input_grad[3:]
        return None, None, None, *conv.backward(input, weight, cotangent, mask=mask)


#: `Function.apply` only prepares for `torch.func`, which is not at work on plain tensors.
_apply: Any = super(torch.autograd.Function, _Direct).apply
