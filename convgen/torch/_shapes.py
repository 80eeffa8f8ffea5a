"""A layer's sizes where a tracer gives symbols for numbers.

These are the derived relations again. Nothing here compares a size, which would tie a compiled
graph to the outcome, so nothing is checked either: the operator does that when it runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import util
from typing import Any, NamedTuple

import torch

from convgen.runtime import arguments
from convgen.runtime import relations as _on_numbers
from convgen.runtime.layer import LayerOptions, check_axes

#: An int, a `torch.SymInt`, or under `torch.jit.trace` a tensor.
Size = Any


def _greatest(bound: int, size: Size) -> Size:
    return size.clamp(min=bound) if isinstance(size, torch.Tensor) else torch.sym_max(bound, size)  # type: ignore[no-untyped-call]


def _on_symbols() -> Any:
    """A second copy of the relations, whose two helpers suit symbols."""
    assert _on_numbers.__spec__ and _on_numbers.__spec__.loader
    copy = util.module_from_spec(_on_numbers.__spec__)
    _on_numbers.__spec__.loader.exec_module(copy)
    # The builtin compares, and ONNX's integer division does not floor a negative number.
    vars(copy).update(max=_greatest, _ceil_div=lambda a, b: (a + b - 1) // b)
    return copy


_relations = _on_symbols()


class AxisSizes(NamedTuple):
    """One axis of a layer. Whatever does not depend on the input's size is an int."""

    output_size: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    output_padding: Size


def axes(
    layer: LayerOptions,
    input_size: Sequence[Size],
    kernel_size: Sequence[Size],
    wanted: Sequence[Size],
) -> list[AxisSizes]:
    """`wanted` is empty, or the output's spatial sizes."""
    dims = len(kernel_size)
    check_axes(layer, dims)
    options = (layer.stride, layer.dilation, layer.output_padding or 0)
    padding = layer.padding if isinstance(layer.padding, tuple) else (layer.padding,) * dims
    per_axis = (input_size, kernel_size, *(arguments.spread("", each, dims) for each in options))
    return [
        _axis(layer.transposed, *each)
        for each in zip(*per_axis, padding, wanted or [None] * dims, strict=True)
    ]


def _axis(
    transposed: bool,
    size: Size,
    taps: Size,
    stride: int,
    dilation: int,
    extra: Size,
    padding: Any,
    wanted: Size | None,
) -> AxisSizes:
    window = (taps, stride, dilation)
    if padding in ("same", "same_lower"):
        return _same(transposed, size, window, padding == "same_lower", wanted)
    if isinstance(padding, str):
        padding = _relations.named_padding(padding, size, *window)
    before, after = padding if isinstance(padding, tuple) else (padding, padding)
    if not transposed:
        output = _relations.output_size(size, *window, before, after)
    elif wanted is None:
        output = _relations.transposed_output_size(size, *window, before, after, extra)
    else:
        output = wanted
        extra = _relations.transposed_output_padding(size, wanted, *window, before, after)
    return AxisSizes(output, stride, dilation, before, after, extra)


def _same(
    transposed: bool, size: Size, window: tuple[Size, int, int], lower: bool, wanted: Size | None
) -> AxisSizes:
    _, stride, dilation = window
    if transposed:
        output = _relations.same_transposed_size(size, stride) if wanted is None else wanted
    else:
        output = _relations.same_size(size, stride)
    # The widths are those of an axis with only the last stride, or part of one, in it.
    padded = wanted if transposed else size
    last = stride if stride == 1 or padded is None else (padded - 1) % stride + 1
    widths = (_relations.same_pad_before(last, *window), _relations.same_pad_after(last, *window))
    before, after = widths[::-1] if lower else widths
    extra = _relations.transposed_output_padding(1, last, *window, *widths) if transposed else 0
    return AxisSizes(output, stride, dilation, before, after, extra)
