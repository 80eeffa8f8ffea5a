"""A pass as plain C loops, printed from its derived sum. It is for reading, not for speed."""

from __future__ import annotations

import re
from itertools import product

import sympy

from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.symbolic import axis, form, windows
from convgen.compiler.symbolic.calls import Values
from convgen.compiler.symbolic.printing import SumPrinter
from convgen.compiler.symbolic.rules import solve_linear
from convgen.inspection.variant import Derived

_PER_AXIS = ("input_size", "output_size", "kernel_size", "stride", "dilation", "pad_before")


class _Printer(SumPrinter):
    """C for one variant. A size or a stride is its number if that is known, or else a parameter."""

    printmethod = None  # or an array element would print itself

    def __init__(self, dims: int, values: Values) -> None:
        super().__init__()
        self._spellings = {
            form.on_axis(sympy.Symbol(name), a, dims): (
                sympy.Integer(values[name][a]) if values else sympy.Symbol(f"{name}[{a}]")
            )
            for name in _PER_AXIS
            for a in range(dims)
        }

    def __call__(self, expression: sympy.Expr) -> str:
        return str(self.doprint(expression.xreplace(self._spellings)))

    def _print_Indexed(self, element: sympy.Indexed) -> str:
        return f"{element.base}{''.join(f'[{index}]' for index in element.indices)}"


def functions(derived: Derived, values: Values) -> str:
    """One function for each array that the pass computes."""
    return "\n".join(_function(derived, result, values) for result in derived.results).rstrip()


def _function(derived: Derived, result: form.Result, values: Values) -> str:
    indexing, spell = (
        form.Indexing(derived.dims, derived.transposed),
        _Printer(derived.dims, values),
    )
    role, tied = result.terms[0].role, result.terms[0].tied
    lengths = {index: spell(length) for index, length in indexing.lengths.items()}
    # A bias is added once, and the other terms share their loops.
    summed = [term for term in result.terms if term.tied == tied]
    products = sympy.Add(*map(indexing.product, summed))
    settled = indexing.on_each_axis(tied) if tied else []
    outer = indexing.indices(role)
    inner = [index for index in lengths if products.has(index) and index not in (*outer, *settled)]
    roles = product(("x", "w", "bias", "g"), (term.operands for term in result.terms))
    operands = {names[it]: it for it, names in roles if it in names}
    shapes = {
        name: "".join(f"[{lengths[index]}]" for index in indexing.indices(its))
        for name, its in (operands | {result.name: role}).items()
    }
    ties = []
    if tied:
        solution = solve_linear(axis.RELATION, tied)
        above, below = (map(spell, indexing.on_each_axis(it)) for it in solution.as_numer_denom())
        ties = list(zip(settled, above, below, strict=True))
    used = re.findall(r"\w+", f"{shapes} {ties}")
    show = SumPrinter(ranges=False).doprint
    return render(
        "formulas/loops.c.j2",
        Spec(result.name, derived.dims),
        derived=derived,
        sum=show(form.spell_out(result, 1, derived.transposed)),
        sizes={it.name: show(it.expression) for it in derived.relations},
        parameters=[name for name in _PER_AXIS if name in used],
        shapes=shapes,
        lengths=lengths,
        outer=outer,
        inner=inner,
        start=spell(sympy.Add(*(indexing.product(t) for t in result.terms if t not in summed))),
        ties=ties,
        relation=show(axis.RELATION),
        solved=tied and show(axis.equation(tied, solution)),
        phase=show(windows.PHASE.expression),
        products=spell(products),
        element=spell(indexing.element(result.name, role)),
    )
