"""Convolutions outside compiled parts. They take the switch's decisions, while it stays off."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.torch._double_backward import double_backward
from convgen.torch._internals import Geometry, hidden_from_dynamo, is_plain
from convgen.torch._layers import _autocast
from convgen.torch._overrides import Overrides
from convgen.torch._setting import Setting

#: For some of PyTorch's functions, ours.
StandIns = Mapping[Any, Callable[..., Any]]

#: In multiplications: what planning a pass costs, and reading and writing one element.
_WORTH_A_PLAN, _WORK_OF_A_MOVE = 2**24, 64

_aten = torch.ops.aten

_PLAIN = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = (
    "input",
    "weight",
    "bias",
    "stride",
    "padding",
    "output_padding",
    "groups",
    "dilation",
)
_DEFAULTS: dict[str, Any] = {
    "bias": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "output_padding": 0,
    "groups": 1,
}


class _Unregistered(Overrides):
    """The switch's kernels, which fall back on PyTorch's operators themselves."""

    def __init__(self) -> None:
        self.setting = Setting()
        self._stock_forward = _aten.convolution.default
        self._stock_backward = _aten.convolution_backward.default


_kernels = _Unregistered()


def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    """`aten::convolution`."""
    if not (is_plain(input, weight, bias) and input.is_cpu and weight.is_cpu):
        return _aten.convolution(input, weight, bias, *geometry)
    if not torch.is_grad_enabled():
        return _kernels._forward(input, weight, bias, *geometry)
    return _apply_forward(input, weight, bias, Geometry(*geometry))


def _gradients(gradient: Tensor, input: Tensor, weight: Tensor, *options: Any) -> Any:
    """`aten::convolution_backward`."""
    if not is_plain(input, weight, gradient):
        return _aten.convolution_backward(gradient, input, weight, *options)
    if torch.is_grad_enabled():
        return _Backward.apply(gradient, input, weight, options)  # type: ignore[no-untyped-call]
    return _kernels._backward(gradient, input, weight, *options)


def wanted(ctx: Any) -> list[bool]:
    """For each tensor that a function took, whether this backward pass needs its gradient."""

    def is_run(node: Any) -> bool:
        try:
            return node is not None and torch._C._will_engine_execute_node(node)
        except RuntimeError:  # which is its answer for a leaf that `autograd.grad` asks for
            return True

    return [is_run(node) for node, _ in ctx.next_functions]


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Any, geometry: Geometry) -> Any:
        ctx.geometry = geometry
        ctx.save_for_backward(input, weight)
        ctx.set_materialize_grads(False)
        return _kernels._forward(input, weight, bias, *geometry)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        if gradient is None:
            return None, None, None, None
        mask, channels = [*wanted(ctx), False][:3], [gradient.shape[1]]
        return *_gradients(gradient, *ctx.saved_tensors, channels, *ctx.geometry, mask), None


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, input: Tensor, weight: Tensor, options: Any) -> Any:
        ctx.geometry = Geometry(*options[1:-1])
        ctx.save_for_backward(gradient, weight, input)
        ctx.set_materialize_grads(False)
        return _kernels._backward(gradient, input, weight, *options)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *cotangents: Any) -> Any:
        passes, mask = (convolution, _gradients), wanted(ctx)
        return *double_backward(cotangents, *ctx.saved_tensors, ctx.geometry, mask, passes), None  # type: ignore[call-arg]


#: `Function.apply` only prepares for `torch.func`, which is not at work on plain tensors.
_apply_forward: Any = super(torch.autograd.Function, _Forward).apply


def _stand_in(
    stock: Callable[..., Tensor], dims: int, transposed: bool, least_work: int
) -> Callable[..., Any]:
    def general_convolution(*args: Any, **kwargs: Any) -> Any:
        given = _DEFAULTS | dict(zip(_TRANSPOSED if transposed else _PLAIN, args, strict=False))
        given |= kwargs
        tensors: list[Any] = [given[name] for name in _PLAIN[:3]]
        input, weight, _ = tensors
        is_batch = input.ndim == weight.ndim == dims + 2
        if not is_batch or not input.is_cpu or input.is_complex():
            return stock(*args, **kwargs)
        if least_work and _work(input, weight) < least_work:
            return stock(*args, **kwargs)
        stride, padding, dilation, extra = (
            _per_axis(given[name], dims) for name in (*_PLAIN[3:6], "output_padding")
        )
        if padding == "same" and set(stride) == {1}:
            spans = [
                gap * (size - 1) for gap, size in zip(dilation, weight.shape[2:], strict=False)
            ]
            padding = padding if any(span % 2 for span in spans) else [span // 2 for span in spans]
        padding = [0] * dims if padding == "valid" else padding
        if isinstance(padding, str):
            return stock(*args, **kwargs)
        if torch.is_autocast_enabled("cpu"):
            tensors = [_autocast(tensor) for tensor in tensors]
        return convolution(*tensors, stride, padding, dilation, transposed, extra, given["groups"])

    return general_convolution


def _work(input: Tensor, weight: Tensor) -> int:
    """The multiplications at a stride of 1, or as many as moving the input is worth."""
    return input.numel() * max(weight.numel() // max(input.shape[1], 1), _WORK_OF_A_MOVE)


def _per_axis(given: int | str | Sequence[int], dims: int) -> Any:
    return [given] * dims if isinstance(given, int) else given


def _stand_ins(least_work: int) -> StandIns:
    return {
        stock: _stand_in(stock, dims, bool(kind), least_work)
        for kind in ("", "_transpose")
        for dims in (1, 2, 3)
        for stock in [getattr(torch, f"conv{kind}{dims}d")]
    }


#: Ours for every layer, and for those that repay a plan which is used only once.
EVERY_LAYER, LARGE_LAYERS = _stand_ins(0), _stand_ins(_WORTH_A_PLAN)
