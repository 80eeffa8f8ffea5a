"""Putting numbers into a variant's formulas."""

from __future__ import annotations

from typing import Any

import sympy

from convgen.inspection.variant import Derived
from convgen.runtime import arguments, layer, problem

_NUMBERS = (
    "input_size",
    "kernel_size",
    "stride",
    "dilation",
    "pad_before",
    "pad_after",
    "output_size",
    "output_padding",
)


def evaluate(derived: Derived, padding: Any = None, **given: Any) -> dict[str, list[int]]:
    """A layer's numbers and every relation that they settle: one list a name, by axis.

    The keywords are those of `Formulas.evaluate`. What `Conv` would refuse is refused here.
    """
    checked = _resolve(derived, padding=_padding(derived, padding), **given)
    values = {name: list(getattr(checked, name)) for name in _NUMBERS}
    axes = [
        {sympy.Symbol(name): row[axis] for name, row in values.items()}
        for axis in range(derived.dims)
    ]
    for relation in derived.relations:
        if relation.expression.free_symbols <= axes[0].keys():
            values[relation.name] = [int(relation.at(known)) for known in axes]
    return values


def _padding(derived: Derived, given: Any) -> Any:
    """The padding to evaluate with. The formulas of a name hold for no other."""
    if given is None:
        return derived.padding or 0
    if derived.padding and not (isinstance(given, str) and given == derived.padding):
        raise ValueError(
            f"padding={given!r} disagrees with these formulas, which are those of "
            f"padding={derived.padding!r}: leave one of the two out"
        )
    return given


def _resolve(
    derived: Derived,
    input_size: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_size: Any = None,
    output_padding: Any = None,
) -> problem.Problem:
    def sizes(name: str, value: Any) -> arguments.Shape:
        return arguments.spread(name, arguments.per_axis(name, value, 1), derived.dims)

    options = (stride, padding, dilation, 1, derived.transposed, output_padding)
    return problem.resolve(
        layer.checked(*options, "zeros", "auto", None),
        (1, 1, *sizes("input_size", input_size)),
        (1, 1, *sizes("kernel_size", kernel_size)),
        output_size=None if output_size is None else sizes("output_size", output_size),
    )
