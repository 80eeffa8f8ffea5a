"""Writing a fusion group: the steps of one tile, and the arrays that it has parts of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from convgen.network.ir.access import Access
from convgen.network.ir.groups import FusionGroup, Join, TiledArray
from convgen.network.ir.loops import Fused, Loop, Statement
from convgen.network.ir.operations import REDUCTIONS, Convolution, MatMul, Window
from convgen.network.ir.tensors import Home, Tensor, Use
from convgen.network.passes import tiles
from convgen.network.passes.halos import Halo, halo_of
from convgen.network.passes.tiles import Tiling, outermost, touched, uncut

#: The rows of a halo that a slab has, before and after its own.
_Margins = tuple[int, int]


def grouped(members: Sequence[Fused], batch: int, users: Counter[Tensor]) -> FusionGroup | None:
    """The members as a group. `users` counts the steps, in it or not, that touch each tensor."""
    inside = Counter(tensor for member in members for tensor in touched(member))
    local = {t for member in members for t in member.writes if inside[t] == users[t] and not t.home}
    if halo := halo_of(members, local):
        samples = next(it.form.batch for it in members if isinstance(it, Convolution))
        if tiling := tiles.in_slabs(members, samples, halo, batch):
            return _Writer(members, tiling, batch, local, halo).group()
    tiling = tiles.chosen(members, batch)
    return _Writer(members, tiling, batch, local, None).group() if tiling else None


class _Writer:
    def __init__(
        self,
        members: Sequence[Fused],
        tiling: Tiling,
        batch: int,
        local: Collection[Tensor],
        halo: Halo | None,
    ) -> None:
        self._members, self._tiling, self._batch = members, tiling, batch
        self._tiles, self._local, self._halo = tiling.tiles, local, halo
        self._arrays: list[TiledArray] = []
        self._joins: dict[Tensor, Join] = {}
        self._outer: dict[tuple[TiledArray, int], Tensor] = {}
        self._own: dict[Tensor, Tensor] = {}

    def group(self) -> FusionGroup:
        halo, steps = self._halo, []
        for margins in (
            [(0, halo.after), (halo.before, halo.after), (halo.before, 0)] if halo else [(0, 0)]
        ):
            self._own = {}
            steps += [self._step(member, margins) for member in self._members]
        joins = tuple(self._joins.values())
        outer = dict.fromkeys([*(it.tensor for it in self._arrays), *(it.result for it in joins)])
        written = {t for member in self._members for t in member.writes} | {j.parts for j in joins}
        reads, writes = (tuple(t for t in outer if (t in written) == w) for w in (False, True))
        return FusionGroup(
            *self._tiling,
            tuple(steps),
            tuple(self._arrays),
            joins,
            reads,
            writes,
            tuple(self._members),
        )

    def _widened(self, size: int, margins: _Margins) -> tuple[int, int]:
        """A slab's `size` with its halo, and how much of that lies before it."""
        row = size * self._tiling.slabs // self._halo.rows if self._halo else 0
        return size + row * sum(margins), row * margins[0]

    def _part(
        self, tensor: Tensor, parts: int, margins: _Margins = (0, 0), *, by_run: bool = False
    ) -> Tensor:
        """One of so many equal parts. If only the group sees it, it lies in a thread's slot."""
        step = tensor.size // parts
        size, early = self._widened(step, margins)
        part = Tensor(size, tensor.batched and 1 < parts < self._batch, dtype=tensor.dtype)
        if parts == self._tiles and not by_run and tensor in self._local:
            return self._own.setdefault(tensor, part)
        every = 1 if by_run else self._tiles // parts
        array = TiledArray(tensor, step * (parts > 1), by_run, every, early)
        if array not in self._arrays:
            self._arrays.append(array)
        is_summed = by_run and self._tiles > self._tiling.runs
        part.home = Home("run" if is_summed else "tile", self._arrays.index(array))
        return self._outer.setdefault((array, size), part)

    def _partial(
        self, kind: str, result: Tensor, shares: int = 1, *, by_run: bool = False
    ) -> Tensor:
        count = self._tiling.runs if by_run else self._tiles
        new = Join(kind, Tensor(count * result.size // shares), result, shares)
        return self._part(self._joins.setdefault(result, new).parts, count, by_run=by_run)

    def _use(self, use: Use, margins: _Margins, kind: str = "") -> Use:
        (size, stride), rest = outermost(use.access), use.access.factors[1:]
        parts, is_cut = self._tiles if stride else 1, stride != 0
        if size % self._tiles:
            # The tiles cut the next dimension too, along which the tensor stays in place.
            parts, is_cut = size, False
            (size, stride), rest = (size * rest[0][0], 0), rest[1:]
        first = self._widened(size // self._tiles, margins)[0], stride
        indexing = Access.of([first, *rest], use.access.offset)
        if kind in REDUCTIONS and not is_cut:
            return Use(self._partial(kind, use.tensor, parts), indexing)
        return Use(self._part(use.tensor, parts, margins if is_cut else (0, 0)), indexing)

    def _step(self, step: Fused, margins: _Margins) -> Fused:
        if isinstance(step, Loop):
            own = margins if self._halo and step in self._halo.makers else (0, 0)
            return Loop(tuple(self._statement(statement, own) for statement in step.statements))
        if isinstance(step, Convolution):
            form = replace(step.form, batch=step.form.batch // self._tiles)
            if self._halo:
                form = self._halo.form(step.form, self._tiling.slabs, *margins)
            return Convolution(self._arrays_of(step, margins), form)
        if isinstance(step, MatMul):
            stack = max(step.stack // self._tiles, 1)
            rows = step.stack * step.rows // (self._tiles * stack)
            return replace(step, arrays=self._arrays_of(step, margins), stack=stack, rows=rows)
        assert isinstance(step, Window)
        reads, writes = (
            tuple(self._part(tensor, self._tiles) for tensor in side)
            for side in (step.reads, step.writes)
        )
        return replace(step, outer=step.outer // self._tiles, reads=reads, writes=writes)

    def _statement(self, statement: Statement, margins: _Margins) -> Statement:
        term = statement.term.replaced(lambda use: self._use(use, margins))
        results = tuple(self._use(use, margins, statement.kind) for use in statement.results)
        return Statement(statement.kind, term, results)

    def _arrays_of(self, product: Convolution | MatMul, margins: _Margins) -> dict[str, Tensor]:
        arrays = {}
        for role, tensor in product.arrays.items():
            if tensor not in uncut(product) or role in ("x", "g"):
                own = margins if self._halo and role == self._halo.role else (0, 0)
                arrays[role] = self._part(tensor, self._tiles, own)
            elif isinstance(product, MatMul) and product.stack > 1:
                arrays[role] = self._part(tensor, product.stack, by_run=True)
            elif role == product.result:
                arrays[role] = self._partial("sum", tensor, by_run=True)
            else:
                arrays[role] = self._part(tensor, 1)
        return arrays
