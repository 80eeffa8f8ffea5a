"""Elementwise operators and reductions."""

from __future__ import annotations

import math
from functools import reduce

import sympy

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import composites
from convgen.network.ir.builder import Operand, Value
from convgen.network.ir.elementwise import CLAMP, OPERATORS, TANH_GELU, names_in, x, y, z
from convgen.network.ir.limits import require

_INPUTS = ("x", "y", "z")
_UNORDERED = sympy.Piecewise((0, x <= y), (1, True))
_EITHER = sympy.Piecewise((1, sympy.Eq(x, y) | sympy.Eq(x, z)), (0, True))

#: These only compare or select, so a huge integer constant may be rounded. Their result is checked.
_ORDERING = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Where", "Max", "Min"}


def _elementwise(call: Call, formula: sympy.Expr | None = None) -> Value:
    formula = OPERATORS[call.node.operator] if formula is None else formula
    exact = call.node.operator not in _ORDERING
    operands: dict[str, Operand] = {
        it: call.operand(_INPUTS.index(it), exact=exact) if it in _INPUTS else float(call[it])
        for it in names_in(formula)
    }
    return call.builder.apply(formula, derivable=True, dtype=None, **operands)


def _gelu(call: Call) -> Value:
    require(call["approximate"] in ("none", "tanh"), "its approximate is neither none nor tanh")
    return _elementwise(call, TANH_GELU if call["approximate"] == "tanh" else None)


def _is_nan(call: Call) -> Value:
    return call.builder.apply(_UNORDERED, x=call.value(0), y=math.inf)


def _is_inf(call: Call) -> Value:
    high, low = (math.inf if call[f"detect_{it}"] else math.nan for it in ("positive", "negative"))
    return call.builder.apply(_EITHER, x=call.value(0), y=high, z=-low)


def _clip(call: Call) -> Value:
    """With two limits it is taken for ReLU6 or `hardtanh`. With one it can only be `clamp`."""
    lowest, highest = call.value(1, -math.inf, exact=False), call.value(2, math.inf, exact=False)
    limits = [call.builder.constants.scalars.get(it.tensor, 0) for it in (lowest, highest)]
    formula = CLAMP if any(map(math.isinf, limits)) else OPERATORS["Clip"]
    return call.builder.apply(formula, x=call.value(0), y=lowest, z=highest)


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
    terms = [call.operand(slot, exact=False) for slot in range(len(call.inputs))]
    total = reduce(lambda left, right: call.builder.apply(formula, x=left, y=right), terms)
    return call.builder.apply(x / y, x=total, y=len(call.inputs)) if operator == "Mean" else total


def reduced_axes(call: Call) -> list[int]:
    """The axes that a reduction or a CumSum goes along."""
    rank = call.value(0).ndim
    axes = call.axes(call.setting(1, "axes") or (), rank)
    return axes if axes or call.get("noop_with_empty_axes") else list(range(rank))


def _running_sum(call: Call) -> Value:
    (axis,), order = reduced_axes(call), {key: bool(call[key]) for key in ("exclusive", "reverse")}
    return composites.running_sum(call.builder, call.value(0), axis, **order)


def _reduce(call: Call) -> Value:
    builder, source, operator = call.builder, call.value(0), call.node.operator
    axes = reduced_axes(call)
    if operator == "ReduceMean":
        result = builder.mean(source, axes)
    elif operator == "ReduceMax":
        result = composites.maximum(builder, source, axes)
    elif operator == "ReduceMin":
        result = composites.minimum(builder, source, axes)
    elif operator == "ReduceLogSumExp":
        result = composites.log_sum_exp(builder, source, axes)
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


_REDUCTIONS = ("Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")

LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(OPERATORS.keys() - {"LogSigmoid", "Trunc"}, _elementwise),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _variadic),
    **dict.fromkeys((f"Reduce{kind}" for kind in _REDUCTIONS), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Clip": _clip,
    "CumSum": _running_sum,
    "Gelu": _gelu,
    "IsInf": _is_inf,
    "IsNaN": _is_nan,
    "Pow": _pow,
    "Xor": lambda call: _elementwise(call, abs(x - y)),
}
