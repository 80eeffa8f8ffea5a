"""Operators that rearrange, cut and join."""

from __future__ import annotations

from math import prod

import numpy as np
import sympy

from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import integers, losses, shaping
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import x, y, z
from convgen.network.ir.limits import Unsupported, require


def _reshape(call: Call) -> Value:
    source, shape = call.value(0), call.rebatched(call.setting(1, "shape") or [])
    if not call.get("allowzero"):
        require(0 not in shape[source.ndim :], f"it cannot reshape {source.shape} to {shape}")
        shape = [size or source.shape[axis] for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = source.tensor.size // -prod(shape)
    return call.builder.reshape(source, shape)


def _flatten(call: Call) -> Value:
    source = call.value(0)
    axis = source.ndim if call["axis"] == source.ndim else call.axis(source.ndim)
    return call.builder.reshape(source, (prod(source.shape[:axis]), prod(source.shape[axis:])))


def _squeeze(call: Call) -> Value:
    source, given = call.value(0), call.setting(1, "axes")
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    axes = ones if given is None else call.axes(given, source.ndim)
    return call.builder.reshape(source, [n for a, n in enumerate(source.shape) if a not in axes])


def _unsqueeze(call: Call) -> Value:
    source, given = call.value(0), call.setting(1, "axes") or []
    shape = list(source.shape)
    for axis in sorted(call.axes(given, source.ndim + len(given))):
        shape.insert(axis, 1)
    return call.builder.reshape(source, shape)


def _transpose(call: Call) -> Value:
    source = call.value(0)
    # PyTorch writes the axes of a movedim as it was given them, negative or not.
    order = call.axes(call.get("perm", range(source.ndim)[::-1]), source.ndim)
    require(len(order) == source.ndim, f"its perm does not fit {source.shape}")
    return source.transposed(order)


def _expand(call: Call) -> Value:
    return call.builder.expand(call.value(0), call.setting(1, "shape") or ())


def _tile(call: Call) -> Value:
    return shaping.repeated(call.builder, call.value(0), call.setting(1, "repeats") or [])


def sliced(size: int, start: int, end: int, step: int) -> range:
    """ONNX's slice of an axis. Unlike Python's, a backward one never starts before the axis."""
    require(step != 0, "it has a step of 0")
    return range(size)[max(start, -size) : end : step]


def _slice(call: Call) -> Value:
    source = call.value(0)
    starts, ends = call.setting(1, "starts") or [], call.setting(2, "ends") or []
    axes = call.axes(call.setting(3, "axes") or range(len(starts)), source.ndim)
    steps = call.setting(4, "steps") or [1] * len(starts)
    ranges = list(map(range, source.shape))
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = sliced(source.shape[axis], *bounds)
    return call.builder.slice(source, ranges)


def _split(call: Call) -> list[Value]:
    source, count = call.value(0), len(call.node.outputs)
    axis = call.axis(source.ndim)
    size = source.shape[axis]
    each = -(-size // count)
    lengths = call.setting(1, "split") or [each] * (count - 1) + [size - each * (count - 1)]
    return shaping.split(call.builder, source, axis, lengths)


def _indices(call: Call) -> Array:
    given = call.setting(1, "indices") or []
    return np.reshape(given, np.shape(np.asarray(call.inputs[1])))


def _gather(call: Call) -> Value:
    source = call.value(0)
    axis = call.axis(source.ndim)
    if isinstance(call.inputs[1], Value):
        return shaping.looked_up(call.builder, source, axis, call.value(1), wraps=True)
    return shaping.picked(call.builder, source, axis, _indices(call))


def _gather_elements(call: Call) -> Value:
    source, indices = call.values()
    return losses.taken_along(call.builder, source, indices, call.axis(source.ndim), wraps=True)


def _triangle(call: Call) -> Value:
    source, (offset,) = call.value(0), call.setting(1, "k") or [0]
    require(source.ndim >= 2, f"its input has shape {source.shape}, and is no matrix")
    rows, columns = (integers.positions(call.builder, source.shape[a], a + 2, 2) for a in (-2, -1))
    is_kept = z - y >= offset if call["upper"] else z - y <= offset
    formula = sympy.Piecewise((x, is_kept), (0, True))
    return call.builder.apply(formula, x=source, y=rows, z=columns)


def _gather_nd(call: Call) -> Value:
    """The leading axes become one. PyTorch's default exporter resizes a single axis with this."""
    if call["batch_dims"]:
        raise Unsupported("its batch_dims is not 0")
    if isinstance(call.inputs[1], Value):
        return shaping.looked_up_on_axes(call.builder, call.value(0), call.value(1))
    source, indices = call.value(0), _indices(call)
    sizes, rest = source.shape[: indices.shape[-1]], source.shape[indices.shape[-1] :]
    require((indices < sizes).all() and (-indices <= sizes).all(), f"an index lies outside {sizes}")
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices % sizes, -1, 0)), sizes)
    return shaping.picked(
        call.builder, call.builder.reshape(source, (prod(sizes), *rest)), 0, np.asarray(flat)
    )


def _concat(call: Call) -> Value:
    filled = (i for i, given in enumerate(call.inputs) if given is not None and all(given.shape))
    values = list(map(call.value, filled))
    return shaping.concatenated(call.builder, values, call.axis(values[0].ndim))


def _depth_and_space(call: Call) -> Value:
    builder, source, block = call.builder, call.value(0), call["blocksize"]
    require(source.ndim == 4 and block >= 1, f"its blocksize does not fit shape {source.shape}")
    n, c, h, w = source.shape
    by_channel = call.get("mode") == "CRD"
    if call.node.operator == "SpaceToDepth":
        split = builder.reshape(source, (n, c, h // block, block, w // block, block))
        moved = split.transposed((0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4))
        return builder.reshape(moved, (n, c * block**2, h // block, w // block))
    c //= block**2
    if by_channel:
        moved = builder.reshape(source, (n, c, block, block, h, w)).transposed((0, 1, 4, 2, 5, 3))
    else:
        moved = builder.reshape(source, (n, block, block, c, h, w)).transposed((0, 3, 4, 1, 5, 2))
    return builder.reshape(moved, (n, c, h * block, w * block))


LOWERINGS: dict[str, Lowering] = {
    "Concat": _concat,
    "DepthToSpace": _depth_and_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": lambda call: call.value(0),
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _depth_and_space,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
