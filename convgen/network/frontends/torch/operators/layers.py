"""Convolutions, matrix products and attention."""

from __future__ import annotations

import math

import numpy as np

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.frontends.torch.operators.reductions import masked_softmax
from convgen.network.ir import composites
from convgen.network.ir.builder import Value
from convgen.network.ir.convolutions import Geometry, convolve, convolve_transposed
from convgen.network.ir.elementwise import OPERATORS, alpha, beta, x, y
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.matrices import linear, matmul

#: The names of each product's two factors.
_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "baddbmm": ("batch1", "batch2"),
}


def _convolution(call: Arguments) -> Value:
    source, weight, bias = call.value("input"), call.value("weight"), call.optional("bias")
    names = ("stride", "dilation", "padding", "padding", "output_padding")
    *geometry, extras = (call.per_axis(name, source.ndim - 2) for name in names)
    axes, groups = list(map(Geometry, weight.shape[2:], *geometry)), call["groups"]
    if call["transposed"]:
        return convolve_transposed(call.builder, source, weight, bias, axes, extras, groups)
    return convolve(call.builder, source, weight, bias, axes, groups)


def _product(call: Arguments) -> Value:
    builder, names = call.builder, _FACTORS[call.name]
    left, right = map(call.value, names)
    if "self" in names:
        return matmul(builder, left, right)
    if call.name == "addmm" and call["alpha"] == call["beta"] == 1:
        return linear(builder, left, right.transposed((1, 0)), call.value())
    if not call["beta"] or not call["alpha"]:
        raise Unsupported("it ignores an operand, since its alpha or beta is 0")
    product, scale, share = matmul(builder, left, right), call["alpha"], call["beta"]
    return builder.apply(alpha * x + beta * y, x=product, y=call.value(), alpha=scale, beta=share)


def _dot(call: Arguments) -> Value:
    other = call.value("tensor" if call.name == "dot" else "other")
    return call.builder.reduce("sum", [0], x * y, x=call.value(), y=other)


def _attention(call: Arguments) -> Value:
    builder, (query, key, value) = call.builder, map(call.value, ("query", "key", "value"))
    if not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        raise Unsupported("its queries and keys have different numbers of heads")
    scale = call.operand("scale", query.shape[-1] ** -0.5)
    scores = builder.apply(x * y, x=matmul(builder, query, key.transposed((0, 1, 3, 2))), y=scale)
    if call["is_causal"]:
        row, column = np.ogrid[: scores.shape[2], : scores.shape[3]]
        is_ahead = builder.apply(OPERATORS["Greater"], x=column, y=row)
        scores = builder.apply(OPERATORS["Where"], x=is_ahead, y=-math.inf, z=scores)
    if mask := call.optional("attn_mask"):
        call.need_no_gradient("attn_mask")
        return matmul(
            builder, masked_softmax(builder, builder.apply(x + y, x=scores, y=mask), 3), value
        )
    return matmul(builder, composites.softmax(builder, scores, 3), value)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_FACTORS, _product),
    **dict.fromkeys(("dot", "vdot"), _dot),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "convolution": _convolution,
}
