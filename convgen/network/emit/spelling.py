"""Formulas, numbers and names as C."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from convgen.network.ir.elementwise import Logistic, names_in

#: The functions of `templates/network/run/functions.h.j2`.
_FUNCTIONS = {
    Logistic: "logistic",
    expm1: "exponential_less_one",
    log1p: "logarithm_of_one_plus",
    sympy.Abs: "absolute",
    sympy.cos: "cosine",
    sympy.erf: "error_function",
    sympy.exp: "exponential",
    sympy.log: "logarithm",
    sympy.sign: "sign",
    sympy.sin: "sine",
    sympy.tanh: "hyperbolic_tangent",
}
_JOINS = {sympy.And: " & ", sympy.Or: " | "}


@dataclass(frozen=True)
class Formula:
    """A function of vectors: its arguments, its value in C, and the same for a reader."""

    names: tuple[str, ...]
    code: str
    text: str


@cache
def formula(expression: sympy.Expr) -> Formula:
    """
    >>> x = sympy.Symbol("x")
    >>> formula(sympy.Piecewise((0, x <= 0), (x, True))).code
    'either((x <= splat(0.0f)), splat(0.0f), x)'
    """
    return Formula(names_in(expression), _code(expression), str(expression))


def literal(number: float) -> str:
    """The nearest float32."""
    if math.isfinite(number):
        return f"{np.float32(number)!s}f"
    return "NAN" if math.isnan(number) else f"{'-' * (number < 0)}INFINITY"


def string(text: str) -> str:
    """Any text as a string literal."""
    plain = (
        chr(b) if (chr(b).isalnum() and b < 128) or b in b"._" else f"\\{b:03o}"
        for b in text.encode()
    )
    return f'"{"".join(plain)}"'


def _code(e: sympy.Basic) -> str:
    if e.is_Symbol:
        return str(e)
    if e.is_number:
        return f"splat({literal(float(e))})"
    if e.is_Add:
        return f"({' + '.join(map(_code, e.args))})"
    if e.is_Mul or (e.is_Pow and e.exp.is_negative):
        return _product(sympy.Mul.make_args(e))
    if e.is_Pow:
        return _power(e.base, e.exp)
    if e.is_Piecewise:
        code = _code(e.args[-1].expr)
        for value, condition in e.args[-2::-1]:
            code = f"either({_code(condition)}, {_code(value)}, {code})"
        return code
    if e.is_Relational:
        return f"({_code(e.lhs)} {e.rel_op} {_code(e.rhs)})"
    if e.func in _JOINS:
        return f"({_JOINS[e.func].join(map(_code, e.args))})"
    return f"{_FUNCTIONS[e.func]}({_code(e.args[0])})"


def _product(factors: tuple[sympy.Expr, ...]) -> str:
    number = sympy.Mul(*(factor for factor in factors if factor.is_number))
    above, below = [] if abs(number) == 1 else [_code(abs(number))], []
    for factor in factors:
        if factor.is_Pow and factor.exp.is_negative and not factor.is_number:
            below.append(_power(factor.base, -factor.exp))
        elif not factor.is_number:
            above.append(_code(factor))
    quotient = " / ".join([" * ".join(above or ["1"]), *below])
    return f"({'-' * bool(number < 0)}{quotient})"


def _power(base: sympy.Expr, exponent: sympy.Expr) -> str:
    if not (2 * exponent).is_Integer:
        return f"power({_code(base)}, {_code(exponent)})"
    whole, half = divmod(int(2 * exponent), 2)
    factors = [_code(base)] * whole + [f"square_root({_code(base)})"] * half
    return factors[0] if len(factors) == 1 else f"({' * '.join(factors)})"
