"""The elementwise operators, each as one expression, and their derivatives.

`x`, `y` and `z` are the operands in order, and `alpha`, `beta` and `gamma` are settings, such as a
leaky ReLU's slope. A front end binds them all in `Builder.apply`. Truth values are 0 and 1.

Where an operator has a corner, the piece that holds the corner gives PyTorch's derivative there,
and the last piece is the one that passes a NaN on.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import sympy
from sympy import Piecewise, Rational, erf, exp, log, pi, sqrt, tanh
from sympy.codegen.cfunctions import expm1, log1p

from convgen.network.ir.functions import (
    Ceiling,
    Clamp,
    Floor,
    Logistic,
    LogLogistic,
    NormalDistribution,
    Round,
    Saturation,
    Sign,
    Trunc,
)

x, y, z, alpha, beta, gamma = sympy.symbols("x y z alpha beta gamma", real=True)

#: The gradient of an expression's result.
seed = sympy.Symbol("seed", real=True)


def _where(condition: sympy.Basic, chosen: object, otherwise: object) -> sympy.Expr:
    return Piecewise((chosen, condition), (otherwise, True))


_SOFTPLUS = _where(x > 20, x, log1p(exp(x)))

OPERATORS: dict[str, sympy.Expr] = {
    "Abs": abs(x),
    "Add": x + y,
    "And": x * y,
    "Atan": sympy.atan(x),
    "Ceil": Ceiling(x),
    "Celu": _where(x > 0, x, alpha * expm1(x / alpha)),
    "Clip": Saturation(x, y, z),
    "Cos": sympy.cos(x),
    "Div": x / y,
    "Elu": _where(x > 0, x, alpha * expm1(x)),
    "Equal": _where(sympy.Eq(x, y), 1, 0),
    "Erf": erf(x),
    "Exp": exp(x),
    "Expm1": expm1(x),
    "Floor": Floor(x),
    "Gelu": x * NormalDistribution(x),
    "Greater": _where(x > y, 1, 0),
    "GreaterOrEqual": _where(x >= y, 1, 0),
    "HardSigmoid": Saturation(alpha * x + beta, 0, 1),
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

#: Unlike Clip, it passes the gradient on at the limits themselves.
CLAMP = Clamp(x, y, z)

#: Gelu with `approximate="tanh"`, since `(1 + tanh(u)) / 2` is `Logistic(2 * u)`.
TANH_GELU = x * Logistic(sqrt(8 / pi) * x * (1 + Rational(44715, 10**6) * x**2))


@cache
def names_in(formula: sympy.Expr) -> tuple[str, ...]:
    """Its symbols' names, in a fixed order."""
    return tuple(sorted(symbol.name for symbol in formula.free_symbols))


@cache
def pullback(formula: sympy.Expr, name: str) -> sympy.Expr:
    """The gradient of the operand `name`, given the result's as `seed`.

    Zero times infinity is zero here. So a flat piece gives zero whatever the seed is, and a seed of
    zero, such as a branch that was not taken gets, gives zero however steep the slope is.

    >>> pullback(OPERATORS["Relu"], "x")
    Piecewise((0, x <= 0), (seed, True))
    >>> pullback(OPERATORS["Log"], "x")
    Piecewise((0, Eq(seed, 0)), (seed/x, True))
    """
    slope = sympy.powsimp(formula.diff(sympy.Symbol(name, real=True)))  # x**y / x fails at 0
    if slope.has(Piecewise) and not slope.is_Add:
        slope = sympy.piecewise_fold(slope)
    pieces = slope.args if slope.is_Piecewise else ((slope, True),)
    return Piecewise(*((_times_seed(piece), condition) for piece, condition in pieces))


def _times_seed(slope: sympy.Expr) -> sympy.Expr:
    number, rest = slope.as_content_primitive(clear=False)  # 2*x - 2*y overflows sooner than x - y
    product, is_zero = sympy.Mul(number, seed, rest), sympy.Or(*_zeros(rest))
    return _where(is_zero, 0, product)


def _zeros(slope: sympy.Expr) -> Iterator[sympy.Basic]:
    """Where one factor of `seed * slope` is zero, and another may be infinite."""
    factors = sympy.Mul.make_args(slope)
    powers = (power for power in slope.atoms(sympy.Pow) if not power.is_number)
    functions = (call for call in slope.atoms(exp, log) if not call.is_number)
    if any(functions) or any(not (it.exp.is_Integer and it.exp > 0) for it in powers):
        yield sympy.Eq(seed, 0)
    for factor in factors:
        if isinstance(factor, sympy.sign):
            yield sympy.Eq(factor.args[0], 0)
        elif factor.is_Pow and not factor.exp.is_number:
            if factor.exp + 1 in factors:  # y * x**(y - 1)
                yield sympy.Eq(factor.exp + 1, 0)
            if log(factor.base) in factors:  # x**y * log(x)
                yield sympy.Eq(factor.base, 0) & (factor.exp >= 0)


@cache
def is_costly(formula: sympy.Expr) -> bool:
    """Whether computing it again takes longer than reading it from memory."""
    functions = {type(call) for call in formula.atoms(sympy.Function)}
    roots = any(not power.exp.is_Integer for power in formula.atoms(sympy.Pow))
    return roots or bool(functions - {Piecewise, sympy.Abs, sympy.sign, Sign, Clamp, Saturation})
