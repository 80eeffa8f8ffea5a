"""The derived relations as C and as Python.

To refresh the runtime's copy:

    python -m convgen.compiler.emit.printers > convgen/runtime/relations.py
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import sympy
from sympy.printing.precedence import PRECEDENCE

from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.symbolic.form import double_products
from convgen.compiler.symbolic.paddings import NAMED_PADDINGS
from convgen.compiler.symbolic.printing import TextPrinter
from convgen.compiler.symbolic.relations import RELATIONS
from convgen.compiler.symbolic.rules import Derivation

_LINE = 88


@dataclass(frozen=True)
class Function:
    """A printed relation. It returns the first of `cases` whose condition holds, else `value`."""

    name: str
    meaning: str
    parameters: tuple[str, ...]
    cases: tuple[tuple[str, str], ...]
    value: str

    @property
    def lines(self) -> list[str]:
        """`value`, broken before a sign wherever a line would be too long."""
        lines, terms = [""], re.split(r"(?= [-+] (?!1\)))", self.value)
        for term in terms:
            if len(lines[-1] + term) > _LINE:
                lines.append("")
            lines[-1] += term
        return [line.strip() for line in lines]


class _CodePrinter(TextPrinter):
    """Integer arithmetic. A part that is itself a relation prints as a call of that relation."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[sympy.Basic, str] = {}

    def function(self, relation: Derivation) -> Function:
        """Print `relation`, and remember it for those that follow."""
        expression = relation.expression
        pieces = expression.args if expression.is_Piecewise else ((expression, True),)
        cases = tuple((self._print(when), self._print(value)) for value, when in pieces[:-1])
        value = self._print(pieces[-1][0])
        parameters = tuple(symbol.name for symbol in relation.arguments)
        if isinstance(expression, (sympy.Max, sympy.Piecewise)):
            self._calls[expression] = f"{relation.name}({', '.join(parameters)})"
        return Function(relation.name, relation.meaning, parameters, cases, value)

    def _print(self, expr: sympy.Basic, **settings: object) -> str:
        return self._calls.get(expr) or str(super()._print(expr, **settings))

    def _print_Equality(self, expr: sympy.Eq) -> str:
        return f"{self._print(expr.lhs)} == {self._print(expr.rhs)}"

    def _print_Mul(self, expr: sympy.Mul) -> str:
        if expr.as_numer_denom()[1] != 1:
            raise ValueError(f"{expr} divides without saying how to round")
        return str(super()._print_Mul(expr)).replace(" * ", "*").replace("*", " * ")

    def _call(self, name: str, *arguments: sympy.Expr) -> str:
        return f"{name}({', '.join(map(self._print, arguments))})"


class CPrinter(_CodePrinter):
    """C's `/` and `%` truncate, so floors go through the helpers of `relations.h`."""

    def _print_And(self, expr: sympy.And) -> str:
        return " && ".join(map(self._print, expr.args))

    def _print_Or(self, expr: sympy.Or) -> str:
        return " || ".join(map(self._print, expr.args))

    def _print_floor(self, expr: sympy.floor) -> str:
        return self._call("floor_div", *expr.args[0].as_numer_denom())

    def _print_ceiling(self, expr: sympy.ceiling) -> str:
        return self._call("ceil_div", *expr.args[0].as_numer_denom())

    def _print_Mod(self, expr: sympy.Mod) -> str:
        return self._call("floor_mod", *expr.args)

    def _print_Max(self, expr: sympy.Max) -> str:
        return self._call("max_int", *expr.args)

    def _print_Min(self, expr: sympy.Min) -> str:
        return self._call("min_int", *expr.args)

    def _print_Gcd(self, expr: sympy.Function) -> str:
        return self._call("gcd_int", *expr.args)


class PythonPrinter(_CodePrinter):
    """Python's `//` and `%` are true floors, and exact at any size."""

    def _print_And(self, expr: sympy.And) -> str:
        return " and ".join(map(self._print, expr.args))

    def _print_Or(self, expr: sympy.Or) -> str:
        return " or ".join(map(self._print, expr.args))

    def _print_floor(self, expr: sympy.floor) -> str:
        return self._infix("//", *expr.args[0].as_numer_denom())

    def _print_ceiling(self, expr: sympy.ceiling) -> str:
        return self._call("_ceil_div", *expr.args[0].as_numer_denom())

    def _print_Mod(self, expr: sympy.Mod) -> str:
        return self._infix("%", *expr.args)

    def _print_Max(self, expr: sympy.Max) -> str:
        return self._call("max", *expr.args)

    def _print_Min(self, expr: sympy.Min) -> str:
        return self._call("min", *expr.args)

    def _print_Gcd(self, expr: sympy.Function) -> str:
        return self._call("gcd", *expr.args)

    def parenthesize(self, item: sympy.Basic, level: int, strict: bool = False) -> str:
        if isinstance(item, (sympy.floor, sympy.Mod)) and level >= PRECEDENCE["Add"]:
            return f"({self._print(item)})"  # SymPy takes it for a call, but it prints infix
        return str(super().parenthesize(item, level, strict))

    def _infix(self, operator: str, *operands: sympy.Expr) -> str:
        return f" {operator} ".join(self.parenthesize(x, PRECEDENCE["Mul"]) for x in operands)


@cache
def c_functions() -> tuple[Function, ...]:
    """Every relation, spelled in C."""
    return tuple(map(CPrinter().function, RELATIONS))


def python_relations() -> str:
    """The text of `convgen/runtime/relations.py`."""
    return render(
        "python/relations.py.j2",
        Spec("relations", 1),
        functions=tuple(map(PythonPrinter().function, RELATIONS)),
        paddings=NAMED_PADDINGS,
        products=double_products(),
    )


if __name__ == "__main__":
    print(python_relations(), end="")
