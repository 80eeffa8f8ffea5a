"""Formulas, numbers and names as C."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from convgen.compiler.symbolic.printing import TextPrinter
from convgen.network.ir import functions
from convgen.network.ir.elementwise import names_in, seed

#: The functions of `templates/network/run/functions.h.j2`.
_FUNCTIONS = {
    functions.Ceiling: "whole_above",
    functions.Clamp: "clamped",
    functions.Floor: "whole_below",
    functions.Logistic: "logistic",
    functions.LogLogistic: "log_logistic",
    functions.NormalDistribution: "normal_distribution",
    functions.Nothing: "nothing",
    functions.Round: "nearest_whole",
    functions.Saturation: "clamped",
    functions.Sign: "sign",
    functions.Trunc: "whole_part",
    functions.TwoTo: "two_to",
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

#: A factor with one of these tends to zero where the others grow, so it goes first.
_SATURATING = (functions.Logistic, functions.TwoTo, sympy.tanh)

_COMPARISONS = {"<": "less", "<=": "less_or_equal", "==": "equal", "!=": "unequal"}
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
    'at_least(x, splat(0.0f))'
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
            sides = expr.args if expr.rel_op in ("==", "!=") else (expr.lts, expr.gts)
            return f"{_COMPARISONS[expr.rel_op.replace('>', '<')]}({self.stringify(sides, ', ')})"
        return str(super()._print(expr, **settings))

    def _print_Piecewise(self, expr: sympy.Piecewise) -> str:
        (first, where), (last, _) = expr.args[0], expr.args[-1]
        if len(expr.args) == 2 and isinstance(where, sympy.Le) and where.args == (last, first):
            return f"at_least({self.stringify(where.args, ', ')})"
        code = self._print(last)
        for value, condition in expr.args[-2::-1]:
            code = f"choose({self._print(condition)}, {self._print(value)}, {code})"
        return code

    def _print_Not(self, expr: sympy.Not) -> str:
        return f"(~{self._print(expr.args[0])})"

    def _print_Mul(self, expr: sympy.Expr) -> str:
        """In an order that overflows only if the result does: `-seed*x/y**2` as `-x/y/y*seed`."""
        factors = sympy.Mul.make_args(expr)
        number = sympy.Mul(*(factor for factor in factors if factor.is_number))
        above: list[str] = []
        below: list[str] = []
        for factor in sorted(factors, key=lambda factor: not factor.has(*_SATURATING)):
            if not factor.is_number and factor != seed:
                divides, parts = self._parts(factor)
                (below if divides else above).extend(parts)
        last = [str(seed)] * (seed in factors)
        if not above:
            above, last = last, []
        if abs(number) < 1 or (abs(number) > 1 and not above):
            above.insert(0, self._print(abs(number)))
        elif abs(number) > 1:
            last.append(self._print(abs(number)))
        code = " * ".join([" / ".join([" * ".join(above or ["1"]), *below]), *last])
        return f"({'-' * bool(number < 0)}{code})"

    def _print_Pow(self, expr: sympy.Pow, rational: bool = False) -> str:
        return self._print_Mul(expr)

    def _parts(self, factor: sympy.Expr) -> tuple[bool, list[str]]:
        """Whether a factor divides, and the factors that it takes in C."""
        if not factor.is_Pow:
            return False, [self._print(factor)]
        base, halves = self._print(factor.base), 2 * factor.exp
        if not halves.is_Integer:
            return False, [f"power({base}, {self._print(factor.exp)})"]
        whole, half = divmod(abs(int(halves)), 2)
        return bool(halves < 0), [base] * whole + [f"square_root({base})"] * half
