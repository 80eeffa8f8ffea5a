"""Fusion groups: steps that one thread runs together, on one tile of their tensors at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convgen.network.ir.loops import Fused
from convgen.network.ir.tensors import Tensor


@dataclass(frozen=True)
class Join:
    """Partial results become `result`. Moments have two joins, one after the other."""

    kind: str
    parts: Tensor
    result: Tensor


class TiledArray(NamedTuple):
    """A tensor outside a group. Each tile, or each run, sees a part that lies `step` elements on.

    A step of 0 shares the whole. What a run sees of a weight gradient, its tiles add to in turn.
    """

    tensor: Tensor
    step: int
    by_run: bool = False


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """`steps` are those of one tile. Their `Home("tile", i)` is a part of `arrays[i]`.

    A thread takes one run of consecutive tiles at a time. If `is_stacked`, a run is one matrix of a
    stack, so that a smaller batch has fewer runs and not shorter ones.
    """

    tiles: int
    runs: int
    is_stacked: bool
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
