"""How the steps of a fusion group are cut into tiles, and the steps of one tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import gcd, log2
from typing import NamedTuple

from convgen.network.ir.access import Access
from convgen.network.ir.groups import FusionGroup, Join, TiledArray
from convgen.network.ir.loops import Fused, Loop, Statement
from convgen.network.ir.operations import Contraction, Convolution, MatMul, Pack, Step, Window
from convgen.network.ir.tensors import Home, Tensor, Use

#: The elements of a tile's largest tensor that are aimed for. A few such fit one core's cache.
_TILE = 2**15

#: What a tile has at least: positions for a convolution, which packs its weight for each, and rows
#: for a matrix product, whose weight passes through the cache for each.
_LEAST_POSITIONS, _LEAST_ROWS = 384, 48

#: Each run has its own weight gradient. It takes this many elements of x and g to pay for each of
#: that one's.
_LEAST_PER_WEIGHT = 3

_LEAST_RUNS, _MOST_RUNS = 4, 64

#: There are no more runs than the first, if their weight gradients would pass so many elements.
_FEW_RUNS, _MOST_PARTIAL = 16, 2**18

_REDUCTIONS = ("sum", "max", "moments")


class Tiling(NamedTuple):
    """As in `FusionGroup`."""

    tiles: int
    runs: int
    is_stacked: bool


def touched(step: Step) -> set[Tensor]:
    """What it reads or writes."""
    return {*step.reads, *step.writes}


def uncut(step: Fused) -> set[Tensor]:
    """What several tiles need the same part of, or have partial results of."""
    if isinstance(step, Loop):
        return {tensor for tensor, indexing in step.uses if not _outermost(indexing)[1]}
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
    finest = gcd(*map(_finest, members))
    products = [member for member in members if isinstance(member, Contraction)]
    most = min([finest, *map(_most_tiles, products)])
    most_runs = min([_MOST_RUNS, *map(_most_runs, products)])
    stacks = {it.stack for it in products if isinstance(it, MatMul) and it.stack > 1 and uncut(it)}
    is_batched = {any(tensor.batched for tensor in touched(member)) for member in members}
    if most_runs < _LEAST_RUNS or len(stacks) > 1 or len(is_batched) > 1:
        return None
    (stack,) = stacks or [1]
    wanted = max(map(largest, members)) / _TILE
    counts = [
        count
        for count in range(_LEAST_RUNS, min(most, int(4 * wanted) + batch + _LEAST_RUNS) + 1)
        if finest % count == count % stack == 0 and (count % batch == 0 or batch % count == 0)
    ]
    if not counts:
        return None
    # A count that 16 threads share evenly is worth missing the best size by a factor of 2.
    tiles = min(
        counts, key=lambda n: abs(log2(n / wanted)) + 4 * log2(-(-n // 16) * 16 / n) / (1 + 64 / n)
    )
    if stack > 1:
        return Tiling(tiles, stack, is_stacked=True)
    return Tiling(tiles, min(tiles, 2 ** int(log2(most_runs))), is_stacked=False)


def group(members: Sequence[Fused], batch: int, users: Counter[Tensor]) -> FusionGroup:
    """The members as a group. `users` counts the steps, in it or not, that touch each tensor."""
    tiling = chosen(members, batch)
    assert tiling is not None
    return _Cutter(members, tiling, batch, users).group()


def _outermost(indexing: Access) -> tuple[int, int]:
    return indexing.factors[0] if indexing.factors else (1, 0)


def _is_cut_between_matrices(step: Contraction) -> bool:
    """Whether it has a stack of matrices that are small enough for a tile to hold them whole."""
    if not isinstance(step, MatMul) or step.stack == 1:
        return False
    return step.rows * max(step.depth, step.columns) <= 2 * _TILE or step.rows < 2 * _LEAST_ROWS


def _finest(step: Fused) -> int:
    """The most tiles that a step can be cut into. Any divisor of that will do as well."""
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
        size, stride = _outermost(indexing)
        span = sum((count - 1) * abs(by) for count, by in indexing.factors[1:])
        is_cut = size * stride == tensor.size and indexing.offset + span < stride
        counts.append(size if not stride or (is_cut and tensor not in whole) else 1)
    return gcd(*counts)


def _most_tiles(product: Contraction) -> int:
    x, w, g = (product.arrays[role].size for role in "xwg")
    if isinstance(product, MatMul):
        return max(product.stack, product.stack * product.rows // _LEAST_ROWS)
    positions = product.multiplications // w
    return min(positions // _LEAST_POSITIONS, (x + g) // (_LEAST_PER_WEIGHT * w))


def _most_runs(product: Contraction) -> int:
    x, w, g = (product.arrays[role].size for role in "xwg")
    has_parts = product.result == "w" and not (isinstance(product, MatMul) and product.stack > 1)
    affordable = min((x + g) // (_LEAST_PER_WEIGHT * w), max(_FEW_RUNS, _MOST_PARTIAL // w))
    return affordable if has_parts else _MOST_RUNS


class _Cutter:
    """Writes the steps of one tile."""

    def __init__(
        self, members: Sequence[Fused], tiling: Tiling, batch: int, users: Counter[Tensor]
    ) -> None:
        self._members, self._tiling, self._batch = members, tiling, batch
        self._tiles = tiling.tiles
        inside = Counter(tensor for member in members for tensor in touched(member))
        self._written = {tensor for member in members for tensor in member.writes}
        self._local = {t for t in self._written if inside[t] == users[t] and not t.home}
        self._arrays: list[TiledArray] = []
        self._joins: list[Join] = []
        self._known: dict[tuple[Tensor, int, bool], Tensor] = {}

    def group(self) -> FusionGroup:
        steps = tuple(map(self._step, self._members))
        outer = [array.tensor for array in self._arrays] + [join.result for join in self._joins]
        written = self._written | {join.parts for join in self._joins}
        reads, writes = (tuple(t for t in outer if (t in written) == w) for w in (False, True))
        arrays, joins = tuple(self._arrays), tuple(self._joins)
        return FusionGroup(*self._tiling, steps, arrays, joins, reads, writes, tuple(self._members))

    def _part(self, tensor: Tensor, parts: int, *, by_run: bool = False) -> Tensor:
        """One of so many equal parts. If only the group sees it, it lies in a thread's slot."""
        if (key := (tensor, parts, by_run)) not in self._known:
            batched = tensor.batched and 1 < parts < self._batch
            own = self._known[key] = Tensor(tensor.size // parts, batched, dtype=tensor.dtype)
            if parts == 1 or by_run or tensor not in self._local:
                is_shared = by_run and self._tiles > self._tiling.runs
                own.home = Home("run" if is_shared else "tile", len(self._arrays))
                self._arrays.append(TiledArray(tensor, own.size * (parts > 1), by_run))
        return self._known[key]

    def _partial(self, kind: str, result: Tensor, *, by_run: bool = False) -> Tensor:
        count = self._tiling.runs if by_run else self._tiles
        self._joins.append(Join(kind, Tensor(count * result.size), result))
        return self._part(self._joins[-1].parts, count, by_run=by_run)

    def _use(self, use: Use, kind: str = "") -> Use:
        (size, stride), rest = _outermost(use.access), use.access.factors[1:]
        indexing = Access.of([(size // self._tiles, stride), *rest], use.access.offset)
        if kind in _REDUCTIONS and not stride:
            return Use(self._partial(kind, use.tensor), indexing)
        return Use(self._part(use.tensor, self._tiles if stride else 1), indexing)

    def _step(self, step: Fused) -> Fused:
        if isinstance(step, Loop):
            return Loop(tuple(map(self._statement, step.statements)))
        if isinstance(step, Convolution):
            form = replace(step.form, batch=step.form.batch // self._tiles)
            return Convolution(self._arrays_of(step), form)
        if isinstance(step, MatMul):
            stack = max(step.stack // self._tiles, 1)
            rows = step.stack * step.rows // (self._tiles * stack)
            return replace(step, arrays=self._arrays_of(step), stack=stack, rows=rows)
        assert isinstance(step, Window)
        reads, writes = (
            tuple(self._part(tensor, self._tiles) for tensor in side)
            for side in (step.reads, step.writes)
        )
        return replace(step, outer=step.outer // self._tiles, reads=reads, writes=writes)

    def _statement(self, statement: Statement) -> Statement:
        term = statement.term.replaced(self._use)
        results = tuple(self._use(use, statement.kind) for use in statement.results)
        return Statement(statement.kind, term, results)

    def _arrays_of(self, product: Convolution | MatMul) -> dict[str, Tensor]:
        arrays = {}
        for role, tensor in product.arrays.items():
            if tensor not in uncut(product) or role in ("x", "g"):
                arrays[role] = self._part(tensor, self._tiles)
            elif isinstance(product, MatMul) and product.stack > 1:
                arrays[role] = self._part(tensor, product.stack, by_run=True)
            elif role == product.result:
                arrays[role] = self._partial("sum", tensor, by_run=True)
            else:
                arrays[role] = self._part(tensor, 1)
        return arrays
