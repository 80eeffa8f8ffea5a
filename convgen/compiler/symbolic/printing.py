"""Formulas as a person would write them: the base of the text, C and Python printers."""

from __future__ import annotations

import sympy
from sympy.printing.str import StrPrinter


def reading_order(total: sympy.Expr) -> list[sympy.Expr]:
    """The terms of a sum: what is added before what is subtracted, and the number last."""

    def rank(term: sympy.Expr) -> tuple[bool, bool, bool, list[str]]:
        names = sorted(symbol.name for symbol in term.free_symbols)
        padding = term.is_Symbol and "pad" in term.name
        return term.is_Number, term.could_extract_minus_sign(), padding, names

    return sorted(total.args, key=rank)


class TextPrinter(StrPrinter):  # type: ignore[misc]
    """Plain text on one line.

    >>> from convgen.compiler.symbolic.axis import RELATION
    >>> TextPrinter().doprint(RELATION)
    'i = dilation*k + o*stride - pad_before'
    """

    def _as_ordered_terms(self, expr: sympy.Expr, order: str | None = None) -> list[sympy.Expr]:
        return reading_order(expr)

    def _print_Equality(self, expr: sympy.Eq) -> str:
        return f"{self._print(expr.lhs)} = {self._print(expr.rhs)}"


class SumPrinter(TextPrinter):
    """Sums of array elements in words. Without `ranges`, their indices are only named."""

    def __init__(self, ranges: bool = True) -> None:
        super().__init__()
        self._ranges = ranges

    def heading(self, total: sympy.Sum) -> str:
        """Such as `sum over c < C of`."""
        limits = (f"{index}{f' < {last + 1}' * self._ranges}" for index, _, last in total.limits)
        return f"sum over {', '.join(limits)} of"

    def _print_Sum(self, total: sympy.Sum) -> str:
        return f"{self.heading(total)} {self._print(total.function)}"

    def _print_Mul(self, product: sympy.Mul) -> str:
        if product.has(sympy.Indexed):
            return " * ".join(map(self._print, product.args))
        return str(super()._print_Mul(product))

    def _print_KroneckerDelta(self, delta: sympy.KroneckerDelta) -> str:
        return f"delta({self.stringify(delta.args, ', ')})"
