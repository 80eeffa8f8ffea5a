"""Convolutions, and matrix products as layers of one tap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.frontends.onnx.operators.geometry import Axis, axes_over, halved, written_axes
from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Value, checked_size
from convgen.network.ir.elementwise import alpha, beta, x, y
from convgen.network.ir.limits import require
from convgen.network.ir.operations import Layer, Product, Tensor
from convgen.runtime import relations

_PADDING_MODES = {
    "constant": "zeros",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}
_POINT = Axis(1, 1, 1, 0, 0)


def _layer(
    x_shape: Sequence[int], g_shape: Sequence[int], axes: Sequence[Axis], groups: int = 1
) -> Layer:
    taps, stride, dilation, before, after = zip(*axes, strict=True)
    sizes = (tuple(x_shape[2:]), tuple(g_shape[2:]), taps, stride, dilation, before, after)
    return Layer(x_shape[0], groups, x_shape[1], g_shape[1], *sizes)


def _operands(call: Call) -> tuple[Value, Value, int]:
    source, weight, groups = call.value(0), call.value(1), call["group"]
    require(
        source.ndim == weight.ndim >= 2,
        f"its input has shape {source.shape}, but its weight {weight.shape}",
    )
    taps = weight.shape[2:]
    require(tuple(call.get("kernel_shape", taps)) == taps, "kernel_shape is not its weight's")
    transposed = call.node.operator == "ConvTranspose"
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    require(
        groups >= 1 and weight.shape[0] % groups == 0 and source.shape[1] == channels,
        f"its input {source.shape} does not fit its weight {weight.shape} in {groups} groups",
    )
    return source, call.builder.arrange(weight, range(weight.ndim)), groups


def _applied(call: Call, layer: Layer, source: Value, weight: Value, shape: Sequence[int]) -> Value:
    """The result lies channels-last. So does the source, unless it lies channels-first already."""
    builder, last = call.builder, access.channels_last(source.ndim)
    is_last = source.lies(last) or not source.lies(range(source.ndim))
    if is_last:
        source = builder.arrange(source, last)
    result = Tensor(checked_size(shape), source.tensor.batched)
    near, far = ("g", "x") if layer.transposed else ("x", "g")
    arrays = {near: source.tensor, "w": weight.tensor, far: result}
    if call.has(2):
        bias = call.value(2)
        require(bias.shape == (shape[1],), f"its bias has shape {bias.shape}, not ({shape[1]},)")
        arrays["bias"] = builder.arrange(bias, [0]).tensor
    builder.need_samples_apart(source.tensor, shape[0])
    builder.mixes_samples |= any(arrays[role].batched for role in arrays.keys() - {"x", "g"})
    layer = replace(layer, g_last=is_last) if layer.transposed else replace(layer, x_last=is_last)
    builder.operations.append(Product(layer, far, arrays))
    return Value(result, access.laid_out(shape, last))


def _conv(call: Call) -> Value:
    source, weight, groups = _operands(call)
    axes = axes_over(call.node.attributes, weight.shape[2:], source.shape[2:])
    source, axes, mode = _with_padding(call, source, axes)
    sizes = [relations.output_size(n, *a) for n, a in zip(source.shape[2:], axes, strict=True)]
    require(min(sizes) >= 1, f"its window does not fit an input of shape {source.shape}")
    shape = (source.shape[0], weight.shape[0], *sizes)
    layer = replace(_layer(source.shape, shape, axes, groups), padding_mode=mode)
    return _applied(call, layer, source, weight, shape)


def _with_padding(call: Call, source: Value, axes: list[Axis]) -> tuple[Value, list[Axis], str]:
    """Take over the Pad in front. That saves a copy, and lets the planner see a causal axis."""
    pad = call.within.paddings.get(source)
    if pad is None or any(pad.before[:2] + pad.after[:2]):
        return source, axes, "zeros"
    sides = list(zip(axes, pad.before[2:], pad.after[2:], pad.source.shape[2:], strict=True))
    if pad.mode != "constant" and any(
        a.before or a.after or max(b, c) >= n for a, b, c, n in sides
    ):
        return source, axes, "zeros"
    wider = [a._replace(before=a.before + b, after=a.after + c) for a, b, c, _ in sides]
    return pad.source, wider, _PADDING_MODES[pad.mode]


def _conv_transpose(call: Call) -> Value:
    source, weight, groups = _operands(call)
    axes = written_axes(call.node.attributes, weight.shape[2:])
    extras = call.get("output_padding") or [0] * len(axes)
    require(len(extras) == len(axes) and min(extras) >= 0, f"its output_padding is {extras}")
    wanted = call.get("output_shape", [])[-len(axes) :]
    if not wanted and call["auto_pad"].startswith("SAME"):
        wanted = list(
            map(relations.same_transposed_size, source.shape[2:], [a.stride for a in axes])
        )
    sizes = []
    for index, size in enumerate(source.shape[2:]):
        if wanted:
            full = relations.transposed_output_size(size, *axes[index][:3], 0, 0, extras[index])
            axes[index] = halved(call.node.attributes, axes[index], max(full - wanted[index], 0))
            extras = [
                *extras[:index],
                extras[index] + max(wanted[index] - full, 0),
                *extras[index + 1 :],
            ]
        limit = relations.output_padding_limit(axes[index].stride, axes[index].dilation)
        require(extras[index] <= limit, f"it needs an output_padding above the limit of {limit}")
        sizes.append(relations.transposed_output_size(size, *axes[index], extras[index]))
    shape = (source.shape[0], weight.shape[1] * groups, *sizes)
    layer = replace(_layer(shape, source.shape, axes, groups), transposed=True)
    return _applied(call, layer, source, weight, shape)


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
    narrow, wide = (1, depth, count), (1, width, count)
    if matrix.lies((1, 0)):
        arrays = {"x": rows.tensor, "w": matrix.tensor, "g": result}
        builder.operations.append(Product(_layer(narrow, wide, [_POINT]), "g", arrays))
    else:
        arrays = {"g": rows.tensor, "w": builder.arrange(matrix, (0, 1)).tensor, "x": result}
        layer = replace(_layer(wide, narrow, [_POINT]), transposed=True)
        builder.operations.append(Product(layer, "x", arrays))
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
    layer = _layer((1, groups * depth, width), (1, groups * height, width), [_POINT], groups)
    arrays = {"x": right.tensor, "w": left.tensor, "g": result}
    builder.operations.append(Product(replace(layer, x_last=False, g_last=False), "g", arrays))
    return Value.dense(result, shape)


def _product(builder: Builder, left: Value, right: Value) -> Value:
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
    flipped = _product(builder, right.transposed(swap), left.transposed(range(left.ndim)[::-1]))
    return flipped.transposed(swap) if left.ndim == 2 else flipped


def _gemm(call: Call) -> Value:
    builder, left, right = call.builder, call.value(0), call.value(1)
    require(right.ndim == 2, f"its second input has shape {right.shape}, and is no matrix")
    if call["transA"] and left.ndim > 1:
        left = left.transposed((*range(left.ndim - 2), left.ndim - 1, left.ndim - 2))
    result = _product(builder, left, right.transposed((1, 0)) if call["transB"] else right)
    if not call.has(2) or call["beta"] == 0:
        return result if call["alpha"] == 1 else builder.apply(x * y, x=result, y=call["alpha"])
    scales = {"alpha": call["alpha"], "beta": call["beta"]}
    formula = x + y if set(scales.values()) == {1} else alpha * x + beta * y
    return builder.apply(formula, x=result, y=call.value(2), **scales)


LOWERINGS: dict[str, Lowering] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": lambda call: _product(call.builder, call.value(0), call.value(1)),
}
