"""The usual call of a layer, past the dispatcher: on a GPU that takes longer than most kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.runtime import plans, sources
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
    return _run(layer, "forward", size or None, input, weight, bias, None)[0]


def _run(layer: str, method: str, option: Any, *tensors: Any) -> Any:
    """`Conv._run` with a shorter key, since `is_plain` has looked at all the rest."""
    x, w, other = tensors[:3]
    slot = plans.slot(
        (layer, method, option, torch.get_num_threads()),
        (
            x.shape,
            x.stride(),
            x.dtype,
            x.get_device(),
            w.shape,
            w.stride(),
            w.dtype,
            w.get_device(),
        ),
        None if other is None else (other.shape, other.stride(), other.dtype, other.get_device()),
    )
    if not slot:
        conv = runner(layer)
        results = conv._run(method, tensors, (option,), None)
        if key := sources.key(tensors):
            slot += plans.slot(conv._source, conv._layer, method, (option,), key)
        return results
    plan, device = slot[0]
    return plan.run(device, tensors)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, result: str, layer: str, size: Any, input: Tensor, weight: Tensor, bias: Any
    ) -> Any:
        ctx.description = (result, layer, size)
        ctx.save_for_backward(input, weight)
        ctx.set_materialize_grads(False)
        return _run(layer, "forward", size or None, input, weight, bias, None)[0]

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, cotangent: Tensor | None) -> Any:
        input, weight = saved = ctx.saved_tensors
        if cotangent is None or torch.is_grad_enabled() or not is_plain(input, weight, cotangent):
            return pull_back(ctx, cotangent, saved)
        layer, mask = ctx.description[1], ctx.needs_input_grad[3:]
        return None, None, None, *_run(layer, "backward", mask, input, weight, cotangent)


#: `Function.apply` only prepares for `torch.func`, which is not at work on plain tensors.
_apply: Any = super(torch.autograd.Function, _Direct).apply
