"""Giving each tensor its place in the arena, where those that never live together share room."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convgen.network.ir.loops import Loop
from convgen.network.ir.operations import Step, Tensor

BYTES = 4

#: Elements in a cache line.
LINE = 16


@dataclass(frozen=True)
class Layout:
    """Offsets and the whole size, in elements."""

    offsets: Mapping[Tensor, int]
    size: int


def lined(size: int) -> int:
    """`size`, rounded up to whole cache lines."""
    return -(-size // LINE) * LINE


def lay_out(
    steps: Sequence[Step], scratch: Mapping[Step, Tensor], lasting: Collection[Tensor]
) -> Layout:
    """Place the largest first, each as low as it fits. `lasting` tensors outlive the steps."""
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}
    for time, step in enumerate(steps):
        for tensor in (*step.reads, *step.writes, *filter(None, [scratch.get(step)])):
            if not tensor.home:
                first.setdefault(tensor, time)
                last[tensor] = len(steps) if tensor in lasting else time

    rooms = {tensor: tensor for tensor in first}
    for time, step in enumerate(steps):
        if isinstance(step, Loop):
            for result, operand in _overwritten(step, time, first, last):
                rooms[result] = rooms[operand]
    ends = {rooms[tensor]: last[tensor] for tensor in sorted(first, key=last.__getitem__)}

    order = sorted(ends, key=lambda room: (-room.size, first[room] - ends[room], first[room]))
    born, dies = (np.array([times[room] for room in order]) for times in (first, ends))
    low, high = np.zeros((2, len(order)), np.int64)
    for index, room in enumerate(order):
        (met,) = np.nonzero((born[:index] <= dies[index]) & (dies[:index] >= born[index]))
        met = met[np.argsort(low[met])]
        starts = np.concatenate([[0], np.maximum.accumulate(high[met])])
        fits = np.append(low[met] - starts[:-1] >= lined(room.size), True)
        low[index] = starts[fits.argmax()]
        high[index] = low[index] + lined(room.size)
    places = dict(zip(order, low.tolist(), strict=True))
    return Layout({tensor: places[rooms[tensor]] for tensor in first}, int(high.max(initial=0)))


def _overwritten(
    loop: Loop, time: int, first: Mapping[Tensor, int], last: Mapping[Tensor, int]
) -> list[tuple[Tensor, Tensor]]:
    """Pairs of a result and an operand that ends here, whose element it can take at each index."""
    dying = [
        use
        for use in loop.loads
        if last.get(use.tensor) == time and loop.reads.count(use.tensor) == 1
    ]
    pairs = []
    for statement in loop.statements:
        result, reach = statement.results[0]
        if statement.kind == "store" and first.get(result) == time and reach.size == result.size:
            for use in dying:
                if use.access == reach and use.tensor.size == result.size:
                    pairs.append((result, use.tensor))
                    dying.remove(use)
                    break
    return pairs
