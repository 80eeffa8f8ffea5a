"""Elementwise operators, dropout and reductions."""

from __future__ import annotations

import math
from functools import reduce

import onnx
import sympy

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import composites
from convgen.network.ir.builder import Operand, Value
from convgen.network.ir.elementwise import OPERATORS, TANH_GELU, names_in, x, y
from convgen.network.ir.limits import Unsupported, require

_INPUTS = ("x", "y", "z")
_TIES = sympy.Piecewise((1, sympy.Eq(x, y)), (0, True))


def _elementwise(call: Call, formula: sympy.Expr | None = None) -> Value:
    formula = OPERATORS[call.node.operator] if formula is None else formula
    operands: dict[str, Operand] = {
        name: call.value(_INPUTS.index(name)) if name in _INPUTS else float(call[name])
        for name in names_in(formula)
    }
    return call.builder.apply(formula, derivable=True, dtype=None, **operands)


def _gelu(call: Call) -> Value:
    require(call["approximate"] in ("none", "tanh"), "its approximate is neither none nor tanh")
    return _elementwise(call, TANH_GELU if call["approximate"] == "tanh" else None)


def _clip(call: Call) -> Value:
    lowest, highest = call.value(1, -math.inf), call.value(2, math.inf)
    return call.builder.apply(OPERATORS["Clip"], x=call.value(0), y=lowest, z=highest)


def _pow(call: Call) -> Value:
    exponent = call.inputs[1]
    if not isinstance(exponent, Value) and exponent is not None and exponent.size == 1:
        halves = 2 * float(exponent.item())
        if halves.is_integer() and 0 < abs(halves) <= 16 and exponent.ndim <= call.value(0).ndim:
            return _elementwise(call, x ** sympy.Rational(int(halves), 2))
    return _elementwise(call)


def _variadic(call: Call) -> Value:
    operator = call.node.operator
    formula = OPERATORS.get(operator, x + y)
    total = reduce(lambda left, right: call.builder.apply(formula, x=left, y=right), call.values())
    return call.builder.apply(x / y, x=total, y=len(call.inputs)) if operator == "Mean" else total


def _cast(call: Call) -> Value:
    """Truth values are kept as 0 and 1, so they need no cast to become numbers."""
    if call["to"] == onnx.TensorProto.BOOL:
        return call.builder.apply(1 - _TIES, x=call.value(0), y=0.0)
    if call["to"] != onnx.TensorProto.FLOAT:
        raise Unsupported("it casts away from float32, and only float32 is compiled")
    return call.value(0)


def _cast_like(call: Call) -> Value:
    like = call.inputs[1]
    if not isinstance(like, Value) and like is not None and like.dtype != "float32":
        raise Unsupported(f"it casts to {like.dtype}, and only float32 is compiled")
    return call.value(0)


def _dropout(call: Call) -> Value:
    source = call.value(0)
    (ratio,) = call.setting(1, "ratio") or [0.5]
    (drops,) = call.setting(2, "training_mode") or [False]
    require(0 <= ratio <= 1, f"its ratio is {ratio}")
    call.within.depends_on_mode |= bool(drops and ratio)
    if not (drops and ratio and call.within.training):
        return source
    return composites.dropout(call.builder, source, ratio, call.node.index)


def _reduce(call: Call) -> Value:
    builder, source, operator = call.builder, call.value(0), call.node.operator
    axes = call.axes(call.setting(1, "axes") or (), source.ndim)
    if not axes and not call.get("noop_with_empty_axes"):
        axes = list(range(source.ndim))
    if operator == "ReduceMean":
        result = builder.mean(source, axes)
    elif operator == "ReduceMax":
        result = composites.maximum(builder, source, axes)
    elif operator == "ReduceMin":
        result = composites.minimum(builder, source, axes)
    elif operator == "ReduceL2":
        result = composites.euclidean_norm(builder, source, axes)
    else:
        term = {"ReduceSum": x, "ReduceL1": abs(x)}.get(operator, x**2)
        result = builder.reduce("sum", axes, term, x=source)
    if call["keepdims"]:
        return result
    return builder.reshape(result, [n for axis, n in enumerate(source.shape) if axis not in axes])


def _softmax(call: Call) -> Value:
    source, log = call.value(0), call.node.operator == "LogSoftmax"
    return composites.softmax(call.builder, source, call.axis(source.ndim), log=log)


_REDUCTIONS = ("Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare")

LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(OPERATORS, _elementwise),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _variadic),
    **dict.fromkeys((f"Reduce{kind}" for kind in _REDUCTIONS), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "Pow": _pow,
}
