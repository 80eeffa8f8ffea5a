"""Elementwise operators. Each has PyTorch's derivative at its corners."""

from __future__ import annotations

import math
from functools import partial

import sympy
from sympy import Eq, Piecewise
from sympy.codegen.cfunctions import expm1, log1p

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.ir import integers, shaping
from convgen.network.ir.builder import Operand, Value
from convgen.network.ir.elementwise import CLAMP, OPERATORS, TANH_GELU, alpha, beta, gamma, x, y, z
from convgen.network.ir.functions import Logistic
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.tensors import FLOATS

_IS_TRUE = Piecewise((0, Eq(x, 0)), (1, True))
_BOTH = _IS_TRUE * _IS_TRUE.subs(x, y)

#: These have the name of the IR's operator, in lower case.
_SAME = "Abs Atan Ceil Cos Erf Exp Expm1 Floor Log Log1p Mish Neg Reciprocal Relu Round Sigmoid"
_SAME += " Sign Sin Sqrt Tanh Trunc HardSwish"

_COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual"}
_COMPARISONS |= {"lt": "Less", "le": "LessOrEqual"}

_OTHER = {"y": "other"}

#: Each formula, and the argument for each of its symbols. `x` is `self`, unless it is named.
_FORMULAS: dict[str, tuple[sympy.Expr, dict[str, str]]] = {
    **{name.lower(): (OPERATORS[name], {}) for name in _SAME.split()},
    **{name: (OPERATORS[same], _OTHER) for name, same in _COMPARISONS.items()},
    "ne": (1 - OPERATORS["Equal"], _OTHER),
    "logical_and": (_BOTH, _OTHER),
    "logical_or": (_IS_TRUE + _IS_TRUE.subs(x, y) - _BOTH, _OTHER),
    "logical_not": (1 - _IS_TRUE, {}),
    "mul": (x * y, _OTHER),
    "maximum": (OPERATORS["Max"], _OTHER),
    "minimum": (OPERATORS["Min"], _OTHER),
    "rsqrt": (1 / sympy.sqrt(x), {}),
    "log2": (sympy.log(x) / sympy.log(2), {}),
    "log10": (sympy.log(x) / sympy.log(10), {}),
    "sgn": (OPERATORS["Sign"], {}),
    "silu": (x * Logistic(x), {}),
    "log_sigmoid_forward": (OPERATORS["LogSigmoid"], {}),
    "hardsigmoid": (Piecewise((0, x <= -3), (1, x >= 3), ((x + 3) / 6, True)), {}),
    "hardtanh": (OPERATORS["Clip"], {"y": "min_val", "z": "max_val"}),
    "leaky_relu": (OPERATORS["LeakyRelu"], {"alpha": "negative_slope"}),
    "_prelu_kernel": (OPERATORS["PRelu"], {"y": "weight"}),
    "celu": (OPERATORS["Celu"], {"alpha": "alpha"}),
    "elu": (
        gamma * Piecewise((x, x > 0), (alpha * expm1(beta * x), True)),
        {"alpha": "alpha", "beta": "input_scale", "gamma": "scale"},
    ),
    "softplus": (
        Piecewise((x, x * beta > y), (log1p(sympy.exp(x * beta)) / beta, True)),
        {"beta": "beta", "y": "threshold"},
    ),
    "threshold": (Piecewise((z, x <= y), (x, True)), {"y": "threshold", "z": "value"}),
    "where": (OPERATORS["Where"], {"x": "condition", "y": "self", "z": "other"}),
    "masked_fill": (OPERATORS["Where"], {"x": "mask", "y": "value", "z": "self"}),
    "lerp": (x + z * (y - x), {"y": "end", "z": "weight"}),
    "addcmul": (x + alpha * y * z, {"y": "tensor1", "z": "tensor2", "alpha": "value"}),
    "addcdiv": (x + alpha * y / z, {"y": "tensor1", "z": "tensor2", "alpha": "value"}),
}


def _applied(call: Arguments, formula: sympy.Expr, **operands: Operand) -> Value:
    """In the result's type, which for integers includes that they are exact."""
    if call.dtype in FLOATS:
        return call.builder.apply(formula, derivable=True, dtype=call.dtype, **operands)
    exact = call.builder.apply(formula, derivable=False, dtype="float32", **operands)
    return integers.converted(call.builder, exact, call.dtype)


def _elementwise(call: Arguments, name: str | None = None) -> Value:
    formula, names = _FORMULAS[name or call.name]
    operands = {symbol: call.operand(given) for symbol, given in ({"x": "self"} | names).items()}
    return _applied(call, formula, **operands)


def _bitwise(call: Arguments) -> Value:
    if call.dtype != "bool":
        raise Unsupported("it works on the bits of integers")
    return _elementwise(call, call.name.replace("bitwise", "logical"))


def _sum(call: Arguments) -> Value:
    first, second = ("other", "self") if call.name == "rsub" else ("self", "other")
    factor = float(call["alpha"]) * (1 if call.name == "add" else -1)
    formula = {1.0: x + y, -1.0: x - y}.get(factor, x + alpha * y)
    return _applied(call, formula, x=call.operand(first), y=call.operand(second), alpha=factor)


def _division(call: Arguments) -> Value:
    left, right, rounding = call.operand("self"), call.operand("other"), call["rounding_mode"]
    if call.name == "div" and rounding is None:
        return _applied(call, x / y, x=left, y=right)
    if call.dtype in FLOATS:
        raise Unsupported("it rounds a quotient of floats")
    floors = rounding != "trunc" and call.name != "fmod"
    both = integers.divided(call.builder, left, right, call.dtype, floors=floors)
    return both[call.name in ("remainder", "fmod")]


def _pow(call: Arguments) -> Value:
    base, exponent = call.operand("self"), call.operand("exponent")
    if isinstance(exponent, float) and (2 * exponent).is_integer() and 0 < abs(exponent) <= 8:
        return _applied(call, x ** sympy.Rational(int(2 * exponent), 2), x=base)
    return _applied(call, OPERATORS["Pow"], x=base, y=exponent)


def _clamp(call: Arguments) -> Value:
    call.need_no_gradient("min", "max")
    lowest, highest = call.operand("min", -math.inf), call.operand("max", math.inf)
    return _applied(call, CLAMP, x=call.value(), y=lowest, z=highest)


def _gelu(call: Arguments) -> Value:
    formula = TANH_GELU if call["approximate"] == "tanh" else OPERATORS["Gelu"]
    return _applied(call, formula, x=call.value())


def _glu(call: Arguments) -> Value:
    source, axis = call.value(), call.axis()
    first, gate = shaping.split(call.builder, source, axis, [source.shape[axis] // 2] * 2)
    return _applied(call, x * Logistic(y), x=first, y=gate)


def _copy(name: str, call: Arguments) -> Value:
    call["self"]  # which is overwritten, unless it is the source
    value = integers.converted(call.builder, call.value(name, 0.0), call.dtype)
    return call.builder.expand(value, call.result.shape)


_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_not")
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")

LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_FORMULAS, _elementwise),
    **dict.fromkeys(_BITWISE, _bitwise),
    **dict.fromkeys(_DIVISIONS, _division),
    **dict.fromkeys(("add", "sub", "rsub"), _sum),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
    **dict.fromkeys(("_to_copy", "clone"), partial(_copy, "self")),
    **dict.fromkeys(("fill", "zero"), partial(_copy, "value")),
    "copy": partial(_copy, "src"),
    "gelu": _gelu,
    "glu": _glu,
    "pow": _pow,
}

WHOLE_NUMBERS = {*_COMPARISONS, *_BITWISE, "ne", "logical_and", "logical_or", "logical_not"}
WHOLE_NUMBERS |= {"add", "sub", "rsub", "mul", "neg", "abs", "maximum", "minimum", "where"}
WHOLE_NUMBERS |= {"masked_fill", "clamp", "_to_copy", "clone", "copy", "fill", "zero", *_DIVISIONS}
