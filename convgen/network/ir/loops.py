"""Fused loops: several statements in one loop, each a tree of formulas over stored tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import sympy

from convgen.network.ir import access
from convgen.network.ir.access import Access
from convgen.network.ir.elementwise import is_costly
from convgen.network.ir.operations import Kind, Routine
from convgen.network.ir.tensors import Tensor, Use


@dataclass(frozen=True, eq=False)
class Term:
    """A formula of other terms, and of tensors."""

    formula: sympy.Expr
    operands: tuple[tuple[str, Term | Use], ...]

    @cached_property
    def _terms(self) -> list[Term]:
        return [operand for _, operand in self.operands if isinstance(operand, Term)]

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        """What it loads, each once."""
        found = (o.uses if isinstance(o, Term) else (o,) for _, o in self.operands)
        return tuple(dict.fromkeys(use for uses in found for use in uses))

    @cached_property
    def length(self) -> int:
        """How many formulas it holds, with repeats."""
        return 1 + sum(term.length for term in self._terms)

    @cached_property
    def is_costly(self) -> bool:
        return is_costly(self.formula) or any(term.is_costly for term in self._terms)

    def replaced(self, change: Callable[[Use], Term | Use]) -> Term:
        """With `change` of each use in its place."""
        operands = (
            (name, operand.replaced(change) if isinstance(operand, Term) else change(operand))
            for name, operand in self.operands
        )
        return Term(self.formula, tuple(operands))


@dataclass(frozen=True, eq=False)
class Statement:
    """A `MapReduce` whose operands may be formulas themselves."""

    kind: Kind
    term: Term
    results: tuple[Use, ...]

    @property
    def uses(self) -> tuple[Use, ...]:
        return (*self.term.uses, *self.results)

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.term.uses)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.results)


@dataclass(frozen=True, eq=False)
class Loop:
    """At each index all statements load, and then all store."""

    statements: tuple[Statement, ...]

    @cached_property
    def loads(self) -> tuple[Use, ...]:
        return tuple(dict.fromkeys(use for s in self.statements for use in s.term.uses))

    @cached_property
    def results(self) -> tuple[Use, ...]:
        return tuple(use for statement in self.statements for use in statement.results)

    @property
    def uses(self) -> tuple[Use, ...]:
        return self.loads + self.results

    @property
    def size(self) -> int:
        return self.results[0].access.size

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.loads)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.results)


Fused = Loop | Routine


def dimensions(uses: Iterable[Use], batch: int) -> list[int] | None:
    """The sizes of a loop nest that serves all these uses, and a smaller batch, if there is one."""
    uses = list(uses)
    sizes = access.common_sizes(use.access.sizes for use in uses)
    if sizes and sizes[0] % batch and any(use.tensor.batched for use in uses):
        return None
    return sizes


def streams(uses: Iterable[Use]) -> set[Use]:
    """Those that move through memory with the loop, where the others stay in the cache."""
    return {use for use in uses if not use.access.repeats}


def at(term: Term, index: Access) -> Term | None:
    """The term at the index that `index` gives, if strides can say that."""
    moved = {}
    for use in term.uses:
        if (indexing := access.composed(use.access, index)) is None:
            return None
        moved[use] = Use(use.tensor, indexing)
    return (
        term if all(old == new for old, new in moved.items()) else term.replaced(moved.__getitem__)
    )
