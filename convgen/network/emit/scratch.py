"""The room in the arena that a step needs for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from convgen.compiler.plan.passes import Workspace
from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Convolution, Step
from convgen.network.ir.tensors import ITEM_BYTES, Tensor
from convgen.network.passes import memory
from convgen.network.passes.blocks import blocks


@dataclass
class Scratch:
    """`slots` has the number of each group's slots, and the layout of one."""

    workspace: Callable[[Convolution], Workspace]
    tensors: dict[Step, Tensor] = field(default_factory=dict)
    slots: dict[FusionGroup, tuple[int, memory.Layout]] = field(default_factory=dict)

    def reserve(self, steps: Iterable[Fused | FusionGroup], threads: int) -> None:
        """Note what these steps need on up to that many threads."""
        for step in steps:
            if size := self._size(step, threads):
                self.tensors[step] = Tensor(size, dtype="bool")

    def _size(self, step: Fused | FusionGroup, threads: int) -> int:
        """In bytes."""
        if isinstance(step, FusionGroup):
            self.reserve(step.steps, threads=1)
            count, layout = (
                min(step.tiles, threads),
                memory.plan(step.steps, self.tensors),
            )
            self.slots[step] = count, layout
            return count * layout.size
        if isinstance(step, Convolution):
            return max(map(self.workspace(step).size, (threads, 1)))
        return blocks(step).scratch * ITEM_BYTES["float32"] if isinstance(step, Loop) else 0
