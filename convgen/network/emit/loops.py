"""Fused loops as C kernels, and as the rows that give a kernel its sizes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from convgen.network.emit import spelling
from convgen.network.emit.rows import WORTH_THREADS, Runs, braces, number
from convgen.network.ir.loops import Loop, Term
from convgen.network.ir.tensors import FLOATS, ITEM_BYTES, DType, Use
from convgen.network.passes.blocks import LANES, SHORT_STEPS, Blocks, blocks, is_transposed

#: The results of each kind of reduction, by their names in C.
REDUCTIONS = {"sum": ("SUM",), "max": ("MAXIMUM",), "moments": ("MEAN", "VARIANCE")}


class Array(NamedTuple):
    """How a kernel reaches an operand or a result.

    `step` leads from a column to the next, and is `None` if the kernel has to look it up. `rows` is
    empty if all rows are the same. They are `"dense"` if each follows the last, `"transposed"` if
    they are adjacent in each column, and otherwise `"spaced"`.
    """

    number: int
    type: DType
    rows: str
    step: int | None


class Output(NamedTuple):
    """A statement's result. A reduction goes `"down"` the columns or `"across"` the rows."""

    kind: str
    way: str
    value: str
    array: Array


class Kernel(NamedTuple):
    """A loop without its sizes.

    One that `is_flat` has a single row, and takes that row's vectors for its rows. One that
    `is_ragged` may meet a part of a vector.
    """

    arrays: tuple[Array, ...]
    loads: int
    terms: tuple[tuple[int, tuple[str, ...]], ...]
    outputs: tuple[Output, ...]
    is_flat: bool
    is_ragged: bool
    interleaves: bool

    @property
    def is_wide(self) -> bool:
        """Whether its strips can have several vectors side by side."""
        return not self.is_flat and all(array.step in (0, 1) for array in self.arrays)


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
            *(number(self.kernels, kernel), len(cut.sizes), cut.row, cut.column),
            *(cut.height, cut.batched),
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

        kinds = [s.kind for s in loop.statements for _ in s.results]
        results = zip(kinds, cut.accesses[len(loop.loads) :], strict=True)
        is_flat = cut.sizes[cut.row] == 1
        is_flat &= not any(kind in REDUCTIONS and own.column_step for kind, own in results)
        arrays = tuple(_array(loop, cut, i, is_flat=is_flat) for i in range(len(loop.uses)))
        outputs, index = [], len(loop.loads)
        for statement in loop.statements:
            array, way = arrays[index], ""
            if statement.kind in REDUCTIONS and (array.step == 0 or not array.rows):
                way = "across" if array.step == 0 else "down"
            outputs.append(Output(statement.kind, way, value(statement.term), array))
            index += len(statement.results)
        is_ragged = cut.sizes[cut.column] % LANES != 0 or (cut.batched and cut.column == 0)
        return Kernel(
            arrays,
            len(loop.loads),
            tuple(terms),
            tuple(outputs),
            is_flat,
            is_ragged,
            cut.interleaves,
        )


def _array(loop: Loop, cut: Blocks, index: int, *, is_flat: bool) -> Array:
    dtype, own = loop.uses[index].tensor.dtype, cut.accesses[index]
    known = (0, 1, *(SHORT_STEPS if dtype in FLOATS else ()))
    step = own.column_step if own.column_step in known else None
    columns = cut.sizes[cut.column]
    has_whole_rows = cut.chunks[cut.column] >= columns and not (cut.batched and cut.column == 0)
    if not (own.column_step if is_flat else own.row_step):
        rows = ""
    elif step == 1 and (is_flat or (has_whole_rows and own.row_step == columns)):
        rows = "dense"
    elif dtype in FLOATS and is_transposed(own.row_step, own.column_step):
        rows = "transposed"
    else:
        rows = "spaced"
    return Array(index, dtype, rows, step)
