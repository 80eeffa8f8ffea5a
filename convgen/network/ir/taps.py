"""Which source positions each position takes, on one axis of a pooling, a padding or a resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

import numpy as np

from convgen.network.ir.limits import MAX_TAPS, Unsupported, require
from convgen.runtime import relations

#: A source position and its weight.
Tap = tuple[int, float]


@dataclass(frozen=True)
class Taps:
    """A sparse matrix: for each result position, its taps among `sources` positions."""

    sources: int
    rows: tuple[tuple[Tap, ...], ...]

    @property
    def starts(self) -> list[int]:
        """How many taps come before each row, and before the end."""
        return list(accumulate(map(len, self.rows), initial=0))

    def transposed(self) -> Taps:
        """The taps of the gradient."""
        columns: list[list[Tap]] = [[] for _ in range(self.sources)]
        for position, row in enumerate(self.rows):
            for source, weight in row:
                columns[source].append((position, weight))
        return Taps(len(self.rows), tuple(map(tuple, columns)))


def _limit(count: float) -> None:
    if count > MAX_TAPS:
        raise Unsupported(f"one axis has {count:.0f} taps in all, and the limit is {MAX_TAPS}")


def picked(sources: int, positions: Iterable[int]) -> Taps:
    """Each position copies one source."""
    return Taps(sources, tuple(((source, 1.0),) for source in positions))


def padded(size: int, before: int, after: int, mode: str) -> Taps:
    """Padding in the mode `"reflect"`, `"replicate"` or `"circular"`, of any width."""
    _limit(before + size + after)
    rule = {
        "reflect": relations.reflect_source,
        "replicate": relations.replicate_source,
        "circular": relations.circular_source,
    }[mode]

    def source(i: int) -> int:
        while not 0 <= i < size:
            i = rule(i, size) if size > 1 else 0
        return i

    return picked(size, map(source, range(-before, size + after)))


def pooled_size(
    size: int, taps: int, stride: int, dilation: int, before: int, after: int, ceil: bool
) -> int:
    """With `ceil` a last window may hang over the end, but not start behind the input."""
    count = relations.output_size(size, taps, stride, dilation, before, after + ceil * (stride - 1))
    last_start = relations.input_position(count - 1, 0, stride, dilation, before)
    return count - (ceil and last_start >= size)


def pooled(
    size: int, count: int, geometry: tuple[int, int, int, int, int], *, counts_padding: bool
) -> Taps:
    """`count` windows that take a mean. `geometry` is taps, stride, dilation and both paddings."""
    taps, stride, dilation, before, after = geometry
    _limit(count * taps)
    rows = []
    for o in range(count):
        window = [relations.input_position(o, k, stride, dilation, before) for k in range(taps)]
        inside = [i for i in window if 0 <= i < size]
        require(inside or counts_padding, "one of its windows holds nothing but padding")
        terms = sum(i < size + after for i in window) if counts_padding else len(inside)
        rows.append(tuple((i, 1 / terms) for i in inside))
    return Taps(size, tuple(rows))


def centres(size: int, count: int, scale: Fraction, mode: str) -> list[Fraction]:
    """Where each of `count` resized positions lies in the source, by ONNX's name for the rule."""
    _limit(count)
    half, length = Fraction(1, 2), scale * size
    rules: dict[str, Callable[[int], Fraction]] = {
        "half_pixel": lambda o: (o + half) / scale - half,
        "pytorch_half_pixel": lambda o: ((o + half) / scale - half) * (count > 1),
        "half_pixel_symmetric": lambda o: (o + half + (length - count) / 2) / scale - half,
        "align_corners": lambda o: Fraction(o * (size - 1), count - 1 or 1),
        "asymmetric": lambda o: o / scale,
    }
    if mode not in rules:
        raise Unsupported(f"its coordinate_transformation_mode is none of {', '.join(rules)}")
    return [rules[mode](o) for o in range(count)]


def nearest(size: int, places: Sequence[Fraction], mode: str) -> Taps:
    """Resizing by the nearest source, in ONNX's `nearest_mode`."""
    rules: dict[str, Callable[[Fraction], int]] = {
        "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
        "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
        "floor": math.floor,
        "ceil": math.ceil,
    }
    require(mode in rules, f"its nearest_mode is none of {', '.join(rules)}")
    return picked(size, (min(max(rules[mode](place), 0), size - 1) for place in places))


def floored(size: int, count: int, scale: Fraction) -> Taps:
    """PyTorch's `"nearest"`. Its float32 rounding decides the positions that fall on a border."""
    _limit(count)
    places = np.arange(count, dtype=np.float32) * np.float32(1 / scale)
    return picked(size, (min(int(place), size - 1) for place in places))


def interpolated(
    size: int, places: Sequence[Fraction], cubic: float | None, width: float, exclude_outside: bool
) -> Taps:
    """Resizing by a tent, or by Keys' cubic with the slope `cubic`, stretched to `width`."""
    reach = width * (1 if cubic is None else 2)
    _limit(len(places) * 2 * reach)

    def weight(t: float) -> float:
        if cubic is None:
            return max(0.0, 1 - t)
        if t <= 1:
            return ((cubic + 2) * t - (cubic + 3)) * t * t + 1
        return cubic * (t - 1) * (t - 2) ** 2 if t < 2 else 0.0

    rows = []
    for place in map(float, places):
        row: dict[int, float] = {}
        for i in range(math.ceil(place - reach), math.floor(place + reach) + 1):
            source, share = min(max(i, 0), size - 1), weight(abs(i - place) / width)
            if share and (source == i or not exclude_outside):
                row[source] = row.get(source, 0.0) + share
        total = sum(row.values())
        rows.append(tuple((source, share / total) for source, share in row.items()))
    return Taps(size, tuple(rows))
