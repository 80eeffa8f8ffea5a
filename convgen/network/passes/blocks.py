"""Cutting a loop into blocks of rows and columns. The cut is fixed, and so are the sums' bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from convgen.network.ir import access, loops
from convgen.network.ir.loops import Loop
from convgen.network.ir.operations import REDUCTIONS

LANES = 16

#: The most rows of a panel, and of those that a kernel has in flight together.
MAX_HEIGHT, MAX_TOGETHER = 16, 8

#: A shorter loop is not worth the code for that.
_LONG = 2**12

#: Elements this far apart are loaded as whole vectors, and then shuffled.
SHORT_STEPS = (2, 3, 4)

#: A loop is cut so that this many cores get equal shares.
_CORES = 16

#: The elements of a block. A tile's loops usually have one thread, and so want few partial sums.
_BLOCK, _BLOCK_OF_TILE = range(2**12, 2**14 + 1), 2**16

#: The elements of a panel. Two of each array's should fit the level-1 cache.
_PANEL, _HEIGHTS = 2048, range(4, MAX_HEIGHT + 1)

_COLUMNS = range(128, 4097)

#: A sum down the columns wants enough rows to make its partial sums few, and not so many that
#: rounding grows.
_SUMMED_ROWS = range(48, 4097)

#: One use's stride in each dimension of the loop.
_Strides = Sequence[int]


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

    A kernel takes panels of `height` rows, and several of those at once if it `interleaves`.
    `row_parts` is how many partial moments lie between one block of rows and the next.
    """

    sizes: tuple[int, ...]
    chunks: tuple[int, ...]
    row: int
    column: int
    height: int
    interleaves: bool
    batched: bool
    row_parts: int
    accesses: tuple[BlockAccess, ...]
    scratch: int


def is_transposed(row_step: int, column_step: int) -> bool:
    """Whether an array is best reached in squares, which are then transposed."""
    return row_step == 1 and column_step not in (0, 1, *SHORT_STEPS)


@lru_cache(maxsize=4096)
def blocks(loop: Loop) -> Blocks:
    """The cut of `loop`, with a `BlockAccess` for each of its uses."""
    sizes = loops.dimensions(loop.uses, 1) or []
    strides = [[step for _, step in access.refined(use.access.factors, sizes)] for use in loop.uses]
    # A dimension of one index stands in where there are no rows, or none that moments sum over.
    is_flat = any(s.kind == "moments" and not s.results[0].access.repeats for s in loop.statements)
    spare = max(2 - len(sizes), int(is_flat))
    sizes, strides = sizes + [1] * spare, [own + [0] * spare for own in strides]
    kinds = ["load"] * len(loop.loads) + [s.kind for s in loop.statements for _ in s.results]
    sums = [own for own, kind in zip(strides, kinds, strict=True) if kind in REDUCTIONS]
    moments = [own for own, kind in zip(strides, kinds, strict=True) if kind == "moments"]

    row, column = _axes(sizes, strides, sums, moments)
    transposes = any(is_transposed(own[row], own[column]) for own in strides)
    is_tile = any(tensor.home and tensor.home.space == "tile" for tensor, _ in loop.uses)
    elements = _BLOCK_OF_TILE if is_tile else _within(loop.size // (2 * _CORES), _BLOCK)
    least_rows = _SUMMED_ROWS[0] if any(not own[row] for own in sums) else MAX_HEIGHT // 2
    chunks = _chunks(sizes, row, column, elements, 4 * LANES if transposes else least_rows)
    is_tall = transposes or any(not own[column] for own in sums)
    height = MAX_HEIGHT if is_tall else _within(_PANEL // chunks[column], _HEIGHTS)
    is_costly = any(statement.term.is_costly for statement in loop.statements)
    interleaves = is_costly and loop.size >= _LONG
    together = MAX_TOGETHER if interleaves else 1
    height = max(height // together, 1) * together
    chunks[row] = _even(
        sizes[row], -(-sizes[row] // chunks[row]), LANES if transposes else together
    )
    counts = [-(-size // chunk) for size, chunk in zip(sizes, chunks, strict=True)]

    accesses, scratch, row_parts = [], 0, 1
    for (tensor, _), own, kind in zip(loop.uses, strides, kinds, strict=True):
        steps = [stride * chunk for stride, chunk in zip(own, chunks, strict=True)]
        summed = [kind in REDUCTIONS and not stride for stride in own]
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
        scratch += -(-parts * tensor.size // LANES) * LANES
    batched = any(tensor.batched for tensor, _ in loop.uses)
    shape = tuple(sizes), tuple(chunks), row, column, height, interleaves
    return Blocks(*shape, batched, row_parts, tuple(accesses), scratch)


def _axes(
    sizes: Sequence[int],
    strides: Sequence[_Strides],
    sums: Sequence[_Strides],
    moments: Sequence[_Strides],
) -> tuple[int, int]:
    """The dimensions that are the cheapest rows and columns. Moments go down the columns."""

    def cost(axes: tuple[int, int]) -> tuple[float, int, int]:
        """The instructions for each element, roughly, and then what spares partial sums."""
        row, column = axes
        height, vectors = min(sizes[row], MAX_HEIGHT), -(-sizes[column] // LANES)
        lanes = sizes[column] / vectors

        def reaching(own: _Strides) -> float:
            if own[column] in (0, 1, *SHORT_STEPS):
                return 2 * own[column] or 1
            return 8 * LANES / height if own[row] == 1 else 8 + 2 * lanes

        each = sum(reaching(own) / (1 if own[row] or own in sums else height) for own in strides)
        each += 4 + 8 * sum(not own[column] for own in sums) / vectors
        overhead = 16 / height if sizes[row] > 1 or len(sizes) > 2 else 0
        return round((each + overhead) / lanes, 3), -sum(not own[row] for own in sums), -sizes[row]

    inward = range(len(sizes))[::-1]
    pairs = [
        (row, column)
        for column in inward
        for row in inward
        if row != column and all(own[column] and not own[row] for own in moments)
    ]
    return min(pairs, key=cost)


def _chunks(
    sizes: Sequence[int], row: int, column: int, elements: int, least_rows: int
) -> list[int]:
    """Blocks of about so many elements. Whole rows are best, since they lie together."""
    chunks = [1] * len(sizes)
    others = prod(sizes) // (sizes[row] * sizes[column])
    wanted = -(-prod(sizes) // elements)
    if wanted > _CORES // 2:
        wanted = -(-wanted // _CORES) * _CORES
    wanted = -(-wanted // others)
    down = max(min(wanted, sizes[row] // least_rows), -(-sizes[row] // _SUMMED_ROWS[-1]))
    across = max(-(-sizes[column] // _COLUMNS[-1]) if sizes[row] > 1 else 1, 1)
    if 2 * down <= wanted and (down * others < _CORES or sizes[row] == 1):
        across = max(across, min(wanted // down, sizes[column] // _COLUMNS[0]))
    chunks[row], chunks[column] = _even(sizes[row], down, 1), _even(sizes[column], across, LANES)
    return chunks


def _within(number: int, limits: range) -> int:
    return min(max(number, limits[0]), limits[-1])


def _even(size: int, count: int, unit: int) -> int:
    """The least multiple of `unit` that cuts `size` into at most `count` chunks."""
    return -(-size // (count * unit)) * unit
