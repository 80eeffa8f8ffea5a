"""A formula as lines of text, or as LaTeX."""

from __future__ import annotations

import re

import sympy
from sympy.printing.latex import LatexPrinter

from convgen.compiler.symbolic.printing import SumPrinter, TextPrinter, reading_order


def text(formula: sympy.Basic) -> str:
    """On one line. Unless it is an equation, `sympy.sympify` reads it back."""
    return str(TextPrinter().doprint(formula))


def text_lines(formula: sympy.Basic, brief: bool = False) -> list[str]:
    """Like `text`, but sums, matrices and cases take several lines; `brief` sums one each."""
    if formula.is_Equality and formula.rhs.is_Piecewise:
        *cases, (otherwise, _) = formula.rhs.args
        rows = (f"if {' or '.join(map(text, sympy.Or.make_args(c)))}: {text(v)}" for v, c in cases)
        return [f"{formula.lhs} =", *(f"  {row}" for row in rows), f"  otherwise: {otherwise}"]
    if formula.is_Equality and formula.rhs.is_Matrix:
        width = max(len(str(entry)) for entry in formula.rhs)
        rows = (" ".join(f"{entry!s:>{width}}" for entry in row) for row in formula.rhs.tolist())
        return [f"{formula.lhs} =", *(f"  [ {row} ]" for row in rows)]
    if not formula.has(sympy.Sum):
        return [text(formula)]
    lines = [f"{text(formula.lhs)} ="]
    for term in sorted(sympy.Add.make_args(formula.rhs), key=lambda t: (t.is_Indexed, str(t))):
        is_spread = isinstance(term, sympy.Sum) and not brief
        first, *others = _sum_lines(term) if is_spread else [SumPrinter(False).doprint(term)]
        lines += [
            f"  {'+' if len(lines) > 1 else ' '} {first}",
            *(f"    {line}" for line in others),
        ]
    return lines


def _sum_lines(total: sympy.Sum) -> list[str]:
    first, *others = map(text, sympy.Mul.make_args(total.function))
    return [SumPrinter().heading(total), f"  {first}", *(f"  * {factor}" for factor in others)]


def latex(formula: sympy.Basic) -> str:
    """For maths mode, with amsmath."""
    return str(_LatexPrinter({"mul_symbol": "dot", "mat_str": "matrix"}).doprint(formula))


class _LatexPrinter(LatexPrinter):  # type: ignore[misc]
    """SymPy would set the second word of `pad_before` as a subscript."""

    def _as_ordered_terms(self, expr: sympy.Expr, order: str | None = None) -> list[sympy.Expr]:
        return reading_order(expr)

    def _print_Symbol(self, expr: sympy.Symbol, style: str = "plain") -> str:
        word, *number = re.split(r"_(?=\d+$)", expr.name)
        if len(word) > 1:
            word = r"\mathrm{" + word.replace("_", r"\_") + "}"
        return word + "".join(f"_{{{digits}}}" for digits in number)

    def _print_Indexed(self, expr: sympy.Indexed) -> str:
        indices = ", ".join(map(self._print, expr.indices))
        return rf"{self._print(expr.base.label)}\left[{indices}\right]"

    def _print_Sum(self, expr: sympy.Sum) -> str:
        indices = ", ".join(map(self._print, expr.variables))
        return rf"\sum_{{{indices}}} {self._print(expr.function)}"
