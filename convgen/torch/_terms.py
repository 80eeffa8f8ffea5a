"""One PyTorch operator for every partial derivative of the trilinear form.

The form has three slots: `input`, `weight` and `output`. A term fills two and computes the third.
It serves what PyTorch's own operators cannot say, such as four axes or uneven padding.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

import convgen
from convgen.runtime.conv import Call
from convgen.runtime.layer import Layer
from convgen.torch._internals import hidden_from_dynamo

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


def encode(layer: Layer) -> str:
    """A layer as text, since an operator takes no Python objects."""
    return repr(tuple(layer))


def decode(layer: str) -> Layer:
    """The inverse of `encode`."""
    return Layer(*ast.literal_eval(layer))


def is_channels_last(tensor: Tensor, dims: int) -> bool:
    """Whether a result that takes this tensor's memory order is channels-last."""
    return not tensor.is_contiguous() and tensor.movedim(-dims - 1, -1).is_contiguous()


class _Unrecorded(convgen.Conv):
    """The layer beneath the operator, which must not hand a call back to it."""

    def _dispatch(self, call: Call) -> Sequence[Any]:
        return self._execute(call)


@lru_cache(maxsize=1024)
def _conv(layer: str, threads: int) -> convgen.Conv:
    options = decode(layer)._asdict()
    del options["candidate"]
    options["threads"] = options["threads"] or threads
    return _Unrecorded(**options)


@hidden_from_dynamo
def _compute(*arguments: Any) -> Any:
    result, layer, shape, first, second, bias = Term(*arguments)
    conv = _conv(layer, torch.get_num_threads())
    with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
        if result == "output":
            return conv.forward(first, second, bias, output_size=shape or None)
        if result == "input":
            return conv.grad_input(shape, first, second)
        if result == "weight":
            return conv.grad_weight(first, shape, second)
        return conv.grad_bias(first)


def _shape_only(*arguments: Any) -> Tensor:
    """An uninitialised result with the real one's strides, for tracing and the meta device."""
    result, layer, shape, first, second, _ = Term(*arguments)
    if second is None:
        return first.new_empty(first.shape[1])
    dims = {"output": second.ndim, "input": first.ndim, "weight": len(shape)}[result] - 2
    if result == "output":
        # The relations need numbers, but the batch can stay symbolic.
        batch, image = first.shape[: -dims - 1], first.shape[-dims - 1 :]
        sizes = [tuple(map(int, each)) for each in (image, second.shape, shape)]
        shape = (*batch, *_conv(layer, 1).output_shape(*sizes[:2], output_size=sizes[2] or None))
    if not is_channels_last(second if result == "input" else first, dims):
        return first.new_empty(shape)
    moved = (*shape[: -dims - 1], *shape[-dims:], shape[-dims - 1])
    return first.new_empty(moved).movedim(-1, -dims - 1)


library: Any = torch.library.Library("convgen", "DEF")  # type: ignore[no-untyped-call]
library.define(
    "partial(str result, str layer, SymInt[] shape, Tensor first, Tensor? second, Tensor? bias)"
    " -> Tensor"
)
library.impl("partial", _compute, "CPU")
library.impl("partial", _compute, "CUDA")
torch.library.register_fake("convgen::partial", _shape_only, lib=library)
operator = torch.ops.convgen.partial.default
