"""Fusing convolutions with the sweeps round them, by running them all on one piece at a time.

A band's steps treat equal parts of their tensors independently: some samples, or for layers of one
tap some positions. One thread takes a piece through all of them. So a normalisation and its
activation are applied on the way into a convolution, and bias, statistics and residual sums on the
way out, while the piece is in that thread's cache. What only the band reads never leaves it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import gcd, prod

from convgen.network.ir.access import Access
from convgen.network.ir.loops import Fused, Loop, Statement
from convgen.network.ir.operations import Home, Layer, Noise, Product, Step, Tensor, Use, Window

#: Smaller tensors stay in the cache from one step to the next anyway.
_LARGE = 2**19

#: The elements of a piece's largest tensor that are aimed for. A few such fit one core's cache.
_PIECE = 2**15

#: Each piece packs the weight anew and has its own weight gradient, which takes this many
#: positions to pay for, and this many elements of x and g for each of the weight's.
_LEAST_POSITIONS, _LEAST_PER_WEIGHT = 384, 3

_LEAST_PIECES = 4
_MOST_STEPS = 24

_REDUCTIONS = ("sum", "max", "moments")


@dataclass(frozen=True)
class Join:
    """The pieces' partial results become `result`. Moments have two such, one after the other."""

    kind: str
    parts: Tensor
    result: Tensor


@dataclass(frozen=True, eq=False)
class Band:
    """`steps` are those of one piece. Their `Home("piece", i)` is a part of `arrays[i]`.

    Each array comes with the elements from one piece's part to the next, or 0 if all share it.
    """

    pieces: int
    steps: tuple[Fused, ...]
    arrays: tuple[tuple[Tensor, int], ...]
    joins: tuple[Join, ...]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    originals: tuple[Fused, ...]


def flattened(steps: Sequence[Fused | Band]) -> Iterator[Fused]:
    """The steps, with each band's own in its place."""
    for step in steps:
        yield from step.steps if isinstance(step, Band) else (step,)


def banded(steps: Sequence[Fused], kept: Collection[Tensor], batch: int) -> list[Fused | Band]:
    """The same steps, in bands where that pays. `batch` is 1 unless a smaller one has to work."""
    users = Counter(tensor for step in steps for tensor in {*step.reads, *step.writes})
    users.update(kept)
    result: list[Fused | Band] = []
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
    """A band that is growing. Small steps in its way go before it, or wait until after it."""

    batch: int
    members: list[Fused] = field(default_factory=list)
    before: list[Fused] = field(default_factory=list)
    after: list[Fused] = field(default_factory=list)

    def takes(self, step: Fused) -> bool:
        waits = any(_shared(step, other) for other in self.after)
        follows = [member for member in self.members if _shared(step, member)]
        waits |= any(_shared(step, one) & (_whole(step) | _whole(one)) for one in follows)
        is_small = _largest(step) < _LARGE and not isinstance(step, Product)
        if not waits and (follows or not is_small) and self._fits(step):
            self.members.append(step)
        elif is_small:
            (self.after if waits or follows else self.before).append(step)
        else:
            return False
        return True

    def _fits(self, step: Fused) -> bool:
        members = [*self.members, step]
        if len(members) > _MOST_STEPS or not _pieces(members, self.batch):
            return False
        if isinstance(step, Product) and _largest(step) < _LARGE:
            return False
        # Whole samples are pieces too large for several layers to stay in the cache.
        layers = {member.layer for member in members if isinstance(member, Product)}
        return len(layers) <= 1 or all(map(_is_pointwise, layers))

    def feeding(self, step: Fused) -> list[Fused]:
        """Give up the last members if they only make the operands of the product `step`."""
        given: list[Fused] = []
        while isinstance(step, Product) and self.members:
            last = self.members[-1]
            is_store = isinstance(last, Loop) and not _whole(last).intersection(last.writes)
            if not is_store or any(_shared(last, other) for other in self.after):
                break
            if not set(last.writes) <= {t for reader in (step, *given) for t in reader.reads}:
                break
            given.insert(0, self.members.pop())
        return given

    def finished(self, users: Counter[Tensor]) -> list[Fused | Band]:
        cut = Counter(t for member in self.members for t in _touched(member) - _whole(member))
        if max(cut.values(), default=0) < 2:  # no member would find anything in the cache
            return [*self.before, *self.members, *self.after]
        band = _Cutter(self.members, _pieces(self.members, self.batch), self.batch, users).band()
        return [*self.before, band, *self.after]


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
    """What each piece needs all of, or has a partial result of."""
    if isinstance(step, Loop):
        return {tensor for tensor, reach in step.uses if not _outermost(reach)[1]}
    if isinstance(step, Product):
        return {tensor for role, tensor in step.arrays.items() if role not in ("x", "g")}
    return set()


def _outermost(reach: Access) -> tuple[int, int]:
    return reach.factors[0] if reach.factors else (1, 0)


def _is_pointwise(layer: Layer) -> bool:
    is_plain = layer.x_last and layer.g_last and not any(layer.pad_before + layer.pad_after)
    return is_plain and set(layer.taps + layer.stride) == {1} and layer.x_size == layer.g_size


def _finest(step: Fused) -> int:
    """The most pieces that a step can be cut into. Any divisor of that will do as well."""
    homes = (tensor.home.space for tensor in _touched(step) if tensor.home)
    if isinstance(step, Noise) or {"incoming", "outgoing"}.intersection(homes):
        return 1
    if isinstance(step, Window):
        return step.outer if step.kind == "weigh" else 1  # the places of maxima count all samples
    if isinstance(step, Product):
        return step.layer.batch * (prod(step.layer.g_size) if _is_pointwise(step.layer) else 1)
    whole, counts = _whole(step), []
    for tensor, reach in step.uses:
        size, stride = _outermost(reach)
        span = sum((count - 1) * abs(by) for count, by in reach.factors[1:])
        is_cut = size * stride == tensor.size and reach.offset + span < stride
        counts.append(size if not stride or (is_cut and tensor not in whole) else 1)
    return gcd(*counts)


def _pieces(members: Sequence[Fused], batch: int) -> int:
    """How many pieces these steps are best cut into, or 0 if no number suits them all."""
    finest = most = gcd(*map(_finest, members))
    for product in (member for member in members if isinstance(member, Product)):
        x, w, g = (product.arrays[role].size for role in "xwg")
        positions = product.layer.batch * prod(product.layer.g_size)
        most = min(most, positions // _LEAST_POSITIONS, (x + g) // (_LEAST_PER_WEIGHT * w))
    wanted = max(map(_largest, members)) / _PIECE
    is_batched = {any(tensor.batched for tensor in _touched(member)) for member in members}
    counts = [
        count
        for count in range(_LEAST_PIECES, min(most, int(2 * wanted) + batch + _LEAST_PIECES) + 1)
        if finest % count == 0 and (count % batch == 0 or batch % count == 0)
    ]
    if len(is_batched) > 1 or not counts:
        return 0
    return min(counts, key=lambda count: max(count / wanted, wanted / count))


class _Cutter:
    """Writes the steps of one piece."""

    def __init__(
        self, members: Sequence[Fused], pieces: int, batch: int, users: Counter[Tensor]
    ) -> None:
        self._members, self._pieces, self._batch = members, pieces, batch
        inside = Counter(tensor for member in members for tensor in _touched(member))
        self._written = {tensor for member in members for tensor in member.writes}
        self._local = {t for t in self._written if inside[t] == users[t] and not t.home}
        self._arrays: list[tuple[Tensor, int]] = []
        self._joins: list[Join] = []
        self._known: dict[tuple[Tensor, bool], Tensor] = {}

    def band(self) -> Band:
        steps = tuple(map(self._step, self._members))
        outer = [tensor for tensor, _ in self._arrays] + [join.result for join in self._joins]
        written = self._written | {join.parts for join in self._joins}
        reads, writes = (tuple(t for t in outer if (t in written) == w) for w in (False, True))
        arrays, joins = tuple(self._arrays), tuple(self._joins)
        return Band(self._pieces, steps, arrays, joins, reads, writes, tuple(self._members))

    def _outer(self, tensor: Tensor, size: int, step: int) -> Tensor:
        self._arrays.append((tensor, step))
        return Tensor(size, home=Home("piece", len(self._arrays) - 1))

    def _tensor(self, tensor: Tensor, *, is_cut: bool) -> Tensor:
        if (tensor, is_cut) not in self._known:
            size = tensor.size // self._pieces if is_cut else tensor.size
            is_local = is_cut and tensor in self._local
            own = Tensor(size) if is_local else self._outer(tensor, size, size * is_cut)
            own.batched = is_cut and tensor.batched and self._pieces < self._batch
            self._known[tensor, is_cut] = own
        return self._known[tensor, is_cut]

    def _partial(self, kind: str, result: Tensor) -> Tensor:
        self._joins.append(Join(kind, Tensor(self._pieces * result.size), result))
        return self._outer(self._joins[-1].parts, result.size, result.size)

    def _use(self, use: Use, kind: str = "") -> Use:
        (size, stride), rest = _outermost(use.access), use.access.factors[1:]
        reach = Access.of([(size // self._pieces, stride), *rest], use.access.offset)
        if kind in _REDUCTIONS and not stride:
            return Use(self._partial(kind, use.tensor), reach)
        return Use(self._tensor(use.tensor, is_cut=stride != 0), reach)

    def _step(self, step: Fused) -> Fused:
        if isinstance(step, Loop):
            return Loop(tuple(map(self._statement, step.statements)))
        if isinstance(step, Product):
            return self._product(step)
        assert isinstance(step, Window)
        reads, writes = (
            tuple(self._tensor(tensor, is_cut=True) for tensor in side)
            for side in (step.reads, step.writes)
        )
        return replace(step, outer=step.outer // self._pieces, reads=reads, writes=writes)

    def _statement(self, statement: Statement) -> Statement:
        term = statement.term.replaced(self._use)
        results = tuple(self._use(use, statement.kind) for use in statement.results)
        return Statement(statement.kind, term, results)

    def _product(self, product: Product) -> Product:
        layer = replace(product.layer, batch=product.layer.batch // self._pieces)
        if _is_pointwise(layer):
            size = (product.layer.batch * prod(layer.g_size) // self._pieces,)
            layer = replace(layer, batch=1, x_size=size, g_size=size, taps=(1,), stride=(1,))
            layer = replace(layer, dilation=(1,), pad_before=(0,), pad_after=(0,))
        arrays = {
            role: self._partial("sum", tensor)
            if role == product.result == "w"
            else self._tensor(tensor, is_cut=role in ("x", "g"))
            for role, tensor in product.arrays.items()
        }
        return Product(layer, product.result, arrays)
