"""Matrix products, for every front end."""

from __future__ import annotations

from math import prod

import numpy as np

from convgen.compiler.plan.passes import Axis, Form
from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Value, checked_size
from convgen.network.ir.limits import require
from convgen.network.ir.operations import Convolution
from convgen.network.ir.tensors import Tensor


def _times_matrix(builder: Builder, rows: Value, matrix: Value) -> Value:
    """The rows keep their order in memory, and the matrix is read whichever way it lies."""
    depth, width = matrix.shape
    if rows.axes[-1] != access.merged([(depth, 1)]):
        outer = [axis for axis in access.memory_order(rows.axes) if axis != rows.ndim - 1]
        rows = builder.arrange(rows, [*outer, rows.ndim - 1])
    count = rows.tensor.size // depth
    result = Tensor(checked_size((count, width)), rows.tensor.batched)
    builder.need_samples_apart(rows.tensor, count)
    builder.mixes_samples |= matrix.tensor.batched
    axis = (Axis(count, count),)
    if matrix.lies((1, 0)):
        arrays = {"x": rows.tensor, "w": matrix.tensor, "g": result}
        builder.operations.append(
            Convolution(Form("g", 1, 1, depth, width, axis, True, False, True), arrays)
        )
    else:
        arrays = {"g": rows.tensor, "w": builder.arrange(matrix, (0, 1)).tensor, "x": result}
        layer = Form("x", 1, 1, width, depth, axis, True, False, True, transposed=True)
        builder.operations.append(Convolution(layer, arrays))
    axes = [tuple((size, step // depth * width) for size, step in own) for own in rows.axes[:-1]]
    return Value(result, (*axes, access.merged([(width, 1)])))


def _stacked_product(builder: Builder, left: Value, right: Value) -> Value:
    """Each pair of matrices is one group of a channels-first layer, with `left` as its weight."""
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (
        builder.arrange(builder.expand(side, (*stack, 1, 1)), range(len(stack) + 2))
        for side in (left, right)
    )
    groups, (height, depth), width = prod(stack), left.shape[-2:], right.shape[-1]
    shape = (*stack, height, width)
    result = Tensor(checked_size(shape), right.tensor.batched)
    builder.need_samples_apart(right.tensor, groups)
    builder.mixes_samples |= left.tensor.batched != right.tensor.batched
    layer = Form("g", 1, groups, depth, height, (Axis(width, width),))
    arrays = {"x": right.tensor, "w": left.tensor, "g": result}
    builder.operations.append(Convolution(layer, arrays))
    return Value.dense(result, shape)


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
    swap = (*range(right.ndim - 2), right.ndim - 1, right.ndim - 2)
    flipped = matmul(builder, right.transposed(swap), left.transposed(range(left.ndim)[::-1]))
    return flipped.transposed(swap) if left.ndim == 2 else flipped
