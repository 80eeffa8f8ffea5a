"""Steps as the rows of C tables. Whatever is equal is written once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple, TypeVar

from convgen.compiler.plan.passes import Form
from convgen.network.emit import convolutions, spelling
from convgen.network.emit.scratch import Scratch
from convgen.network.ir import taps
from convgen.network.ir.loops import Fused, Loop, Term
from convgen.network.ir.operations import Noise, Product, Tensor, Use, Window
from convgen.network.passes.blocks import Blocks, blocks
from convgen.network.passes.tile import Band

#: Fewer elements than this, times the work on each, are done sooner than a second thread starts.
_WORTH_THREADS = 2**16

_WINDOW_AXES = 3
_WINDOW_KINDS = {"weigh": "WEIGH", "max": "PICK", "route": "ROUTE"}
_REDUCTIONS = {"sum": ("SUM",), "max": ("MAXIMUM",), "moments": ("MEAN", "VARIANCE")}

_Key = TypeVar("_Key", bound=Hashable)


class Output(NamedTuple):
    """A statement's result. A reduction goes `"down"` the columns or `"across"` the rows."""

    kind: str
    way: str
    value: str
    array: int


class Kernel(NamedTuple):
    """A loop without its sizes. `templates/network/run/kernels.h.j2` explains `moves`."""

    moves: tuple[str, ...]
    loads: int
    terms: tuple[tuple[int, tuple[str, ...]], ...]
    outputs: tuple[Output, ...]


class Row(NamedTuple):
    """`step` of `steps.h`."""

    kind: str
    arrays: int
    sizes: int
    places: int


class Span(NamedTuple):
    """`step_list` of `steps.h`."""

    first: int
    steps: int


@dataclass
class Tables:
    """Each mapping numbers its keys. `sizes` has the initializers of each struct of `steps.h`.

    `rows`, `places` and `reaches` are arrays in C, of which `_starts` remembers each stretch.
    """

    passes: Mapping[Form, int]
    scratch: Scratch
    formulas: dict[spelling.Formula, int] = field(default_factory=dict)
    kernels: dict[Kernel, int] = field(default_factory=dict)
    axes: dict[taps.Taps, int] = field(default_factory=dict)
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    lists: dict[str, Span] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    reaches: list[str] = field(default_factory=list)
    max_uses: int = 1
    max_digits: int = 2
    _starts: dict[tuple[Hashable, ...], int] = field(default_factory=dict)

    @property
    def max_arrays(self) -> int:
        return max(row.arrays for row in self.rows)

    def span(self, steps: Sequence[Fused | Band], offsets: Mapping[Tensor, int]) -> Span:
        """Enter a list of steps, whose tensors lie at `offsets` of the arena."""

        def place(tensor: Tensor | None) -> str:
            if tensor and tensor.home:
                return _braces(tensor.home.space.upper(), tensor.home.at)
            return _braces("ARENA", offsets[tensor] if tensor else 0)

        rows = []
        for step in steps:
            kind, struct, text, arrays = self._described(step, self.scratch.tensors.get(step))
            sizes = _number(self.sizes.setdefault(struct, {}), text)
            places = self._start(self.places, list(map(place, arrays)))
            rows.append(Row(kind, len(arrays), sizes, places))
        return Span(self._start(self.rows, rows), len(rows))

    def _start(self, table: list[_Key], stretch: list[_Key]) -> int:
        if (key := tuple(stretch)) not in self._starts:
            self._starts[key] = len(table)
            table += stretch
        return self._starts[key]

    def _described(
        self, step: Fused | Band, scratch: Tensor | None
    ) -> tuple[str, str, str, Sequence[Tensor | None]]:
        if isinstance(step, Loop):
            arrays = (*step.reads, *step.writes, *filter(None, [scratch]))
            return "SWEEP", "sweep", self._sweep(step), arrays
        if isinstance(step, Band):
            cut, results = (tensor for tensor, _ in step.arrays), (j.result for j in step.joins)
            return "BAND", "band", self._band(step), [*cut, *results, scratch]
        if isinstance(step, Window):
            return _WINDOW_KINDS[step.kind], "window", self._window(step), step.reads + step.writes
        if isinstance(step, Noise):
            (result,) = step.writes
            return "NOISE", "noise", _braces(result.size, result.batched, step.stream), step.writes
        three = [step.arrays[role] for role in "xwg"]
        bias = filter(None, [step.arrays.get("bias")])
        return "CONVOLUTION", "convolution", self._convolution(step), [*three, scratch, *bias]

    def _band(self, band: Band) -> str:
        slots, layout = self.scratch.slots[band]
        numbers = {tensor: number for number, (tensor, _) in enumerate(band.arrays)}
        joins, is_mean = [], False
        for join in band.joins:
            is_mean = join.kind == "moments" and not is_mean
            reduction = _REDUCTIONS[join.kind][0 if is_mean else -1]
            adds = convolutions.is_gradient(join.result)
            joins.append(_braces(reduction, numbers[join.parts], adds))
        batched = any(tensor.batched for step in band.originals for tensor in step.reads)
        return _braces(
            *(band.pieces, batched, slots, layout.size),
            _braces(*self.span(band.steps, layout.offsets)),
            *(len(band.arrays), len(joins)),
            "(const int32_t[])" + _braces(*(step for _, step in band.arrays)),
            "(const band_join[])" + _braces(*joins) if joins else "NULL",
        )

    def _convolution(self, product: Product) -> str:
        batched = (
            product.arrays[role].size * (product.arrays[role].batched and role != product.result)
            for role in "xwg"
        )
        flags = "bias" in product.arrays, convolutions.is_gradient(product.writes[0])
        return _braces(self.passes[convolutions.form_of(product)], *flags, _braces(*batched))

    def _window(self, window: Window) -> str:
        axes = [taps.picked(1, [0])] * (_WINDOW_AXES - len(window.axes)) + list(window.axes)
        work = window.outer * window.inner * prod(axis.starts[-1] for axis in axes)
        names = (f"&axis_{_number(self.axes, axis)}" for axis in axes)
        flags = window.writes[0].batched, work > _WORTH_THREADS
        return _braces(window.outer, window.inner, *flags, _braces(*names))

    def _sweep(self, loop: Loop) -> str:
        cut = blocks(loop)
        kernel = self._kernel(loop, cut)
        self.max_uses = max(self.max_uses, len(loop.uses))
        self.max_digits = max(self.max_digits, len(cut.sizes))
        reductions = ["0"] * len(loop.loads)
        reductions += [word for s in loop.statements for word in _REDUCTIONS.get(s.kind, "0")]
        reaches = [
            _braces(
                *(use.access.offset, r.row_step, r.column_step, _braces(*r.steps)),
                *(r.size, r.parts, r.parts_at, reduction, use.tensor.batched),
            )
            for use, r, reduction in zip(loop.uses, cut.reaches, reductions, strict=True)
        ]
        return _braces(
            *(_number(self.kernels, kernel), len(cut.sizes), cut.row, cut.column, cut.batched),
            *(_braces(*cut.sizes), _braces(*cut.chunks), cut.row_parts),
            *(loop.size * (1 + len(kernel.terms)) > _WORTH_THREADS, len(reaches)),
            self._start(self.reaches, reaches),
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
                    names[term] = f"t{_number(terms, (_number(self.formulas, formula), arguments))}"
            return names[term]

        moves = tuple(
            "r" * bool(r.row_step) + {0: "", 1: "c"}.get(r.column_step, "s") for r in cut.reaches
        )
        outputs, array = [], len(loop.loads)
        for statement in loop.statements:
            ways = {"": "across", "r": "across", "c": "down", "s": "down"}
            way = ways.get(moves[array], "") if statement.kind in _REDUCTIONS else ""
            outputs.append(Output(statement.kind, way, value(statement.term), array))
            array += len(statement.results)
        return Kernel(moves, len(loop.loads), tuple(terms), tuple(outputs))


def _number(table: dict[_Key, int], key: _Key) -> int:
    return table.setdefault(key, len(table))


def _braces(*values: int | str | Iterable[int]) -> str:
    return "{" + ", ".join(str(int(v) if isinstance(v, bool) else v) for v in values) + "}"
