"""Fusing convolutions with the loops round them, by running them all on one tile at a time.

A group's steps treat equal parts of their tensors independently: some samples, or for layers of one
tap some positions. One thread takes a tile through all of them. So a normalisation and its
activation are applied on the way into a convolution, and bias, statistics and residual sums on the
way out, while the tile is in that thread's cache. What only the group reads never leaves it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import gcd, prod

from convgen.compiler.plan.passes import Axis, Form
from convgen.network.ir.access import Access
from convgen.network.ir.groups import FusionGroup, Join
from convgen.network.ir.loops import Fused, Loop, Statement
from convgen.network.ir.operations import Convolution, Step, Window
from convgen.network.ir.tensors import Home, Tensor, Use

#: Smaller tensors stay in the cache from one step to the next anyway.
_LARGE = 2**19

#: The elements of a tile's largest tensor that are aimed for. A few such fit one core's cache.
_TILE = 2**15

#: Each tile packs the weight anew and has its own weight gradient, which takes this many
#: positions to pay for, and this many elements of x and g for each of the weight's.
_LEAST_POSITIONS, _LEAST_PER_WEIGHT = 384, 3

_LEAST_TILES = 4
_MOST_STEPS = 24

_REDUCTIONS = ("sum", "max", "moments")


def tiled(
    steps: Sequence[Fused], kept: Collection[Tensor], batch: int
) -> list[Fused | FusionGroup]:
    """The same steps, in groups where that pays. `batch` is 1 unless a smaller one has to work."""
    users = Counter(tensor for step in steps for tensor in {*step.reads, *step.writes})
    users.update(kept)
    result: list[Fused | FusionGroup] = []
    draft = _Draft(batch)
    for step in steps:
        if not draft.takes(step):
            successor = _Draft(batch, members=draft.feeding(step))
            result += draft.finished(users)
            draft = successor
            if not draft.takes(step):
                result += [*draft.finished(users), step]
                draft = _Draft(batch)
    return result + draft.finished(users)


@dataclass
class _Draft:
    """A group that is growing. Small steps in its way go before it, or wait until after it."""

    batch: int
    members: list[Fused] = field(default_factory=list)
    before: list[Fused] = field(default_factory=list)
    after: list[Fused] = field(default_factory=list)

    def takes(self, step: Fused) -> bool:
        waits = any(_shared(step, other) for other in self.after)
        follows = [member for member in self.members if _shared(step, member)]
        waits |= any(_shared(step, one) & (_whole(step) | _whole(one)) for one in follows)
        is_small = _largest(step) < _LARGE and not isinstance(step, Convolution)
        if not waits and (follows or not is_small) and self._fits(step):
            self.members.append(step)
        elif is_small:
            (self.after if waits or follows else self.before).append(step)
        else:
            return False
        return True

    def _fits(self, step: Fused) -> bool:
        members = [*self.members, step]
        if len(members) > _MOST_STEPS or not _tiles(members, self.batch):
            return False
        if isinstance(step, Convolution) and _largest(step) < _LARGE:
            return False
        # Whole samples are tiles too large for several layers to stay in the cache.
        layers = {
            replace(member.form, result="") for member in members if isinstance(member, Convolution)
        }
        return len(layers) <= 1 or all(map(_is_pointwise, layers))

    def feeding(self, step: Fused) -> list[Fused]:
        """Give up the last members if they only make the operands of the product `step`."""
        given: list[Fused] = []
        while isinstance(step, Convolution) and self.members:
            last = self.members[-1]
            is_store = isinstance(last, Loop) and not _whole(last).intersection(last.writes)
            if not is_store or any(_shared(last, other) for other in self.after):
                break
            if not set(last.writes) <= {t for reader in (step, *given) for t in reader.reads}:
                break
            given.insert(0, self.members.pop())
        return given

    def finished(self, users: Counter[Tensor]) -> list[Fused | FusionGroup]:
        cut = Counter(t for member in self.members for t in _touched(member) - _whole(member))
        if max(cut.values(), default=0) < 2:  # no member would find anything in the cache
            return [*self.before, *self.members, *self.after]
        group = _Cutter(self.members, _tiles(self.members, self.batch), self.batch, users).group()
        return [*self.before, group, *self.after]


def _touched(step: Step) -> set[Tensor]:
    return {*step.reads, *step.writes}


def _shared(first: Step, second: Step) -> set[Tensor]:
    """The tensors that fix the order of two steps."""
    return _touched(first) & _touched(second) & {*first.writes, *second.writes}


def _largest(step: Fused) -> int:
    """The most elements that it moves through in one tensor, weights aside."""
    if isinstance(step, Loop):
        return step.size
    return max(tensor.size for tensor in _touched(step) - _whole(step) or step.writes)


def _whole(step: Fused) -> set[Tensor]:
    """What each tile needs all of, or has a partial result of."""
    if isinstance(step, Loop):
        return {tensor for tensor, indexing in step.uses if not _outermost(indexing)[1]}
    if isinstance(step, Convolution):
        return {tensor for role, tensor in step.arrays.items() if role not in ("x", "g")}
    return set()


def _outermost(indexing: Access) -> tuple[int, int]:
    return indexing.factors[0] if indexing.factors else (1, 0)


def _is_pointwise(form: Form) -> bool:
    return form.x_last and form.g_last and all(a == Axis(a.x_size, a.x_size) for a in form.axes)


def _positions(form: Form) -> int:
    return form.batch * prod(axis.g_size for axis in form.axes)


def _finest(step: Fused) -> int:
    """The most tiles that a step can be cut into. Any divisor of that will do as well."""
    # A tile may reach past a smaller batch, and a caller's array ends there.
    is_lent = any(t.batched and t.home for t in _touched(step))
    if is_lent or not isinstance(step, Loop | Window | Convolution):
        return 1
    if isinstance(step, Window):
        return step.outer if step.kind == "weigh" else 1  # the places of maxima count all samples
    if isinstance(step, Convolution):
        return _positions(step.form) if _is_pointwise(step.form) else step.form.batch
    whole, counts = _whole(step), []
    for tensor, indexing in step.uses:
        size, stride = _outermost(indexing)
        span = sum((count - 1) * abs(by) for count, by in indexing.factors[1:])
        is_cut = size * stride == tensor.size and indexing.offset + span < stride
        counts.append(size if not stride or (is_cut and tensor not in whole) else 1)
    return gcd(*counts)


def _tiles(members: Sequence[Fused], batch: int) -> int:
    """How many tiles these steps are best cut into, or 0 if no number suits them all."""
    finest = most = gcd(*map(_finest, members))
    for product in (member for member in members if isinstance(member, Convolution)):
        x, w, g = (product.arrays[role].size for role in "xwg")
        positions = _positions(product.form)
        most = min(most, positions // _LEAST_POSITIONS, (x + g) // (_LEAST_PER_WEIGHT * w))
    wanted = max(map(_largest, members)) / _TILE
    is_batched = {any(tensor.batched for tensor in _touched(member)) for member in members}
    counts = [
        count
        for count in range(_LEAST_TILES, min(most, int(2 * wanted) + batch + _LEAST_TILES) + 1)
        if finest % count == 0 and (count % batch == 0 or batch % count == 0)
    ]
    if len(is_batched) > 1 or not counts:
        return 0
    return min(counts, key=lambda count: max(count / wanted, wanted / count))


class _Cutter:
    """Writes the steps of one tile."""

    def __init__(
        self, members: Sequence[Fused], tiles: int, batch: int, users: Counter[Tensor]
    ) -> None:
        self._members, self._tiles, self._batch = members, tiles, batch
        inside = Counter(tensor for member in members for tensor in _touched(member))
        self._written = {tensor for member in members for tensor in member.writes}
        self._local = {t for t in self._written if inside[t] == users[t] and not t.home}
        self._arrays: list[tuple[Tensor, int]] = []
        self._joins: list[Join] = []
        self._known: dict[tuple[Tensor, bool], Tensor] = {}

    def group(self) -> FusionGroup:
        steps = tuple(map(self._step, self._members))
        outer = [tensor for tensor, _ in self._arrays] + [join.result for join in self._joins]
        written = self._written | {join.parts for join in self._joins}
        reads, writes = (tuple(t for t in outer if (t in written) == w) for w in (False, True))
        arrays, joins = tuple(self._arrays), tuple(self._joins)
        return FusionGroup(self._tiles, steps, arrays, joins, reads, writes, tuple(self._members))

    def _outer(self, tensor: Tensor, size: int, step: int) -> Tensor:
        self._arrays.append((tensor, step))
        return Tensor(size, home=Home("tile", len(self._arrays) - 1), dtype=tensor.dtype)

    def _tensor(self, tensor: Tensor, *, is_cut: bool) -> Tensor:
        if (tensor, is_cut) not in self._known:
            size = tensor.size // self._tiles if is_cut else tensor.size
            is_local = is_cut and tensor in self._local
            own = (
                Tensor(size, dtype=tensor.dtype)
                if is_local
                else self._outer(tensor, size, size * is_cut)
            )
            own.batched = is_cut and tensor.batched and self._tiles < self._batch
            self._known[tensor, is_cut] = own
        return self._known[tensor, is_cut]

    def _partial(self, kind: str, result: Tensor) -> Tensor:
        self._joins.append(Join(kind, Tensor(self._tiles * result.size), result))
        return self._outer(self._joins[-1].parts, result.size, result.size)

    def _use(self, use: Use, kind: str = "") -> Use:
        (size, stride), rest = _outermost(use.access), use.access.factors[1:]
        indexing = Access.of([(size // self._tiles, stride), *rest], use.access.offset)
        if kind in _REDUCTIONS and not stride:
            return Use(self._partial(kind, use.tensor), indexing)
        return Use(self._tensor(use.tensor, is_cut=stride != 0), indexing)

    def _step(self, step: Fused) -> Fused:
        if isinstance(step, Loop):
            return Loop(tuple(map(self._statement, step.statements)))
        if isinstance(step, Convolution):
            return self._product(step)
        assert isinstance(step, Window)
        reads, writes = (
            tuple(self._tensor(tensor, is_cut=True) for tensor in side)
            for side in (step.reads, step.writes)
        )
        return replace(step, outer=step.outer // self._tiles, reads=reads, writes=writes)

    def _statement(self, statement: Statement) -> Statement:
        term = statement.term.replaced(self._use)
        results = tuple(self._use(use, statement.kind) for use in statement.results)
        return Statement(statement.kind, term, results)

    def _product(self, product: Convolution) -> Convolution:
        form = replace(product.form, batch=product.form.batch // self._tiles)
        if _is_pointwise(form):
            size = _positions(product.form) // self._tiles
            form = replace(form, batch=1, axes=(Axis(size, size),))
        arrays = {
            role: self._partial("sum", tensor)
            if role == product.result == "w"
            else self._tensor(tensor, is_cut=role in ("x", "g"))
            for role, tensor in product.arrays.items()
        }
        return Convolution(form, arrays)
