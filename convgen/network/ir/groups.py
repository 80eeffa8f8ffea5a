"""Fusion groups: steps that one thread runs together, on one tile of their tensors at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convgen.network.ir.loops import Fused
from convgen.network.ir.tensors import Tensor


@dataclass(frozen=True)
class Join:
    """Partial results become `result`. Moments have two joins, one after the other.

    With several `shares`, each equal share of the result comes from its own share of the tiles.
    """

    kind: str
    parts: Tensor
    result: Tensor
    shares: int = 1


class TiledArray(NamedTuple):
    """A tensor outside a group. Each tile, or each run, sees a part that lies `step` elements on.

    A step of 0 shares the whole. What a run sees of a weight gradient, its tiles add to in turn.
    The part moves on after `every` tiles, and starts `halo` elements early.
    """

    tensor: Tensor
    step: int
    by_run: bool = False
    every: int = 1
    halo: int = 0


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """`steps` are those of one tile. Their `Home("tile", i)` is a part of `arrays[i]`.

    A thread takes one run of consecutive tiles at a time. If `is_stacked`, a run is one matrix of a
    stack, so that a smaller batch has fewer runs and not shorter ones.

    Where a sample is cut into several `slabs` of rows, `steps` has three lists of one length: for
    its first slab, for those in the middle, and for its last.
    """

    tiles: int
    runs: int
    is_stacked: bool
    slabs: int
    steps: tuple[Fused, ...]
    arrays: tuple[TiledArray, ...]
    joins: tuple[Join, ...]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    originals: tuple[Fused, ...]


def flattened(steps: Sequence[Fused | FusionGroup]) -> Iterator[Fused]:
    """The steps, with each group's own in its place."""
    for step in steps:
        yield from step.steps if isinstance(step, FusionGroup) else (step,)
