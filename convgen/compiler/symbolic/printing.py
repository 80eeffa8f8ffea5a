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
