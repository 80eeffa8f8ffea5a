"""`convgen.formulas`: a variant's formulas as a mapping."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import sympy

from convgen.compiler.symbolic.axis import equation
from convgen.compiler.symbolic.rules import Step
from convgen.inspection import evaluation, notation
from convgen.inspection.report import Report
from convgen.inspection.variant import Derived, derive

_PerAxis = int | Sequence[int]


class Formulas(Mapping[str, sympy.Expr]):
    """Names to SymPy expressions: each result's sum, then the relations that hold on each axis."""

    def __init__(self, derived: Derived) -> None:
        self._derived = derived
        sums = {name: spelled.rhs for name, spelled in derived.sums.items()}
        self._expressions = sums | {r.name: r.expression for r in derived.relations}

    def __getitem__(self, name: str) -> sympy.Expr:
        return self._expressions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._expressions)

    def __len__(self) -> int:
        return len(self._expressions)

    @property
    def steps(self) -> dict[str, tuple[Step, ...]]:
        """How each name was derived. A step has a `text` and a SymPy `formula`."""
        return self._derived.steps | {it.name: it.steps for it in self._derived.relations}

    @property
    def conditions(self) -> tuple[sympy.Basic, ...]:
        """The inequalities that a layer satisfies on every axis."""
        return tuple(condition.formula for condition in self._derived.conditions)

    def evaluate(
        self,
        input_size: _PerAxis,
        kernel_size: _PerAxis,
        stride: _PerAxis = 1,
        padding: int | str | Sequence[_PerAxis] | None = None,
        dilation: _PerAxis = 1,
        *,
        output_size: _PerAxis | None = None,
        output_padding: _PerAxis | None = None,
    ) -> dict[str, list[int]]:
        """The relations' values, one list a name. The arguments are spelled as `Conv`'s are.

        `padding` is by default the name that these formulas were made for, or else 0.

        >>> formulas(1).evaluate(10, 3, stride=2, padding=1)["output_padding"]
        [1]
        """
        return evaluation.evaluate(
            self._derived,
            input_size=input_size,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_size=output_size,
            output_padding=output_padding,
        )

    def __repr__(self) -> str:
        return Report(self._derived, {}).written("text")

    def _repr_markdown_(self) -> str:
        return Report(self._derived, {}).written("markdown")

    def _repr_latex_(self) -> str:
        relations = (equation(sympy.Symbol(r.name), r.expression) for r in self._derived.relations)
        lines = map(notation.latex, (*self._derived.sums.values(), *relations))
        return r"$$\begin{aligned}&" + r" \\ &".join(lines) + r"\end{aligned}$$"


def formulas(
    dims: int, transposed: bool = False, grad: str = "input", *, padding: str | None = None
) -> Formulas:
    """The formulas of one pass of a layer with `dims` spatial axes, and the steps to them.

    `grad` is `"forward"`, `"input"`, `"weight"`, `"bias"` or `"double"`. A name in `padding`,
    such as `"same"`, adds the formulas of `pad_before` and `pad_after`.

    >>> formulas(2)["extent"]
    dilation*(kernel_size - 1) + 1
    """
    return Formulas(derive(dims, transposed, grad, padding))
