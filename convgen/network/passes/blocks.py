"""Cutting a loop into blocks of rows and columns. The cut is fixed, and so are the sums' bits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from convgen.network.ir import access, loops
from convgen.network.ir.loops import Loop

_LANES = 16
_BLOCK = 2**14
_MAX_COLUMNS = 2048

#: A sum down the columns wants enough rows to make its partial sums few, and not so many that
#: rounding grows.
_SUMMED_ROWS = range(64, 1025)


@dataclass(frozen=True)
class BlockAccess:
    """How one operand or result moves: from block to block on each dimension, and within a block.

    A sum over several blocks has `parts` partial results, from element `parts_at` of the scratch.
    """

    steps: tuple[int, ...]
    row_step: int
    column_step: int
    size: int = 0
    parts: int = 1
    parts_at: int = 0


@dataclass(frozen=True)
class Blocks:
    """Two dimensions are a block's rows and columns. Of each other dimension a block has one index.

    `row_parts` is how many partial moments lie between one block of rows and the next.
    """

    sizes: tuple[int, ...]
    chunks: tuple[int, ...]
    row: int
    column: int
    batched: bool
    row_parts: int
    accesses: tuple[BlockAccess, ...]
    scratch: int


@lru_cache(maxsize=4096)
def blocks(loop: Loop) -> Blocks:
    """The cut of `loop`, with a block_access for each of its uses."""
    sizes = loops.dimensions(loop.uses, 1) or []
    strides = [[step for _, step in access.refined(use.access.factors, sizes)] for use in loop.uses]
    # A dimension of one index stands in where there are no rows, or none that moments sum over.
    is_flat = any(s.kind == "moments" and not s.results[0].access.repeats for s in loop.statements)
    spare = max(2 - len(sizes), int(is_flat))
    sizes, strides = sizes + [1] * spare, [own + [0] * spare for own in strides]
    kinds = ["load"] * len(loop.loads) + [s.kind for s in loop.statements for _ in s.results]
    sums = [own for own, kind in zip(strides, kinds, strict=True) if kind in _REDUCTIONS]
    moments = [own for own, kind in zip(strides, kinds, strict=True) if kind == "moments"]

    def column_cost(dimension: int) -> float:
        lanes = min(sizes[dimension], _LANES)
        return (4 + sum(1 if own[dimension] in (0, 1) else 1 + lanes for own in strides)) / lanes

    def row_merit(dimension: int) -> tuple[int, int, int]:
        return min(sizes[dimension], 4), sum(not own[dimension] for own in sums), sizes[dimension]

    inward = range(len(sizes))[::-1]
    column = min((d for d in inward if all(own[d] for own in moments)), key=column_cost)
    others = [d for d in inward if d != column and not any(own[d] for own in moments)]
    row = max(others, key=row_merit)
    chunks = [1] * len(sizes)
    chunks[column] = _even(
        sizes[column], _MAX_COLUMNS if sums or sizes[row] > 1 else _BLOCK, _LANES
    )
    rows = _BLOCK // chunks[column]
    if any(not own[row] for own in sums):
        rows = min(max(rows, _SUMMED_ROWS[0]), _SUMMED_ROWS[-1])
    chunks[row] = _even(sizes[row], rows, 4)
    counts = [-(-size // chunk) for size, chunk in zip(sizes, chunks, strict=True)]

    accesses, scratch, row_parts = [], 0, 1
    for (tensor, _), own, kind in zip(loop.uses, strides, kinds, strict=True):
        steps = [stride * chunk for stride, chunk in zip(own, chunks, strict=True)]
        summed = [kind in _REDUCTIONS and not stride for stride in own]
        parts = prod(count for count, is_summed in zip(counts, summed, strict=True) if is_summed)
        if parts == 1:
            accesses.append(BlockAccess(tuple(steps), own[row], own[column]))
            continue
        places = [place for _, place in access.packed(counts, summed)]
        row_parts = places[row] if kind == "moments" else row_parts
        steps = [step + place * tensor.size for step, place in zip(steps, places, strict=True)]
        accesses.append(
            BlockAccess(tuple(steps), own[row], own[column], tensor.size, parts, scratch)
        )
        scratch += -(-parts * tensor.size // _LANES) * _LANES
    batched = any(tensor.batched for tensor, _ in loop.uses)
    shape = tuple(sizes), tuple(chunks), row, column
    return Blocks(*shape, batched, row_parts, tuple(accesses), scratch)


_REDUCTIONS = ("sum", "max", "moments")


def _even(size: int, most: int, unit: int) -> int:
    """A multiple of `unit` near `most` that cuts `size` into nearly equal chunks."""
    count = -(-size // max(most, unit))
    return -(-size // (count * unit)) * unit
