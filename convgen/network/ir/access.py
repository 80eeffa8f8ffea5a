"""How a loop reaches a tensor's elements, and how a tensor is seen as an array of some shape.

A tensor is flat, and its order in memory is the compiler's to choose. A transposition only changes
how it is seen. So does a reshape, unless the new axes cut across the old ones' strides, as when a
transposed (6, 4) becomes (6, 4) again: that takes a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from operator import mul

#: A dimension of a loop: its size, and its stride in the tensor.
Factor = tuple[int, int]


def merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    """The fewest factors that visit the same elements in the same order.

    >>> merged([(2, 12), (1, 5), (3, 4), (4, 0)])
    ((6, 4), (4, 0))
    """
    kept: list[Factor] = []
    for size, stride in factors:
        if size > 1 and kept and kept[-1][1] == size * stride:
            kept[-1] = (kept[-1][0] * size, stride)
        elif size > 1:
            kept.append((size, stride))
    return tuple(kept)


def size_of(factors: Iterable[Factor]) -> int:
    """How many indices the factors count."""
    return prod(size for size, _ in factors)


def packed(sizes: Sequence[int], kept: Sequence[bool] | None = None) -> list[Factor]:
    """The factors of a dense array, outermost first. Those that are not `kept` do not move."""
    factors, stride = [], 1
    for size, moves in zip(sizes[::-1], (kept or [True] * len(sizes))[::-1], strict=True):
        factors.append((size, stride if moves else 0))
        stride *= size if moves else 1
    return factors[::-1]


def common_sizes(splits: Iterable[Iterable[int]]) -> list[int] | None:
    """The coarsest dimensions that refine each way of splitting one index, if there are any.

    >>> common_sizes([(6, 4), (2, 12)]), common_sizes([(6, 4), (4, 6)])
    ([2, 3, 4], None)
    """
    cuts = sorted({1}.union(*(accumulate(sizes, mul) for sizes in splits)))
    if any(finer % coarser for coarser, finer in pairwise(cuts)):
        return None
    return [finer // coarser for coarser, finer in pairwise(cuts)]


def refined(factors: Sequence[Factor], sizes: Sequence[int]) -> list[Factor]:
    """`factors`, split into dimensions of `sizes`, which `common_sizes` gave."""
    remaining, result = list(factors), []
    for size in sizes:
        whole, stride = remaining.pop(0)
        result.append((size, stride * (whole // size)))
        if whole > size:
            remaining.insert(0, (whole // size, stride))
    return result


@dataclass(frozen=True)
class Access:
    """Takes a loop's index to an element: `offset`, plus each dimension times its stride."""

    factors: tuple[Factor, ...]
    offset: int = 0

    @classmethod
    def of(cls, factors: Iterable[Factor], offset: int = 0) -> Access:
        """In the form in which equal accesses compare equal."""
        return cls(merged(factors), offset)

    @classmethod
    def straight(cls, size: int) -> Access:
        """Element `i` at index `i`."""
        return cls.of([(size, 1)])

    @property
    def size(self) -> int:
        """The loop's length."""
        return size_of(self.factors)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The dimensions' sizes."""
        return tuple(size for size, _ in self.factors)

    @property
    def repeats(self) -> bool:
        """Whether it meets an element more than once: a broadcast, or the target of a sum."""
        return any(stride == 0 for _, stride in self.factors)


def composed(outer: Access, inner: Access) -> Access | None:
    """`outer` at the index that `inner` gives, unless a dimension would carry into the next.

    >>> composed(Access(((6, 10), (4, 1))), Access(((3, 8), (2, 1)), offset=1))
    Access(factors=((3, 20), (2, 1)), offset=1)
    """
    if len(outer.factors) <= 1:
        step = outer.factors[0][1] if outer.factors else 0
        scaled = ((size, stride * step) for size, stride in inner.factors)
        return Access.of(scaled, outer.offset + inner.offset * step)
    places = [place for _, place in packed(outer.sizes)]
    reached = [inner.offset // p % size for p, size in zip(places, outer.sizes, strict=True)]
    offset = outer.offset + sum(map(mul, reached, (stride for _, stride in outer.factors)))
    remaining, result = list(inner.factors), []
    while remaining:
        size, stride = remaining.pop()
        if stride == 0:
            result.append((size, 0))
            continue
        dimension = next((i for i, place in enumerate(places) if place <= stride), None)
        if dimension is None or stride % places[dimension]:
            return None
        (limit, step), each = outer.factors[dimension], stride // places[dimension]
        if (size - 1) * each >= limit:
            if limit % each or size % (limit // each):
                return None
            remaining.append((size // (limit // each), stride * (limit // each)))
            size = limit // each
        reached[dimension] += (size - 1) * each
        if reached[dimension] >= limit:
            return None
        result.append((size, each * step))
    return Access.of(result[::-1], offset)


def inverse(access: Access, size: int) -> Access | None:
    """From an element back to the index, if `access` meets each of `size` elements once."""
    places = [place for _, place in packed(access.sizes)]
    dimensions = sorted(
        zip(access.factors, places, strict=True), key=lambda dimension: -dimension[0][1]
    )
    if Access.of((factor for factor, _ in dimensions), access.offset) != Access.straight(size):
        return None
    return Access.of((count, place) for (count, _), place in dimensions)


#: For each axis of an array, the factors of its index.
Axes = tuple[tuple[Factor, ...], ...]


def laid_out(shape: Sequence[int], order: Sequence[int]) -> Axes:
    """The axes of a dense array that lies in memory with `order[0]` outermost."""
    factors = dict(zip(order, packed([shape[axis] for axis in order]), strict=True))
    return tuple(merged([factors[axis]]) for axis in range(len(shape)))


def reshaped(axes: Axes, shape: Sequence[int]) -> Axes | None:
    """The same elements under another shape, unless that needs a copy."""
    flat = merged(factor for axis in axes for factor in axis)
    sizes = common_sizes([[size for size, _ in flat], shape])
    if sizes is None:
        return None
    remaining = refined(flat, sizes)
    result = []
    for size in shape:
        taken: list[Factor] = []
        while size_of(taken) < size:
            taken.append(remaining.pop(0))
        result.append(merged(taken))
    return tuple(result)


def memory_order(axes: Axes) -> list[int]:
    """The axes from the outermost in. One of length 1 stands where channels-last would put it."""
    widest = max((stride for axis in axes for _, stride in axis), default=1)

    def stride(index: int) -> float:
        if axes[index]:
            return min(step for _, step in axes[index])
        return {0: widest + 1, 1: 0}.get(index, 1.5)

    return sorted(range(len(axes)), key=lambda index: -stride(index))


def channels_last(rank: int) -> list[int]:
    """The order in which convolutions write."""
    return [0, *range(2, rank), 1]
