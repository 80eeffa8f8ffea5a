"""The room in the arena that a step needs for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from convgen.compiler.plan.passes import Workspace
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Product, Step, Tensor
from convgen.network.passes import memory
from convgen.network.passes.blocks import blocks
from convgen.network.passes.tile import Band


@dataclass
class Scratch:
    """`slots` has the number of each band's slots, and the layout of one."""

    workspace: Callable[[Product], Workspace]
    tensors: dict[Step, Tensor] = field(default_factory=dict)
    slots: dict[Band, tuple[int, memory.Layout]] = field(default_factory=dict)

    def reserve(self, steps: Iterable[Fused | Band], threads: int) -> None:
        """Note what these steps need on up to that many threads."""
        for step in steps:
            if size := self._size(step, threads):
                self.tensors[step] = Tensor(size)

    def _size(self, step: Fused | Band, threads: int) -> int:
        if isinstance(step, Band):
            self.reserve(step.steps, threads=1)
            count, layout = (
                min(step.pieces, threads),
                memory.lay_out(step.steps, self.tensors, ()),
            )
            self.slots[step] = count, layout
            return count * layout.size
        if isinstance(step, Product):
            return -(-max(map(self.workspace(step).size, (threads, 1))) // memory.BYTES)
        return blocks(step).scratch if isinstance(step, Loop) else 0
