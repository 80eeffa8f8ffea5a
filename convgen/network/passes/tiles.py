"""How the steps of a fusion group are cut into tiles."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, log2
from typing import NamedTuple

from convgen.network.ir.access import Access
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import (
    REDUCTIONS,
    Contraction,
    Convolution,
    MatMul,
    Pack,
    Step,
    Window,
)
from convgen.network.ir.tensors import Tensor
from convgen.network.passes.halos import Halo

#: The elements of a tile's largest tensor that are aimed for. A few such fit one core's cache.
_TILE = 2**15

#: What a tile has at least, since the weight passes through the cache for each: positions for a
#: convolution, and rows for a matrix product.
_LEAST_POSITIONS, _LEAST_ROWS = 384, 48

#: Each run has its own weight gradient. It takes this many elements of x and g to pay for each of
#: that one's.
_LEAST_PER_WEIGHT = 3

#: It takes this many for each weight of a convolution, which each thread packs or transforms.
_LEAST_PER_PACKED = 8

#: A slab has this many rows of its own for each row of its halo.
_LEAST_PER_HALO = 2

#: A run is one thread's, and the bits must not depend on the thread count. So steps that would have
#: few runs stay apart, where any number of threads can share each.
_LEAST_RUNS, _MOST_RUNS = 16, 64

#: A depthwise layer waits for memory, so it gains more from a group than from more threads.
_LEAST_DEPTHWISE_RUNS = 8

#: There are no more runs than the first, if their weight gradients would pass so many elements.
_FEW_RUNS, _MOST_PARTIAL = 16, 2**18


class Tiling(NamedTuple):
    """As in `FusionGroup`."""

    tiles: int
    runs: int
    is_stacked: bool
    slabs: int = 1


def touched(step: Step) -> set[Tensor]:
    """What it reads or writes."""
    return {*step.reads, *step.writes}


def uncut(step: Fused) -> set[Tensor]:
    """What several tiles need the same part of, or have partial results of."""
    if isinstance(step, Loop):
        return {tensor for tensor, indexing in step.uses if not outermost(indexing)[1]}
    if isinstance(step, Contraction) and not _is_cut_between_matrices(step):
        return {tensor for role, tensor in step.arrays.items() if role not in ("x", "g")}
    return touched(step) if isinstance(step, Pack) else set()


def largest(step: Fused) -> int:
    """The most elements that it moves through in one tensor, weights aside."""
    if isinstance(step, Loop):
        return step.size
    return max(tensor.size for tensor in touched(step) - uncut(step) or touched(step))


def chosen(members: Sequence[Fused], batch: int) -> Tiling | None:
    """The best tiling that suits all these steps, if any does."""
    products = [member for member in members if isinstance(member, Contraction)]
    finest = gcd(*map(_finest, members))
    most = min([finest, *map(_most_tiles, products)])
    most_runs = min([_MOST_RUNS, *map(_most_runs, products)])
    stacks = {it.stack for it in products if isinstance(it, MatMul) and it.stack > 1 and uncut(it)}
    is_batched = {any(tensor.batched for tensor in touched(member)) for member in members}
    is_depthwise = any(isinstance(it, Convolution) and it.form.groups > 1 for it in products)
    least = min(_LEAST_RUNS, _LEAST_DEPTHWISE_RUNS) if is_depthwise else _LEAST_RUNS
    if most_runs < least or len(stacks) > 1 or len(is_batched) > 1:
        return None
    (stack,) = stacks or [1]
    wanted = max(map(largest, members)) / _TILE
    counts = [
        count
        for count in range(least, min(most, int(4 * wanted) + batch + 2 * least) + 1)
        if finest % count == count % stack == 0 and _can_cut(members, count, batch)
    ]
    if not counts:
        return None
    tiles = min(counts, key=lambda count: _misfit(count, wanted))
    return Tiling(tiles, stack if stack > 1 else _runs(tiles, most_runs), is_stacked=stack > 1)


def in_slabs(members: Sequence[Fused], samples: int, halo: Halo, batch: int) -> Tiling | None:
    """The best tiling that cuts each of a layer's samples into slabs, if samples are too large."""
    wanted = max(map(largest, members)) / (2 * _TILE)  # larger tiles have less halo
    (rows,) = {it.form.axes[0].g_size for it in members if isinstance(it, Convolution)}
    least_rows = max(_LEAST_PER_HALO * (halo.before + halo.after), 1)
    counts = [
        samples * slabs
        for slabs in range(2, min(halo.rows // least_rows, 2 * int(wanted / samples)) + 1)
        if rows % slabs == 0 and _can_cut(members, samples * slabs, batch, halo)
    ]
    most_runs = min(_most_runs(it) for it in members if isinstance(it, Contraction))
    if not counts or most_runs < _LEAST_RUNS or wanted < 2 * samples:
        return None
    tiles = min(counts, key=lambda count: _misfit(count, wanted))
    return Tiling(tiles, _runs(tiles, most_runs), is_stacked=False, slabs=tiles // samples)


def tile_size(members: Sequence[Fused], batch: int) -> float:
    """The largest tensor of a tile that these steps would have, in multiples of the best size."""
    tiling = chosen(members, batch) if members else None
    return max(map(largest, members)) / (tiling.tiles * _TILE) if tiling else 0


def _misfit(tiles: int, wanted: float) -> float:
    """By how many doublings the tiles miss their size, plus a price for idling among 16 threads."""
    return abs(log2(tiles / wanted)) + 4 * log2(-(-tiles // 16) * 16 / tiles) / (1 + 64 / tiles)


def _runs(tiles: int, most: int) -> int:
    return min(tiles, 1 << (min(most, _MOST_RUNS).bit_length() - 1))


def outermost(indexing: Access) -> tuple[int, int]:
    """The size and the stride of the dimension that tiles cut."""
    return indexing.factors[0] if indexing.factors else (1, 0)


def _is_cut_between_matrices(step: Contraction) -> bool:
    """Whether it has a stack of matrices that are small enough for a tile to hold them whole."""
    if not isinstance(step, MatMul) or step.stack == 1:
        return False
    return step.rows * max(step.depth, step.columns) <= 2 * _TILE or step.rows < 2 * _LEAST_ROWS


def _repeats(indexing: Access) -> int:
    """The second dimension's size, if the tensor stays in place along it. Tiles can cut that."""
    size, stride = indexing.factors[1] if len(indexing.factors) > 1 else (1, 1)
    return 1 if stride else size


def _can_cut(members: Sequence[Fused], tiles: int, batch: int, halo: Halo | None = None) -> bool:
    cut = (member for member in members if not (halo and isinstance(member, Convolution)))
    if (tiles % batch and batch % tiles) or any(_finest(member) % tiles for member in cut):
        return False
    for loop in (member for member in members if isinstance(member, Loop)):
        for tensor, indexing in loop.uses:
            size = outermost(indexing)[0]
            if size % tiles and not (tiles % size == 0 and _can_be_shared(tensor, loop, members)):
                return False
            if halo and loop in halo.makers:
                samples = next(it.form.batch for it in members if isinstance(it, Convolution))
                is_gate = size == samples and _repeats(indexing) % halo.rows == 0
                if size % (samples * halo.rows) and not is_gate:
                    return False
    return True


def _can_be_shared(tensor: Tensor, loop: Loop, members: Sequence[Fused]) -> bool:
    """Whether several tiles may have one part of it, as they do a sample's gate or its sum."""
    if tensor not in loop.writes:
        return not any(tensor in member.writes for member in members)
    is_reduced = all(s.kind in REDUCTIONS for s in loop.statements if tensor in s.writes)
    return is_reduced and sum(tensor in touched(member) for member in members) == 1


def _finest(step: Fused) -> int:
    """The most tiles that a step can be cut into."""
    if isinstance(step, Window):
        return step.outer
    if isinstance(step, Convolution):
        return step.form.batch
    if isinstance(step, MatMul):
        if step.stack == 1 and step.result != "w" and not step.is_packed:
            return 1  # each tile would pack the whole weight
        return step.stack * (1 if _is_cut_between_matrices(step) else step.rows)
    if not isinstance(step, Loop):
        return 1
    whole, counts = uncut(step), []
    for tensor, indexing in step.uses:
        size, stride = outermost(indexing)
        span = sum((count - 1) * abs(by) for count, by in indexing.factors[1:])
        is_cut = size * stride == tensor.size and indexing.offset + span < stride
        finest = size * _repeats(indexing)
        counts.append(finest if not stride or (is_cut and tensor not in whole) else 1)
    return gcd(*counts)


def _most_tiles(product: Contraction) -> int:
    x, w, g = (product.arrays[role].size for role in "xwg")
    if isinstance(product, MatMul):
        return max(product.stack, product.stack * product.rows // _LEAST_ROWS)
    positions = product.multiplications // w
    return min(positions // _LEAST_POSITIONS, (x + g) // (_LEAST_PER_PACKED * w))


def _most_runs(product: Contraction) -> int:
    x, w, g = (product.arrays[role].size for role in "xwg")
    affordable = min((x + g) // (_LEAST_PER_WEIGHT * w), max(_FEW_RUNS, _MOST_PARTIAL // w))
    if not product.writes[0].home:  # such as attention's keys, whose scores must not be stored
        affordable = max(affordable, min((x + g) // w, _LEAST_RUNS))
    return affordable if product.sums_samples else _MOST_RUNS
