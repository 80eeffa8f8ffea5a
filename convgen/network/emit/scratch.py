"""The room in the arena that a step needs for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from convgen.compiler.plan.passes import Workspace
from convgen.network.emit import convolutions, matrices
from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Convolution, MatMul, Step
from convgen.network.ir.tensors import ITEM_BYTES, Tensor
from convgen.network.passes import memory
from convgen.network.passes.blocks import blocks


class Slots(NamedTuple):
    """A fusion group's room for each thread. A slot holds a tile's tensors, and then scratch.

    Steps share that, but for those that keep a packed weight there. Where all threads work on one
    tile nothing is kept, and a step's scratch runs on over the other slots.
    """

    threads: int
    layout: memory.Layout


@dataclass
class Scratch:
    """`tensors` has each step's bytes, if it needs any."""

    workspace: Callable[[convolutions.Key], Workspace]
    tensors: dict[Step, Tensor] = field(default_factory=dict)
    slots: dict[FusionGroup, Slots] = field(default_factory=dict)

    def reserve(self, steps: Iterable[Fused | FusionGroup], threads: int) -> None:
        """Note what these steps need on up to that many threads."""
        for step in steps:
            if size := self._bytes(step, threads):
                self.tensors[step] = Tensor(-(-size // ITEM_BYTES["float32"]))

    def _bytes(self, step: Fused | FusionGroup, threads: int) -> int:
        if isinstance(step, FusionGroup):
            return self._group_bytes(step, threads)
        if isinstance(step, Convolution):
            workspaces = map(self.workspace, convolutions.keys_of(step))
            return max(it.size(count) for it in workspaces for count in (threads, 1))
        if isinstance(step, MatMul):
            return matrices.blocked(step).scratch(threads)
        return blocks(step).scratch * ITEM_BYTES["float32"] if isinstance(step, Loop) else 0

    def _group_bytes(self, group: FusionGroup, threads: int) -> int:
        self.reserve(group.steps, threads)
        own = memory.plan(group.steps, {})
        kept = convolutions.kept_packed(group)
        starts = {step: own.size for step in group.steps if step not in kept}
        alone = own.size + memory.lined(max((self._bytes(step, 1) for step in starts), default=0))
        for step in kept:
            starts[step], alone = alone, alone + memory.lined(self._bytes(step, 1))
        together = max(at + memory.lined(self._bytes(it, threads)) for it, at in starts.items())
        shared = {self.tensors[step]: at for step, at in starts.items() if step in self.tensors}
        layout = memory.Layout({**own.offsets, **shared}, alone)
        slots = self.slots[group] = Slots(min(group.runs, threads), layout)
        return max(slots.threads * alone, together)
