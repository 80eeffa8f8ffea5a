"""One PyTorch operator for every partial derivative of the trilinear form.

The form has three slots: `input`, `weight` and `output`. A term fills two and computes the third.
It serves what PyTorch's own operators cannot say, such as four axes or uneven padding.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.flop_counter import register_flop_formula

import convgen
from convgen.runtime.conv import Call
from convgen.runtime.layer import LayerOptions
from convgen.torch._internals import hidden_from_dynamo
from convgen.torch._shapes import axes

SLOTS = ("input", "weight", "output")


class Term(NamedTuple):
    """The operator's arguments: which slot to compute, from the other two in their order.

    `shape` is the result's, except that an output gives its spatial sizes or none. A `result` of
    "bias" sums `first`, which has a batch axis. `layer` is from `encode`.
    """

    result: str
    layer: str
    shape: Sequence[int]
    first: Tensor
    second: Tensor | None = None
    bias: Tensor | None = None


def encode(layer: LayerOptions) -> str:
    """A layer as text, since an operator takes no Python objects."""
    return repr(tuple(layer))


def decode(layer: str) -> LayerOptions:
    """The inverse of `encode`."""
    return LayerOptions(*ast.literal_eval(layer))


def is_channels_last(tensor: Tensor, dims: int) -> bool:
    """Whether a result that takes this tensor's memory order is channels-last."""
    return not tensor.is_contiguous() and tensor.movedim(-dims - 1, -1).is_contiguous()


class _Unrecorded(convgen.Conv):
    """The layer beneath the operator, which must not hand a call back to it."""

    def _dispatch(self, call: Call) -> Sequence[Any]:
        return self._execute(call)


def dense(like: Tensor, shape: Sequence[int], dims: int, last: bool) -> Tensor:
    """An uninitialised tensor, channels-first or channels-last."""
    if not last:
        return like.new_empty(shape)
    moved = (*shape[: -dims - 1], *shape[-dims:], shape[-dims - 1])
    return like.new_empty(moved).movedim(-1, -dims - 1)


def runner(layer: str) -> convgen.Conv:
    """The passes of an encoded layer on PyTorch's threads. They record no history."""
    return _runner(layer, torch.get_num_threads())


@lru_cache(maxsize=1024)
def _runner(layer: str, threads: int) -> convgen.Conv:
    options = decode(layer)._asdict()
    del options["candidate"]
    options["threads"] = options["threads"] or threads
    return _Unrecorded(**options)


@hidden_from_dynamo
def _compute(*arguments: Any) -> Any:
    result, layer, shape, first, second, bias = Term(*arguments)
    conv = runner(layer)
    with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
        if result == "output":
            return conv.forward(first, second, bias, output_size=shape or None)
        if result == "input":
            return conv.grad_input(shape, first, second)
        if result == "weight":
            return conv.grad_weight(first, shape, second)
        return conv.grad_bias(first)


def shape_only(*arguments: Any) -> Tensor:
    """An uninitialised result with the real one's strides, for tracing and the meta device."""
    result, layer, shape, first, second, _ = Term(*arguments)
    if second is None:
        return first.new_empty(first.shape[1])
    dims = {"output": second.ndim, "input": first.ndim, "weight": len(shape)}[result] - 2
    if result == "output":
        batch, image = first.shape[: -dims - 1], first.shape[-dims - 1 :]
        shape = (*batch, *_image_shape(layer, image, second.shape, shape))
    return dense(first, shape, dims, is_channels_last(second if result == "input" else first, dims))


def _image_shape(
    layer: str, image: Sequence[int], weight: Sequence[int], wanted: Sequence[int]
) -> Sequence[int]:
    if all(isinstance(size, int) for size in (*image, *weight, *wanted)):
        return runner(layer).output_shape(image, weight, output_size=wanted or None)
    options = decode(layer)
    channels = weight[1] * options.groups if options.transposed else weight[0]
    return channels, *(axis.output_size for axis in axes(options, image[1:], weight[2:], wanted))


def _flops(
    result: str, layer: str, _: Any, first: Any, second: Any, *bias: Any, out_shape: Any, **__: Any
) -> Any:
    """Every term has the same products. As in PyTorch's own count, a bias is free."""
    if result == "bias":
        return 0
    operands = (slot for slot in SLOTS if slot != result)
    shapes = dict(zip(operands, (first, second), strict=True)) | {result: out_shape}
    windows = shapes["input" if decode(layer).transposed else "output"]
    return 2 * math.prod(windows) * math.prod(shapes["weight"][1:])


library: Any = torch.library.Library("convgen", "DEF")  # type: ignore[no-untyped-call]
library.define(
    "partial(str result, str layer, SymInt[] shape, Tensor first, Tensor? second, Tensor? bias)"
    " -> Tensor"
)
library.impl("partial", _compute, "CPU")
library.impl("partial", _compute, "CUDA")
torch.library.register_fake("convgen::partial", shape_only, lib=library)
register_flop_formula(torch.ops.convgen.partial)(_flops)
operator = torch.ops.convgen.partial.default
