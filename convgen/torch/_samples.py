"""Per-sample gradients, for the tools that collect them beside autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.utils._expanded_weights import expanded_weights_utils as expanded
from torch.nn.utils._expanded_weights.expanded_weights_impl import ExpandedWeight

from convgen.torch._terms import runner


def weight_samples(layer: str, input: Tensor, shape: Sequence[int], grad_output: Tensor) -> Any:
    """Each sample's gradient of a weight of this shape."""
    operands = (input.detach().to(grad_output.dtype), tuple(shape), grad_output.detach())
    return runner(layer).grad_weight(*operands, per_sample=True)


def bias_samples(grad_output: Tensor) -> Tensor:
    """Each sample's gradient of the bias."""
    return grad_output.detach().sum(tuple(range(2, grad_output.ndim)))


def is_expanded(weight: object, bias: object) -> bool:
    """Whether `call_for_per_sample_grads` has replaced a parameter."""
    return isinstance(weight, ExpandedWeight) or isinstance(bias, ExpandedWeight)


def with_samples(
    convolve: Callable[..., Tensor], layer: str, input: Tensor, weight: Tensor, bias: Tensor | None
) -> Any:
    """`convolve` of the three tensors, whose backward pass leaves `grad_sample` on parameters."""
    if input.ndim != len(weight.shape):
        raise ValueError(
            f"input has shape {tuple(input.shape)}, but per-sample gradients of a weight of "
            f"shape {tuple(weight.shape)} need a batch axis"
        )
    return _Expanded.apply(convolve, layer, input, weight, bias)  # type: ignore[no-untyped-call]


class _Expanded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, convolve: Any, layer: str, input: Tensor, weight: Any, bias: Any) -> Any:
        ctx.layer, ctx.weight, ctx.bias = layer, weight, bias
        ctx.save_for_backward(input, getattr(weight, "orig_weight", weight))
        return expanded.forward_helper(convolve, (input, weight, bias), {})  # type: ignore[no-untyped-call]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        input, weight = ctx.saved_tensors
        expanded.set_grad_sample_if_exists(
            ctx.weight,
            lambda _: weight_samples(ctx.layer, input, weight.shape, cotangent).to(weight.dtype),
        )
        expanded.set_grad_sample_if_exists(
            ctx.bias, lambda bias: bias_samples(cotangent).to(bias.dtype)
        )
        slope = None
        if ctx.needs_input_grad[2]:
            slope = runner(ctx.layer).grad_input(input.shape, weight.to(cotangent.dtype), cotangent)
        return None, None, slope, None, None
