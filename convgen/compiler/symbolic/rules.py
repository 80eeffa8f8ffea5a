"""How results are derived, and the record of a derivation.

SymPy cannot solve through a floor. So an equation is solved as the linear equation that it is,
and then one rule applies: the only integer in a half-open interval of length one is a floor.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd

import sympy

from convgen.compiler.symbolic.axis import equation, rest


@dataclass(frozen=True)
class Step:
    """One line of reasoning, and the formula that it arrives at."""

    text: str
    formula: sympy.Basic


@dataclass(frozen=True)
class Derivation:
    """A named result: `expression` is a function of `arguments`, and `steps` lead to it."""

    name: str
    meaning: str
    arguments: tuple[sympy.Symbol, ...]
    expression: sympy.Basic
    steps: tuple[Step, ...]

    def at(self, values: Mapping[sympy.Symbol, sympy.Expr | int]) -> sympy.Basic:
        """The expression with its symbols replaced, all at once."""
        return self.expression.xreplace({key: sympy.sympify(v) for key, v in values.items()})


class Gcd(sympy.Function):  # type: ignore[misc]
    """The greatest common divisor of two integers. SymPy's own treats symbols as polynomials."""

    is_integer = True

    @classmethod
    def eval(cls, a: sympy.Expr, b: sympy.Expr) -> sympy.Integer | None:
        return sympy.Integer(gcd(a, b)) if a.is_Integer and b.is_Integer else None


def solve_linear(relation: sympy.Eq, unknown: sympy.Symbol) -> sympy.Expr:
    """Solve for `unknown`. Unlike `sympy.solve` this is quick, and multiplies nothing out."""
    difference = relation.lhs - relation.rhs
    slope = difference.diff(unknown)
    if slope == 0 or slope.has(unknown):
        raise ValueError(f"{relation} is not linear in {unknown}")
    offset = difference.xreplace({unknown: sympy.S.Zero})
    return offset / -slope if slope.could_extract_minus_sign() else (-offset) / slope


def only_integer(
    relation: sympy.Eq, unknown: sympy.Symbol, bound: sympy.Expr
) -> tuple[sympy.Expr, tuple[Step, ...]]:
    """The integer `unknown` that satisfies `relation` with `0 <= rest < bound`, and the steps."""
    solution = solve_linear(relation, unknown)
    closed_end = solution.xreplace({rest: sympy.S.Zero})
    length = solution.diff(rest) * bound
    if length not in (1, -1):
        raise ValueError(f"0 <= rest < {bound} confines {unknown} to a length of {length}, not 1")
    rounding, side = (sympy.floor, "down") if length == -1 else (sympy.ceiling, "up")
    result = rounding(closed_end, evaluate=False)
    rule = (
        f"As rest runs through [0, {bound}), {unknown} runs {side} through a half-open interval "
        f"of length one. The only integer in that is a {rounding.__name__}."
    )
    return result, (
        Step(f"Solve for {unknown}.", equation(unknown, solution)),
        Step(rule, equation(unknown, result)),
    )


def remainder(
    relation: sympy.Eq, unknown: sympy.Symbol, bound: sympy.Expr
) -> tuple[sympy.Expr, tuple[Step, ...]]:
    """The `rest` that is left when `unknown` is the integer of `only_integer`, and the steps."""
    solution = solve_linear(relation, rest)
    if solution.diff(unknown) != -bound:
        raise ValueError(f"{unknown} does not move rest in steps of {bound}")
    result = sympy.Mod(solution.xreplace({unknown: sympy.S.Zero}), bound, evaluate=False)
    rule = f"Only one integer {unknown} puts rest in [0, {bound}), and it leaves a remainder."
    return result, (
        Step("Solve for rest.", equation(rest, solution)),
        Step(rule, equation(rest, result)),
    )


def greatest(*values: sympy.Expr | int) -> sympy.Expr:
    """`Max`, without SymPy's slow search for an order among symbols."""
    return sympy.Max(*values, evaluate=False)
