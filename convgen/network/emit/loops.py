"""Fused loops as C kernels, and as the rows that give a kernel its sizes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from convgen.network.emit import spelling
from convgen.network.emit.rows import WORTH_THREADS, Runs, braces, number
from convgen.network.ir.loops import Loop, Term
from convgen.network.ir.tensors import ITEM_BYTES, Use
from convgen.network.passes.blocks import Blocks, blocks

#: The results of each kind of reduction, by their names in C.
REDUCTIONS = {"sum": ("SUM",), "max": ("MAXIMUM",), "moments": ("MEAN", "VARIANCE")}


class Output(NamedTuple):
    """A statement's result. A reduction goes `"down"` the columns or `"across"` the rows."""

    kind: str
    way: str
    value: str
    array: int


class Kernel(NamedTuple):
    """A loop without its sizes. `templates/network/run/kernels.h.j2` explains `moves`."""

    moves: tuple[str, ...]
    types: tuple[str, ...]
    loads: int
    terms: tuple[tuple[int, tuple[str, ...]], ...]
    outputs: tuple[Output, ...]


@dataclass
class LoopTables:
    """Each mapping numbers its keys."""

    formulas: dict[spelling.Formula, int] = field(default_factory=dict)
    kernels: dict[Kernel, int] = field(default_factory=dict)
    accesses: Runs[str] = field(default_factory=Runs)
    max_uses: int = 1
    max_dimensions: int = 2

    def row(self, loop: Loop) -> str:
        """The initializer of its `loop_nest` in C."""
        cut = blocks(loop)
        kernel = self._kernel(loop, cut)
        self.max_uses = max(self.max_uses, len(loop.uses))
        self.max_dimensions = max(self.max_dimensions, len(cut.sizes))
        reductions = ["0"] * len(loop.loads)
        reductions += [word for s in loop.statements for word in REDUCTIONS.get(s.kind, "0")]
        accesses = [
            braces(
                *(use.access.offset, r.row_step, r.column_step, braces(*r.steps)),
                *(r.size, r.parts, r.parts_at, reduction, use.tensor.batched),
                ITEM_BYTES[use.tensor.dtype],
            )
            for use, r, reduction in zip(loop.uses, cut.accesses, reductions, strict=True)
        ]
        return braces(
            *(number(self.kernels, kernel), len(cut.sizes), cut.row, cut.column, cut.batched),
            *(braces(*cut.sizes), braces(*cut.chunks), cut.row_parts),
            *(loop.size * (1 + len(kernel.terms)) > WORTH_THREADS, len(accesses)),
            self.accesses.start(accesses),
        )

    def _kernel(self, loop: Loop, cut: Blocks) -> Kernel:
        names: dict[Term | Use, str] = {use: f"v{i}" for i, use in enumerate(loop.loads)}
        terms: dict[tuple[int, tuple[str, ...]], int] = {}

        def value(term: Term | Use) -> str:
            if term not in names and isinstance(term, Term):
                operands, formula = dict(term.operands), spelling.formula(term.formula)
                arguments = tuple(value(operands[name]) for name in formula.names)
                if term.formula.is_Symbol:
                    names[term] = arguments[0]
                else:
                    names[term] = f"t{number(terms, (number(self.formulas, formula), arguments))}"
            return names[term]

        moves = tuple(
            "r" * bool(r.row_step) + {0: "", 1: "c"}.get(r.column_step, "s") for r in cut.accesses
        )
        outputs, array = [], len(loop.loads)
        for statement in loop.statements:
            ways = {"": "across", "r": "across", "c": "down", "s": "down"}
            way = ways.get(moves[array], "") if statement.kind in REDUCTIONS else ""
            outputs.append(Output(statement.kind, way, value(statement.term), array))
            array += len(statement.results)
        types = tuple(use.tensor.dtype for use in loop.uses)
        return Kernel(moves, types, len(loop.loads), tuple(terms), tuple(outputs))
