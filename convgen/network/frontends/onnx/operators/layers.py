"""Convolutions and matrix products."""

from __future__ import annotations

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.frontends.onnx.operators.geometry import axes_over, halved, written_axes
from convgen.network.ir.builder import Value
from convgen.network.ir.convolutions import convolve, convolve_transposed
from convgen.network.ir.einsum import einsum
from convgen.network.ir.elementwise import alpha, beta, x, y
from convgen.network.ir.limits import require
from convgen.network.ir.matrices import matmul
from convgen.runtime import relations


def _operands(call: Call) -> tuple[Value, Value, Value | None]:
    source, weight = call.value(0), call.value(1)
    require(
        source.ndim == weight.ndim >= 2,
        f"its input has shape {source.shape}, but its weight {weight.shape}",
    )
    taps = weight.shape[2:]
    require(tuple(call.get("kernel_shape", taps)) == taps, "kernel_shape is not its weight's")
    return source, weight, call.value(2) if call.has(2) else None


def _conv(call: Call) -> Value:
    source, weight, bias = _operands(call)
    axes = axes_over(call.node.attributes, weight.shape[2:], source.shape[2:])
    return convolve(call.builder, source, weight, bias, axes, call["group"])


def _conv_transpose(call: Call) -> Value:
    source, weight, bias = _operands(call)
    axes = written_axes(call.node.attributes, weight.shape[2:])
    extras = list(call.get("output_padding") or [0] * len(axes))
    require(len(extras) == len(axes) and min(extras) >= 0, f"its output_padding is {extras}")
    wanted = call.get("output_shape", [])[-len(axes) :]
    if not wanted and call["auto_pad"].startswith("SAME"):
        wanted = list(
            map(relations.same_transposed_size, source.shape[2:], [a.stride for a in axes])
        )
    for index, size in enumerate(source.shape[2:] if wanted else ()):
        full = relations.transposed_output_size(size, *axes[index][:3], 0, 0, extras[index])
        axes[index] = halved(call.node.attributes, axes[index], max(full - wanted[index], 0))
        extras[index] += max(wanted[index] - full, 0)
    return convolve_transposed(call.builder, source, weight, bias, axes, extras, call["group"])


def _gemm(call: Call) -> Value:
    builder, left, right = call.builder, call.value(0), call.value(1)
    require(right.ndim == 2, f"its second input has shape {right.shape}, and is no matrix")
    if call["transA"] and left.ndim > 1:
        left = left.transposed((*range(left.ndim - 2), left.ndim - 1, left.ndim - 2))
    result = matmul(builder, left, right.transposed((1, 0)) if call["transB"] else right)
    if not call.has(2) or call["beta"] == 0:
        return result if call["alpha"] == 1 else builder.apply(x * y, x=result, y=call["alpha"])
    scales = {"alpha": call["alpha"], "beta": call["beta"]}
    formula = x + y if set(scales.values()) == {1} else alpha * x + beta * y
    return builder.apply(formula, x=result, y=call.value(2), **scales)


LOWERINGS: dict[str, Lowering] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": lambda call: einsum(call.builder, call["equation"], call.values()),
    "Gemm": _gemm,
    "MatMul": lambda call: matmul(call.builder, call.value(0), call.value(1)),
}
