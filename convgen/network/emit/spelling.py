"""Formulas, numbers and names as C."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from convgen.compiler.symbolic.printing import TextPrinter
from convgen.network.ir.elementwise import names_in
from convgen.network.ir.functions import Ceiling, Floor, Logistic, LogLogistic, Round, Sign, Trunc

#: The functions of `templates/network/run/functions.h.j2`.
_FUNCTIONS = {
    Ceiling: "whole_above",
    Floor: "whole_below",
    Logistic: "logistic",
    LogLogistic: "log_logistic",
    Round: "nearest_whole",
    Sign: "sign",
    Trunc: "whole_part",
    expm1: "exponential_less_one",
    log1p: "logarithm_of_one_plus",
    sympy.Abs: "magnitudes",
    sympy.atan: "arc_tangent",
    sympy.cos: "cosine",
    sympy.erf: "error_function",
    sympy.exp: "exponential",
    sympy.log: "logarithm",
    sympy.sign: "sign",
    sympy.sin: "sine",
    sympy.tanh: "hyperbolic_tangent",
}
_JOINS = {sympy.Add: " + ", sympy.And: " & ", sympy.Or: " | "}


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
    'choose((x <= splat(0.0f)), splat(0.0f), x)'
    """
    return Formula(names_in(expression), _VectorPrinter().doprint(expression), str(expression))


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


class _VectorPrinter(TextPrinter):
    """A formula of vectors. Every part comes in its own brackets."""

    def _print(self, expr: sympy.Basic, **settings: object) -> str:
        if expr.is_number:
            return f"splat({literal(float(expr))})"
        if expr.func in _FUNCTIONS:
            return f"{_FUNCTIONS[expr.func]}({self.stringify(expr.args, ', ')})"
        if expr.func in _JOINS:
            return f"({_JOINS[expr.func].join(map(self._print, expr.args))})"
        if expr.is_Relational:
            return f"({self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)})"
        return str(super()._print(expr, **settings))

    def _print_Piecewise(self, expr: sympy.Piecewise) -> str:
        code = self._print(expr.args[-1].expr)
        for value, condition in expr.args[-2::-1]:
            code = f"choose({self._print(condition)}, {self._print(value)}, {code})"
        return code

    def _print_Mul(self, expr: sympy.Expr) -> str:
        factors = sympy.Mul.make_args(expr)
        number = sympy.Mul(*(factor for factor in factors if factor.is_number))
        above, below = [] if abs(number) == 1 else [self._print(abs(number))], []
        for factor in factors:
            if factor.is_Pow and factor.exp.is_negative and not factor.is_number:
                below.append(self._print(factor.base**-factor.exp))
            elif not factor.is_number:
                above.append(self._print(factor))
        quotient = " / ".join([" * ".join(above or ["1"]), *below])
        return f"({'-' * bool(number < 0)}{quotient})"

    def _print_Pow(self, expr: sympy.Pow, rational: bool = False) -> str:
        base = self._print(expr.base)
        if expr.exp.is_negative:
            return self._print_Mul(expr)
        if not (2 * expr.exp).is_Integer:
            return f"power({base}, {self._print(expr.exp)})"
        whole, half = divmod(int(2 * expr.exp), 2)
        return f"({' * '.join([base] * whole + [f'square_root({base})'] * half)})"
