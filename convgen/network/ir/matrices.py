"""Matrix products, for every front end."""

from __future__ import annotations

from math import prod

import numpy as np

from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Value, checked_size
from convgen.network.ir.elementwise import x, y
from convgen.network.ir.limits import require
from convgen.network.ir.operations import MatMul
from convgen.network.ir.tensors import FLOATS, Tensor


def matmul(builder: Builder, left: Value, right: Value) -> Value:
    """The product as NumPy's `matmul` has it: vectors, matrices, or stacks that broadcast."""
    require(
        left.ndim and right.ndim and left.shape[-1] == right.shape[-min(right.ndim, 2)],
        f"it cannot multiply matrices of shapes {left.shape} and {right.shape}",
    )
    if right.ndim == 1:
        column = builder.reshape(right, (*right.shape, 1))
        return builder.reshape(_times_matrix(builder, left, column), left.shape[:-1])
    if right.ndim == 2:
        return _times_matrix(builder, left, right)
    if left.ndim > 2:
        return _stacked_product(builder, left, right)
    flipped = matmul(builder, _swapped(right), left.transposed(range(left.ndim)[::-1]))
    return _swapped(flipped) if left.ndim == 2 else flipped


def linear(builder: Builder, source: Value, weight: Value, bias: Value | None = None) -> Value:
    """`source @ weight.T + bias`, for a weight `(outputs, inputs)`."""
    require(
        weight.ndim == 2 and source.shape[-1:] == weight.shape[1:],
        f"it cannot multiply {source.shape} by a weight of shape {weight.shape}",
    )
    if bias is None or (bias.shape == weight.shape[:1] and not bias.tensor.batched):
        return _times_matrix(builder, source, _swapped(weight), bias)
    return builder.apply(x + y, x=_times_matrix(builder, source, _swapped(weight)), y=bias)


def _swapped(value: Value) -> Value:
    return value.transposed((*range(value.ndim - 2), value.ndim - 1, value.ndim - 2))


def _second_operand(builder: Builder, value: Value) -> tuple[Tensor, bool]:
    """Its matrices one after another, in the order nearest its own, and whether transposed."""
    order = access.memory_order(value.axes)
    is_transposed = order.index(value.ndim - 2) > order.index(value.ndim - 1)
    value = builder.arrange(_swapped(value) if is_transposed else value, range(value.ndim))
    return (
        value if value.dtype in FLOATS else builder.cast(value, "float32")
    ).tensor, is_transposed


def _times_matrix(builder: Builder, rows: Value, matrix: Value, bias: Value | None = None) -> Value:
    """The rows keep their order in memory."""
    depth, width = matrix.shape
    if rows.axes[-1] != access.merged([(depth, 1)]):
        outer = [axis for axis in access.memory_order(rows.axes) if axis != rows.ndim - 1]
        rows = builder.arrange(rows, [*outer, rows.ndim - 1])
    rows, count = builder.cast(rows, builder.dtype), rows.tensor.size // depth
    result = Tensor(checked_size((count, width)), rows.tensor.batched, dtype=rows.dtype)
    builder.need_samples_apart(rows.tensor, count)
    builder.mixes_samples |= matrix.tensor.batched
    weight, is_transposed = _second_operand(builder, matrix)
    arrays = {"x": rows.tensor, "w": weight, "g": result}
    if bias is not None:
        arrays["bias"] = builder.cast(builder.arrange(bias, [0]), "float32").tensor
    builder.operations.append(MatMul(arrays, "g", 1, count, depth, width, is_transposed))
    axes = [tuple((size, step // depth * width) for size, step in own) for own in rows.axes[:-1]]
    return Value(result, (*axes, access.merged([(width, 1)])))


def _stacked_product(builder: Builder, left: Value, right: Value) -> Value:
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (builder.expand(side, (*stack, 1, 1)) for side in (left, right))
    left = builder.cast(builder.arrange(left, range(left.ndim)), builder.dtype)
    weight, is_transposed = _second_operand(builder, right)
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    shape = (*stack, rows, columns)
    result = Tensor(checked_size(shape), weight.batched, dtype=left.dtype)
    builder.need_samples_apart(weight, prod(stack))
    builder.mixes_samples |= left.tensor.batched != weight.batched
    arrays = {"x": left.tensor, "w": weight, "g": result}
    builder.operations.append(MatMul(arrays, "g", prod(stack), rows, depth, columns, is_transposed))
    return Value.dense(result, shape)
