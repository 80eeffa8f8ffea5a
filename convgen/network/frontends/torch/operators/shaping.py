"""Operators that rearrange, join and index, and that are no views."""

from __future__ import annotations

from math import prod

import numpy as np

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.frontends.torch.recording import Slot
from convgen.network.ir import shaping
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import OPERATORS, x
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.losses import taken_along

#: A gather compares each index with each position of its axis.
_FEW_INDICES = 8


def _join(call: Arguments) -> Value:
    shape = call.result.shape
    axis = call["dim"] % len(shape)
    values = [call.of(slot) for slot in call["tensors"] if prod(slot.shape)]
    if call.name == "stack":
        values = [call.builder.reshape(v, (*shape[:axis], 1, *shape[axis + 1 :])) for v in values]
    values = [call.builder.cast(value, call.dtype) for value in values]
    return shaping.concatenated(call.builder, values, axis)


def _repeat(call: Arguments) -> Value:
    source, repeats = call.value(), call["repeats"]
    source = call.builder.reshape(source, (1,) * (len(repeats) - source.ndim) + source.shape)
    return shaping.repeated(call.builder, source, repeats)


def _flip(call: Arguments) -> Value:
    result = call.value()
    for axis in call.axes("dims") if call["dims"] else ():
        result = shaping.picked(call.builder, result, axis, np.arange(result.shape[axis])[::-1])
    return result


def _roll(call: Arguments) -> Value:
    builder, result, axes = call.builder, call.value(), call["dims"]
    if not axes:
        result, axes = builder.reshape(result, [result.tensor.size]), [0]
    for shift, axis in zip(call["shifts"], axes, strict=True):
        axis, size = axis % result.ndim, result.shape[axis]
        if shift % size:
            parts = shaping.split(builder, result, axis, [-shift % size, shift % size])
            result = shaping.concatenated(builder, parts[::-1], axis)
    return result


def _pixel_shuffle(call: Arguments) -> Value:
    source, spreads = call.value(), call.name == "pixel_shuffle"
    block = call["upscale_factor" if spreads else "downscale_factor"]
    *outer, height, width = (source if spreads else call.result).shape
    if spreads:
        shape, order = (block, block, height, width), (4, 2, 5, 3)
    else:
        shape, order = (height, block, width, block), (3, 5, 2, 4)
    samples, channels = prod(outer[:-1]), outer[-1] // block**2
    return call.builder.reshape(source, (samples, channels, *shape)).transposed((0, 1, *order))


def _channel_shuffle(call: Arguments) -> Value:
    source, groups = call.value(), call["groups"]
    shape = (source.shape[0], groups, source.shape[1] // groups, prod(source.shape[2:]))
    return call.builder.reshape(source, shape).transposed((0, 2, 1, 3))


def _triangle(call: Arguments) -> Value:
    source = call.value()
    row, column = np.ogrid[: source.shape[-2], : source.shape[-1]]
    keeps = OPERATORS["LessOrEqual" if call.name == "tril" else "GreaterOrEqual"]
    mask = call.builder.apply(keeps, x=column, y=row + call["diagonal"])
    return call.builder.apply(OPERATORS["Where"], x=mask, y=source, z=0.0)


def _taken(call: Arguments, source: Value, axis: int, indices: Slot, *, wraps: bool) -> Value:
    if str(indices.dtype) not in ("torch.int64", "torch.int32"):
        raise Unsupported("its indices are no integers")
    if (known := call.constant(indices)) is not None:
        return shaping.picked(call.builder, source, axis, known)
    return shaping.looked_up(call.builder, source, axis, call.of(indices), wraps=wraps)


def _index(call: Arguments) -> Value:
    given = [(axis, slot) for axis, slot in enumerate(call["indices"]) if slot is not None]
    if len(given) != 1:
        raise Unsupported("it indexes several axes with tensors")
    return _taken(call, call.value(), *given[0], wraps=True)


def _index_select(call: Arguments) -> Value:
    source, axis = call.value(), call.axis()
    if call.name == "gather" and source.ndim > 1:
        if call["index"].shape[axis] > _FEW_INDICES:
            raise Unsupported(f"it gathers more than {_FEW_INDICES} elements along an axis")
        return taken_along(call.builder, source, call.value("index"), axis, wraps=False)
    return _taken(call, source, axis, call["index"], wraps=False)


def _embedding(call: Arguments) -> Value:
    builder, rows = (
        call.builder,
        _taken(call, call.value("weight"), 0, call["indices"], wraps=False),
    )
    if call["padding_idx"] < 0:
        return rows
    indices = builder.reshape(call.value("indices"), (*call["indices"].shape, 1))
    is_padding = builder.apply(OPERATORS["Equal"], x=indices, y=call.operand("padding_idx"))
    frozen = builder.apply(x, x=rows, derivable=False)
    return builder.apply(OPERATORS["Where"], x=is_padding, y=frozen, z=rows)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("cat", "stack"), _join),
    **dict.fromkeys(("pixel_shuffle", "pixel_unshuffle"), _pixel_shuffle),
    **dict.fromkeys(("tril", "triu"), _triangle),
    **dict.fromkeys(("index_select", "gather"), _index_select),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "_unsafe_view": lambda call: call.value(),
    "channel_shuffle": _channel_shuffle,
    "embedding": _embedding,
    "flip": _flip,
    "repeat": _repeat,
    "roll": _roll,
}

WHOLE_NUMBERS = {"cat", "stack", "_unsafe_view", "repeat", "roll", "tril", "triu"}
