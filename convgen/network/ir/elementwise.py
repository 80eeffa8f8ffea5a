"""The elementwise operators, each as one expression, and their derivatives.

`x`, `y` and `z` are the operands in order, and `alpha`, `beta` and `gamma` are settings, such as a
leaky ReLU's slope. A front end binds them all in `Builder.apply`. Truth values are 0 and 1.

Where an operator has a corner, the piece that holds the corner gives PyTorch's derivative there,
and the last piece is the one that passes a NaN on.
"""

from __future__ import annotations

from functools import cache

import sympy
from sympy import Piecewise, Rational, erf, exp, log, pi, sqrt, tanh
from sympy.codegen.cfunctions import expm1, log1p

from convgen.network.ir.functions import Ceiling, Floor, Logistic, LogLogistic, Round, Sign, Trunc

x, y, z, alpha, beta, gamma = sympy.symbols("x y z alpha beta gamma", real=True)

#: The gradient of an expression's result.
seed = sympy.Symbol("seed", real=True)


def _where(condition: sympy.Basic, chosen: object, otherwise: object) -> sympy.Expr:
    return Piecewise((chosen, condition), (otherwise, True))


_RAMP = alpha * x + beta
_SOFTPLUS = _where(x > 20, x, log1p(exp(x)))

OPERATORS: dict[str, sympy.Expr] = {
    "Abs": abs(x),
    "Add": x + y,
    "And": x * y,
    "Atan": sympy.atan(x),
    "Ceil": Ceiling(x),
    "Celu": _where(x > 0, x, alpha * expm1(x / alpha)),
    "Clip": Piecewise((z, (x >= z) | (y >= z)), (y, x <= y), (x, True)),
    "Cos": sympy.cos(x),
    "Div": x / y,
    "Elu": _where(x > 0, x, alpha * expm1(x)),
    "Equal": _where(sympy.Eq(x, y), 1, 0),
    "Erf": erf(x),
    "Exp": exp(x),
    "Expm1": expm1(x),
    "Floor": Floor(x),
    "Gelu": x * (1 + erf(x / sqrt(2))) / 2,
    "Greater": _where(x > y, 1, 0),
    "GreaterOrEqual": _where(x >= y, 1, 0),
    "HardSigmoid": Piecewise((0, _RAMP <= 0), (1, _RAMP >= 1), (_RAMP, True)),
    "HardSwish": Piecewise((0, x <= -3), (x, x >= 3), (x * (x + 3) / 6, True)),
    "LeakyRelu": _where(x > 0, x, alpha * x),
    "Less": _where(x < y, 1, 0),
    "LessOrEqual": _where(x <= y, 1, 0),
    "Log": log(x),
    "Log1p": log1p(x),
    "LogSigmoid": LogLogistic(x),
    "Max": Piecewise((x, x > y), (y, y > x), ((x + y) / 2, True)),
    "Min": Piecewise((x, x < y), (y, y < x), ((x + y) / 2, True)),
    "Mish": x * tanh(_SOFTPLUS),
    "Mul": x * y,
    "Neg": -x,
    "Not": 1 - x,
    "Or": x + y - x * y,
    "PRelu": _where(x > 0, x, y * x),
    "Pow": x**y,
    "Reciprocal": 1 / x,
    "Relu": _where(x <= 0, 0, x),
    "Round": Round(x),
    "Selu": gamma * _where(x > 0, x, alpha * expm1(x)),
    "Sigmoid": Logistic(x),
    "Sign": Sign(x),
    "Sin": sympy.sin(x),
    "Softplus": _SOFTPLUS,
    "Softsign": x / (1 + abs(x)),
    "Sqrt": sqrt(x),
    "Sub": x - y,
    "Swish": x * Logistic(alpha * x),
    "Tanh": tanh(x),
    "Trunc": Trunc(x),
    "Where": _where(x > 0, y, z),
}

#: Gelu with `approximate="tanh"`.
TANH_GELU = x * (1 + tanh(sqrt(2 / pi) * (x + Rational(44715, 10**6) * x**3))) / 2


@cache
def names_in(formula: sympy.Expr) -> tuple[str, ...]:
    """Its symbols' names, in a fixed order."""
    return tuple(sorted(symbol.name for symbol in formula.free_symbols))


@cache
def pullback(formula: sympy.Expr, name: str) -> sympy.Expr:
    """The gradient of the operand `name`, given the result's as `seed`.

    A flat piece gives zero whatever the seed is, even if that is not finite.

    >>> pullback(OPERATORS["Relu"], "x")
    Piecewise((0, x <= 0), (seed, True))
    """
    slope = sympy.powsimp(formula.diff(sympy.Symbol(name, real=True)))  # x**y / x fails at 0
    if slope.is_Piecewise:
        return Piecewise(*((seed * piece, condition) for piece, condition in slope.args))
    return seed * slope


@cache
def is_costly(formula: sympy.Expr) -> bool:
    """Whether computing it again takes longer than reading it from memory."""
    functions = {type(call) for call in formula.atoms(sympy.Function)}
    roots = any(not power.exp.is_Integer for power in formula.atoms(sympy.Pow))
    return roots or bool(functions - {Piecewise, sympy.Abs, sympy.sign, Sign})
