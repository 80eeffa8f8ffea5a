"""Steps as the rows of C tables. Whatever is equal is written once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from convgen.network.emit import convolutions, matrices
from convgen.network.emit.loops import REDUCTIONS, LoopTables
from convgen.network.emit.rows import Runs, braces, number
from convgen.network.emit.scratch import Scratch
from convgen.network.emit.windows import WindowTables
from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Check, Convolution, Lookup, MatMul, Pack, Random, Window
from convgen.network.ir.tensors import ITEM_BYTES, Tensor
from convgen.network.passes.tiles import touched


class Place(NamedTuple):
    """`address` of `steps.h`."""

    space: str
    at: int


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
    """Each mapping numbers its keys. `sizes` has the initializers of each struct of `steps.h`."""

    passes: Mapping[convolutions.Key, int]
    scratch: Scratch
    loops: LoopTables = field(default_factory=LoopTables)
    windows: WindowTables = field(default_factory=WindowTables)
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    lists: dict[str, Span] = field(default_factory=dict)
    steps: Runs[Row] = field(default_factory=Runs)
    places: Runs[str] = field(default_factory=Runs)

    @property
    def max_arrays(self) -> int:
        return max((row.arrays for row in self.steps.rows), default=1)

    @property
    def max_tile_steps(self) -> int:
        return max((len(group.steps) for group in self.scratch.slots), default=1)

    def span(self, steps: Sequence[Fused | FusionGroup], places: Mapping[Tensor, Place]) -> Span:
        """Enter a list of steps. `places` has their tensors that have no home."""

        def place(tensor: Tensor | None) -> str:
            space, at = tensor.home or places[tensor] if tensor else Place("arena", 0)
            if tensor and tensor.home and space not in ("arguments", "tile", "run"):
                at *= ITEM_BYTES[tensor.dtype]
            return braces(space.upper(), at)

        rows = []
        for step in steps:
            kind, struct, text, arrays = self._described(step, self.scratch.tensors.get(step))
            sizes = number(self.sizes.setdefault(struct, {}), text) if struct else 0
            rows.append(Row(kind, len(arrays), sizes, self.places.start(list(map(place, arrays)))))
        return Span(self.steps.start(rows), len(rows))

    def _described(
        self, step: Fused | FusionGroup, scratch: Tensor | None
    ) -> tuple[str, str, str, Sequence[Tensor | None]]:
        if isinstance(step, Loop):
            arrays = (*step.reads, *step.writes, *filter(None, [scratch]))
            return "LOOP", "loop_nest", self.loops.row(step), arrays
        if isinstance(step, FusionGroup):
            cut, results = (array.tensor for array in step.arrays), (j.result for j in step.joins)
            return "GROUP", "group", self._group(step), [*cut, *results, scratch]
        if isinstance(step, Window):
            return "WINDOW", "window", self.windows.row(step), step.reads + step.writes
        if isinstance(step, Random):
            (result,) = step.writes
            return "DRAW", "draw", braces(result.size, result.batched, step.stream), step.writes
        if isinstance(step, Check):
            return "CHECK", "", "", step.reads
        if isinstance(step, Lookup):
            batched = step.writes[0].batched if step.kind == "spread" else step.reads[0].batched
            sizes = step.outer, step.rows, step.count, step.inner, step.wraps
            text = braces(*sizes, batched, step.reads[1].batched)
            return step.kind.upper(), "lookup", text, step.reads + step.writes
        if isinstance(step, Pack):
            return "PACK", "matmul", matrices.blocked(step.product).row(), step.reads + step.writes
        bias = filter(None, [step.arrays.get("bias")])
        if isinstance(step, MatMul):
            three = [step.arrays[role] for role in matrices.roles(step)]
            return "MATMUL", "matmul", matrices.blocked(step).row(), [*three, scratch, *bias]
        three = [step.arrays[role] for role in "xwg"]
        return "CONVOLUTION", "convolution", self._convolution(step), [*three, scratch, *bias]

    def _group(self, group: FusionGroup) -> str:
        slots, layout = self.scratch.slots[group]
        numbers = {array.tensor: number for number, array in enumerate(group.arrays)}
        places = {tensor: Place("arena", at) for tensor, at in layout.offsets.items()}
        joins, is_mean = [], False
        for join in group.joins:
            is_mean = join.kind == "moments" and not is_mean
            reduction = REDUCTIONS[join.kind][0 if is_mean else -1]
            joins.append(
                braces(reduction, numbers[join.parts], join.result.accumulates, join.shares)
            )
        batched = any(tensor.batched for step in group.originals for tensor in touched(step))
        arrays = (
            braces(step * ITEM_BYTES[t.dtype], halo * ITEM_BYTES[t.dtype], by_run, every)
            for t, step, by_run, every, halo in group.arrays
        )
        return braces(
            *(group.tiles, group.runs, group.is_stacked, group.slabs, batched, slots, layout.size),
            sum(step.multiplications for step in group.steps if isinstance(step, MatMul)) or 1,
            braces(self.span(group.steps, places).first, len(group.originals)),
            *(len(group.arrays), len(joins)),
            "(const tiled_array[])" + braces(*arrays),
            "(const group_join[])" + braces(*joins) if joins else "NULL",
        )

    def _convolution(self, step: Convolution) -> str:
        x, g, batch = step.arrays["x"], step.arrays["g"], step.form.batch
        keys = convolutions.keys_of(step)
        return braces(
            *("bias" in step.arrays, step.sums_samples, step.writes[0].accumulates, x.batched),
            *(x.bytes // batch, g.bytes // batch),
            "(const planned_batch[])" + braces(*(braces(k[0].batch, self.passes[k]) for k in keys)),
        )
