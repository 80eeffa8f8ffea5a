"""Einstein sums as matrix products, for every front end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.elementwise import x, y
from convgen.network.ir.limits import Unsupported, require, shown
from convgen.network.ir.matrices import matmul

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")

#: Labels for the axes of an ellipsis, which align at the end.
_UNNAMED = "76543210"


class _Term(NamedTuple):
    """A value with one label for each axis."""

    value: Value
    labels: str

    def sizes(self, labels: str) -> list[int]:
        """The length of each axis, or 1 where it has none."""
        own = dict(zip(self.labels, self.value.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def ordered(self, labels: str) -> Value:
        return self.value.transposed([self.labels.index(it) for it in labels if it in self.labels])


def einsum(builder: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """`numpy.einsum` without diagonals. The operands are multiplied from left to right."""
    (term, *others), result = _parsed(equation.replace(" ", ""), operands)
    for index, other in enumerate(others):
        needed = result + "".join(later.labels for later in others[index + 1 :])
        term = _product(builder, term, other, needed)
    return _summed(builder, term, result).ordered(result)


def _parsed(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], str]:
    problem = f"its equation {shown(equation)} does not fit its inputs"
    left, arrow, result = equation.partition("->")
    require(_EQUATION.fullmatch(equation) and left.count(",") + 1 == len(operands), problem)
    terms = []
    for text, value in zip(left.split(","), operands, strict=True):
        unnamed = _UNNAMED[len(_UNNAMED) - (value.ndim - len(text.replace("...", ""))) :]
        terms.append(_Term(value, labels := text.replace("...", unnamed)))
        require(len(labels) == value.ndim, problem)
        if len(set(labels)) < len(labels):
            raise Unsupported(f"its equation {shown(equation)} takes a diagonal")
    used = "".join(term.labels for term in terms)
    for label in used:
        require(len({size for term in terms for size in term.sizes(label)} - {1}) <= 1, problem)
    if not arrow:
        result = "..." + "".join(sorted(it for it in used if it.isalpha() and used.count(it) == 1))
    result = result.replace("...", "".join(it for it in _UNNAMED if it in used))
    require(len(set(result)) == len(result) and set(result) <= set(used), problem)
    return terms, result


def _summed(builder: Builder, term: _Term, needed: str) -> _Term:
    """The term without the axes whose labels are not `needed`."""
    kept = "".join(label for label in term.labels if label in needed)
    if kept == term.labels:
        return term
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    return _Term(builder.reshape(builder.reduce("sum", axes, x=term.value), term.sizes(kept)), kept)


def _product(builder: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    # An axis of length 1 broadcasts, so its partner is summed by itself.
    shared = "".join(it for it in left.labels if it in right.labels)
    inner = "".join(it for it in shared if it not in needed)
    inner = "".join(it for it in inner if 1 not in (*left.sizes(it), *right.sizes(it)))
    left, right = (_summed(builder, term, needed + inner) for term in (left, right))
    if right.value.tensor.batched and not left.value.tensor.batched:
        left, right = right, left  # which keeps the samples outermost
    columns = "".join(it for it in right.labels if it not in left.labels)
    if not inner:
        labels = left.labels + columns
        first, second = (builder.reshape(t.ordered(labels), t.sizes(labels)) for t in (left, right))
        return _Term(builder.apply(x * y, x=first, y=second), labels)
    stack = "".join(it for it in left.labels if it in right.labels and it not in inner)
    rows = "".join(it for it in left.labels if it not in right.labels)
    heights = [prod(left.sizes(rows))] if stack else left.sizes(rows)
    first = builder.reshape(
        left.ordered(stack + rows + inner), (*left.sizes(stack), *heights, prod(left.sizes(inner)))
    )
    second = builder.reshape(
        right.ordered(stack + inner + columns),
        (*right.sizes(stack), prod(right.sizes(inner)), prod(right.sizes(columns))),
    )
    product = matmul(builder, first, second)
    shape = (*product.shape[: len(stack)], *left.sizes(rows), *right.sizes(columns))
    return _Term(builder.reshape(product, shape), stack + rows + columns)
