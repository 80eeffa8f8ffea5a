"""Memory planning by liveness: tensors that never live together share room in the arena."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from convgen.network.ir.loops import Loop
from convgen.network.ir.operations import Step
from convgen.network.ir.tensors import Tensor

#: Bytes in a cache line.
LINE = 64


@dataclass(frozen=True)
class Layout:
    """Offsets and the whole size, in bytes."""

    offsets: Mapping[Tensor, int]
    size: int


def lined(size: int) -> int:
    """`size`, rounded up to whole cache lines."""
    return -(-size // LINE) * LINE


def side_by_side(tensors: Sequence[Tensor]) -> Layout:
    """For tensors that all live together."""
    *starts, end = accumulate((lined(tensor.bytes) for tensor in tensors), initial=0)
    return Layout(dict(zip(tensors, starts, strict=True)), end)


def plan(
    steps: Sequence[Step],
    scratch: Mapping[Step, Tensor],
    lasting: Collection[Tensor] = (),
    elsewhere: Collection[Tensor] = (),
) -> Layout:
    """Place the largest first, each as low as it fits.

    `lasting` tensors outlive the steps, and those that lie `elsewhere` are left out.
    """
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}
    for time, step in enumerate(steps):
        for tensor in (*step.reads, *step.writes, *filter(None, [scratch.get(step)])):
            if not tensor.home and tensor not in elsewhere:
                first.setdefault(tensor, time)
                last[tensor] = len(steps) if tensor in lasting else time

    rooms = {tensor: tensor for tensor in first}
    for time, step in enumerate(steps):
        if isinstance(step, Loop):
            for result, operand in _overwritten(step, time, first, last):
                rooms[result] = rooms[operand]
    ends = {rooms[tensor]: last[tensor] for tensor in sorted(first, key=last.__getitem__)}

    order = sorted(ends, key=lambda room: (-room.bytes, first[room] - ends[room], first[room]))
    born, dies = (np.array([times[room] for room in order]) for times in (first, ends))
    low, high = np.zeros((2, len(order)), np.int64)
    for index, room in enumerate(order):
        (met,) = np.nonzero((born[:index] <= dies[index]) & (dies[:index] >= born[index]))
        met = met[np.argsort(low[met])]
        starts = np.concatenate([[0], np.maximum.accumulate(high[met])])
        fits = np.append(low[met] - starts[:-1] >= lined(room.bytes), True)
        low[index] = starts[fits.argmax()]
        high[index] = low[index] + lined(room.bytes)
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
        result, indexing = statement.results[0]
        if statement.kind == "store" and first.get(result) == time and indexing.size == result.size:
            for use in dying:
                if (
                    use.access == indexing
                    and use.tensor.bytes == result.bytes
                    and use.tensor.size == result.size
                ):
                    pairs.append((result, use.tensor))
                    dying.remove(use)
                    break
    return pairs
