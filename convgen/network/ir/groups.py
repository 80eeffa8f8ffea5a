"""Fusion groups: steps that one thread runs together, on one tile of their tensors at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convgen.network.ir.loops import Fused
from convgen.network.ir.tensors import Tensor


@dataclass(frozen=True)
class Join:
    """The tiles' partial results become `result`. Moments have two such, one after the other."""

    kind: str
    parts: Tensor
    result: Tensor


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """`steps` are those of one tile. Their `Home("tile", i)` is a part of `arrays[i]`.

    Each array comes with the elements from one tile's part to the next, or 0 if all share it.
    """

    tiles: int
    steps: tuple[Fused, ...]
    arrays: tuple[tuple[Tensor, int], ...]
    joins: tuple[Join, ...]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    originals: tuple[Fused, ...]


def flattened(steps: Sequence[Fused | FusionGroup]) -> Iterator[Fused]:
    """The steps, with each group's own in its place."""
    for step in steps:
        yield from step.steps if isinstance(step, FusionGroup) else (step,)
