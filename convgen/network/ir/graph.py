"""What a front end hands to the passes: one forward pass, and which gradients are wanted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convgen.network.ir.operations import Operation
from convgen.network.ir.tensors import Tensor


@dataclass(frozen=True)
class Graph:
    """A forward pass in three parts, of which the first and the last may be empty.

    `take` copies inputs that the caller may change before the backward pass. `compute` can be
    repeated, since it changes nothing that it reads. `give` writes the outputs and the running
    statistics.

    `seeds` has, for each output, the tensor in which the caller gives its gradient. `gradients`
    has, for each parameter or input, the tensor that receives its gradient. A gradient's elements
    lie in the same order as those of its tensor.

    Batched tensors hold `batch` samples. Unless `is_fixed`, a call may bring fewer.
    """

    take: Sequence[Operation]
    compute: Sequence[Operation]
    give: Sequence[Operation]
    seeds: Mapping[Tensor, Tensor]
    gradients: Mapping[Tensor, Tensor]
    batch: int = 1
    is_fixed: bool = True

    @property
    def operations(self) -> list[Operation]:
        """The whole forward pass."""
        return [*self.take, *self.compute, *self.give]
