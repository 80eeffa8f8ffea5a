"""A layer in operators that both of PyTorch's ONNX exporters write as standard nodes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, _decomp
from torch.nn import functional

from convgen.runtime import relations
from convgen.runtime.layer import LayerOptions
from convgen.torch._shapes import AxisSizes, Size, axes
from convgen.torch._terms import Term, decode, encode, operator, shape_only

_MOST_ATEN_AXES = 3
_REACHES: dict[str, Callable[[Size], Size]] = {
    "reflect": relations.reflect_reach,
    "symmetric": relations.symmetric_reach,
    "circular": relations.circular_reach,
}


def standard(term: Term) -> Tensor:
    """An output term, as a convolution with even padding and what it takes around that."""
    layer, input, weight, bias = decode(term.layer), term.first, term.second, term.bias
    assert weight is not None
    if input.ndim < weight.ndim:
        return standard(term._replace(first=input.unsqueeze(0))).squeeze(0)
    with warnings.catch_warnings():
        # What is read as a number here is the kernel's size, and how often padding passes through.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        along = axes(layer, input.shape[2:], [*map(int, weight.shape[2:])], term.shape)
        return (_transposed if layer.transposed else _plain)(layer, along, input, weight, bias)


def _plain(
    layer: LayerOptions, along: list[AxisSizes], input: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    mode, widths = layer.padding_mode, [(axis.before, axis.after) for axis in along]
    if _is_even(layer, along):
        return _convolution(layer, along, input, weight, bias)
    if mode == "zeros" or _is_one_pad(mode, input.shape[2:], widths):
        flat = [width for pair in reversed(widths) for width in pair]
        input = functional.pad(input, flat, "constant" if mode == "zeros" else mode)
    else:
        for axis, pair in enumerate(widths, 2):
            axis_mode, rounds = _rounds(mode, input.shape[axis], *pair)
            for each in rounds:
                input = _pad(input, axis, axis_mode, each)
    bare = [axis._replace(before=0, after=0) for axis in along]
    return _convolution(layer, bare, input, weight, bias)


def _transposed(
    layer: LayerOptions, along: list[AxisSizes], input: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    if _is_even(layer, along):
        return _convolution(layer, along, input, weight, bias)
    folds = layer.padding_mode != "zeros"
    bare = [
        axis._replace(before=0, after=0, output_padding=_most_output_padding(axis))
        for axis in along
    ]
    output = _convolution(layer, bare, input, weight, None if folds else bias)
    for number, (size, _, _, before, after, extra) in enumerate(along, 2):
        if not folds:
            output = _part(output, number, before, size)
            continue
        if not isinstance(extra, int):
            output = _part(output, number, 0, before + size + after)
        mode, rounds = _rounds(layer.padding_mode, size, before, after)
        for each in reversed(rounds):
            output = _fold(output, number, mode, each)
    if folds and bias is not None:
        # An exporter would fold a reshaped bias into a constant, and lose the parameter's name.
        output = (output.transpose(1, -1) + bias).transpose(1, -1)
    return output


def _is_even(layer: LayerOptions, along: list[AxisSizes]) -> bool:
    """Whether one node can do it all."""
    return all(
        all(isinstance(each, int) for each in (axis.before, axis.after, axis.output_padding))
        and axis.before == axis.after
        and (layer.padding_mode == "zeros" or axis.before == 0)
        for axis in along
    )


def _is_one_pad(mode: str, sizes: Sequence[Size], widths: list[tuple[Size, Size]]) -> bool:
    """ONNX's Pad has no "symmetric", and "wrap" only lately. Runtimes reflect just once."""
    return (
        mode in ("reflect", "replicate")
        and len(sizes) <= _MOST_ATEN_AXES
        and all(
            mode == "replicate" or width <= _REACHES[mode](size)
            for size, pair in zip(sizes, widths, strict=True)
            for width in pair
        )
    )


def _most_output_padding(axis: AxisSizes) -> int:
    """A node's attribute cannot follow the input's size, but a slice of its result can."""
    if isinstance(axis.output_padding, int):
        return axis.output_padding
    return relations.output_padding_limit(axis.stride, axis.dilation)


def _rounds(mode: str, size: Size, *widths: Size) -> tuple[str, list[Sequence[Size]]]:
    """The widths of paddings that each pass through the axis once, whole periods first."""
    if mode == "replicate" or (mode == "reflect" and size == 1):
        return "replicate", [widths]
    reach, rounds = _REACHES[mode](size), []
    while any(wide := [bool(width > reach) for width in widths]):
        rounds.append([reach if is_wide else 0 for is_wide in wide])
        widths = tuple(width - done for width, done in zip(widths, rounds[-1], strict=True))
    return mode, [*rounds, widths]


def _source(mode: str, side: int, size: Size, width: Size) -> tuple[Size, Size]:
    """Where the positions start that one side's border repeats, and how many they are."""
    count, skipped = 1 if mode == "replicate" else width, int(mode == "reflect")
    return size - count - skipped if side != (mode == "circular") else skipped, count


def _pad(tensor: Tensor, axis: int, mode: str, widths: Sequence[Size]) -> Tensor:
    parts = [tensor]
    for side, width in _sides(widths):
        border = _part(tensor, axis, *_source(mode, side, tensor.shape[axis], width))
        if mode == "replicate":
            border = border.expand(*[width if n == axis else -1 for n in range(tensor.ndim)])
        elif mode != "circular":
            border = border.flip(axis)
        parts.insert(side * len(parts), border)
    return torch.cat(parts, axis) if len(parts) > 1 else tensor


def _fold(padded: Tensor, axis: int, mode: str, widths: Sequence[Size]) -> Tensor:
    """The adjoint of `_pad`."""
    size = padded.shape[axis] - widths[0] - widths[1]
    total = _part(padded, axis, widths[0], size)
    for side, width in _sides(widths):
        border = _part(padded, axis, widths[0] + size if side else 0, width)
        if mode == "replicate":
            border = border.sum(axis, keepdim=True)
        elif mode != "circular":
            border = border.flip(axis)
        start, count = _source(mode, side, size, width)
        later_axes = [0, 0] * (padded.ndim - 1 - axis)
        total = total + functional.pad(border, [*later_axes, start, size - start - count])
    return total


def _sides(widths: Sequence[Size]) -> list[tuple[int, Size]]:
    return [(side, w) for side, w in enumerate(widths) if not isinstance(w, int) or w]


def _part(tensor: Tensor, axis: int, start: Size, count: Size) -> Tensor:
    return tensor[(*[slice(None)] * axis, slice(start, start + count))]


def _convolution(
    layer: LayerOptions, along: list[AxisSizes], input: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    _, stride, dilation, padding, _, extra = zip(*along, strict=True)
    if len(along) <= _MOST_ATEN_AXES:
        geometry = (stride, padding, dilation, layer.transposed, extra, layer.groups)
        return torch.convolution(input, weight, bias, *geometry)
    kind = "ConvTranspose" if layer.transposed else "Conv"
    attributes = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    attributes |= {"kernel_shape": tuple(map(int, weight.shape[2:]))}
    attributes |= {"output_padding": extra} if layer.transposed else {}
    listed: dict[str, Any] = {name: list(each) for name, each in attributes.items()}
    node = (kind, listed | {"group": layer.groups})
    even = encode(layer._replace(padding=padding, output_padding=extra, padding_mode="zeros"))
    tensors = [input, weight] if bias is None else [input, weight, bias]
    if torch._C._get_tracing_state() is not None:
        return _Node.apply(node, even, *tensors)  # type: ignore[no-untyped-call, no-any-return]
    shape = shape_only(*Term("output", even, (), input, weight)).shape
    return torch.onnx.ops.symbolic(kind, tensors, node[1], dtype=input.dtype, shape=shape)


class _Node(torch.autograd.Function):
    """A node that no operator of PyTorch's stands for, for the exporter that traces."""

    @staticmethod
    def forward(ctx: Any, node: Any, layer: str, *tensors: Tensor) -> Any:
        return operator(*Term("output", layer, (), *tensors))

    @staticmethod
    def symbolic(graph: Any, node: Any, layer: str, *tensors: Any) -> Any:
        kind, attributes = node
        return graph.op(kind, *tensors, **{f"{name}_i": v for name, v in attributes.items()})


def _decompose(*arguments: Any) -> Any:
    term = Term(*arguments)
    if term.result == "output" and torch.onnx.is_in_onnx_export():
        return standard(term)
    return NotImplemented


# The other exporter decomposes by this table whatever it has no node for. Fake tensors would too,
# but for the second entry.
_decomp.decomposition_table[operator] = _decompose
_decomp.meta_table[operator] = shape_only
