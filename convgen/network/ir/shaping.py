"""Cutting, joining, padding and indexing, for every front end."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.network.ir import integers, taps
from convgen.network.ir.builder import Builder, Concatenation, Padding, Value, checked_size
from convgen.network.ir.elementwise import x, y, z
from convgen.network.ir.limits import require
from convgen.network.ir.operations import Lookup
from convgen.network.ir.tensors import Tensor


def along(value: Value, axis: int, start: int, length: int) -> list[range]:
    """The ranges of a slice that cuts one axis."""
    ranges = list(map(range, value.shape))
    ranges[axis] = range(start, start + length)
    return ranges


def split(builder: Builder, source: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    """Consecutive parts of an axis."""
    size = source.shape[axis]
    require(sum(lengths) == size and min(lengths) >= 0, f"it cannot split {size} into {lengths}")
    parts = zip(accumulate(lengths, initial=0), lengths, strict=False)
    return [builder.slice(source, along(source, axis, *part)) for part in parts]


def repeated(builder: Builder, source: Value, repeats: Sequence[int]) -> Value:
    """Copies side by side, as `numpy.tile` makes them."""
    require(len(repeats) == source.ndim, f"its repeats do not fit {source.shape}")
    for axis, count in enumerate(repeats):
        before, size, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
        single = builder.reshape(source, (*before, 1, size, *after))
        several = builder.expand(single, (*before, count, size, *after))
        source = builder.reshape(several, (*before, count * size, *after))
    return source


def picked(builder: Builder, source: Value, axis: int, indices: NDArray[Any]) -> Value:
    """`numpy.take` at constant indices."""
    size, given = source.shape[axis], indices.ravel().tolist()
    require(all(-size <= i < size for i in given), f"an index lies outside an axis of {size}")
    if given == list(range(size)):
        result = source
    elif len(given) == 1:
        result = builder.slice(source, along(source, axis, given[0] % size, 1))
    else:
        result = builder.window(
            "weigh", source, {axis: taps.picked(size, [i % size for i in given])}
        )
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    return builder.reshape(result, shape)


def looked_up(builder: Builder, table: Value, axis: int, indices: Value, *, wraps: bool) -> Value:
    """`numpy.take` at indices that a call brings. If it `wraps`, they may count from the end."""
    table = builder.cast(builder.arrange(table, range(table.ndim)), "float32")
    indices = builder.cast(builder.arrange(indices, range(indices.ndim)), "int64")
    before, rows, after = table.shape[:axis], table.shape[axis], table.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    result = Tensor(checked_size(shape), table.tensor.batched or indices.tensor.batched)
    builder.need_samples_apart(table.tensor, prod(before))
    builder.mixes_samples |= indices.tensor.batched and prod(before) > 1
    sizes = prod(before), rows, indices.tensor.size, prod(after)
    reads = table.tensor, indices.tensor
    builder.operations.append(Lookup("take", *sizes, wraps, reads, (result,)))
    return Value.dense(result, shape)


def looked_up_on_axes(builder: Builder, table: Value, indices: Value) -> Value:
    """`table[i, j, ...]`, where the last axis of `indices` holds each `i, j, ...`. They wrap."""
    count = indices.shape[-1]
    sizes, rest = table.shape[:count], table.shape[count:]
    require(count <= table.ndim, f"it has {count} indices for the axes of {table.shape}")
    lengths, strides = np.array(sizes), np.array([prod(sizes[i + 1 :]) for i in range(count)])
    builder.check((x < -y) | (x >= y), x=indices, y=lengths)
    offset = sympy.Piecewise((x + y, x < 0), (x, True)) * z
    rows = builder.reduce("sum", [indices.ndim - 1], offset, x=indices, y=lengths, z=strides)
    rows = builder.reshape(integers.checked(builder, rows, "int64"), indices.shape[:-1])
    return looked_up(builder, builder.reshape(table, (prod(sizes), *rest)), 0, rows, wraps=False)


def concatenated(builder: Builder, values: Sequence[Value], axis: int) -> Value:
    """One that extends an earlier one only adds its new pieces to that one's tensor."""
    require(
        len({(v.ndim, v.shape[:axis], v.shape[axis + 1 :]) for v in values}) == 1,
        f"it cannot join shapes {', '.join(str(v.shape) for v in values)} on axis {axis}",
    )
    if len(values) == 1:
        return values[0]
    pieces = [*builder.joined.get((values[0], axis), values[:1]), *values[1:]]
    starts = list(accumulate((piece.shape[axis] for piece in pieces), initial=0))
    dtypes, earlier = {piece.dtype for piece in pieces}, builder.concatenations
    dtype = dtypes.pop() if len(dtypes) == 1 else "float32"
    extended = (
        number
        for number, it in enumerate(earlier)
        if (it.axis, it.room.dtype, it.pieces) == (axis, dtype, pieces[: len(it.pieces)])
    )
    number = next(extended, len(earlier))
    builder.lengths[number] = max(builder.lengths.get(number, 0), starts[-1])
    if number == len(earlier) or earlier[number].room.shape[axis] < starts[-1]:
        like = max(pieces, key=lambda piece: (piece.tensor.batched, piece.tensor.size))
        shape = (*like.shape[:axis], builder.lengths[number], *like.shape[axis + 1 :])
        earlier[number : number + 1] = [Concatenation(axis, [], builder.blank(shape, like))]
        earlier[number].room.tensor.dtype = dtype
    whole = earlier[number]
    for piece, start in list(zip(pieces, starts, strict=False))[len(whole.pieces) :]:
        builder.place(whole.room, along(whole.room, axis, start, piece.shape[axis]), piece)
    whole.pieces = pieces
    result = builder.slice(whole.room, along(whole.room, axis, 0, starts[-1]))
    builder.joined[result, axis] = pieces
    return result


def padded(
    builder: Builder, source: Value, sides: Sequence[tuple[int, int]], mode: str, fill: float = 0.0
) -> Value:
    """`sides` has each axis's padding before and after, and a negative one crops.

    `mode` is `"constant"`, `"reflect"`, `"replicate"` or `"circular"`.
    """
    kept = [
        range(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(source.shape, sides, strict=True)
    ]
    source = builder.slice(source, kept)
    before, after = (tuple(max(side[end], 0) for side in sides) for end in (0, 1))
    spans = list(zip(source.shape, before, after, strict=True))
    if not any(before + after):
        return source
    if mode == "constant":
        result = builder.blank(list(map(sum, spans)), source)
        builder.place(result, list(map(range, result.shape)), builder.value(fill))
        builder.place(result, [range(start, start + size) for size, start, _ in spans], source)
    else:
        by_axis = {a: taps.padded(*span, mode) for a, span in enumerate(spans) if any(span[1:])}
        result = builder.window("weigh", source, by_axis)
    if mode != "constant" or fill == 0:
        builder.paddings[result] = Padding(
            source, before, after, "zeros" if mode == "constant" else mode
        )
    return result
