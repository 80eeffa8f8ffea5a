"""One spatial axis on its way through the layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.compiler.symbolic import axis as symbols
from convgen.compiler.symbolic.sizes import OUTPUT_PADDING, OUTPUT_SIZE, TRANSPOSED_OUTPUT_SIZE
from convgen.network.ir.convolutions import Geometry
from convgen.network.ir.limits import Unsupported
from convgen.runtime import relations

#: The size of the model's input, on the axis at hand.
SIZE = sympy.Symbol("input_size", integer=True)

MAX_PERIOD = 2**18

Positions = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Track:
    """An axis of a tensor, which comes from the spatial axis `origin` of the input.

    Far from the borders, position p depends on the input from `first[p]` to `last[p]`. Both hold
    one period, after which they repeat, `stride` further on for each position.
    """

    origin: int
    size: sympy.Expr
    stride: Fraction
    first: Positions
    last: Positions

    @classmethod
    def of_input(cls, origin: int) -> Track:
        return cls(origin, SIZE, Fraction(1), np.zeros(1, np.int64), np.zeros(1, np.int64))

    @property
    def field(self) -> int:
        """The receptive field: the widest that any position has."""
        return int((self.last - self.first).max()) + 1

    def reach(self, start: Positions, end: Positions) -> tuple[Positions, Positions]:
        """What the positions from each `start` to its `end` depend on."""
        period = len(self.first)
        jump = int(period * self.stride)
        return (
            self.first[start % period] + start // period * jump,
            self.last[end % period] + end // period * jump,
        )

    def mapped(
        self,
        size: sympy.Expr,
        step: Fraction,
        sources: Callable[[Positions], tuple[Positions, Positions]],
    ) -> Track:
        """After a layer that moves `step` sources for each result, and reads between `sources`."""
        period = _limited((len(self.first) / step).numerator)
        if self.stride * step > MAX_PERIOD:
            raise Unsupported(f"the total stride passes the limit of {MAX_PERIOD}")
        start, end = sources(np.arange(period))
        return Track(self.origin, flattened(size), self.stride * step, *self.reach(start, end))


def _limited(period: int) -> int:
    if period > MAX_PERIOD:
        raise Unsupported(f"its pattern of positions is longer than the limit of {MAX_PERIOD}")
    return period


def _values(size: sympy.Expr, axis: Geometry) -> dict[sympy.Symbol, sympy.Expr | int]:
    names = symbols.kernel_size, symbols.stride, symbols.dilation, symbols.pad_before
    return {symbols.input_size: size, **dict(zip((*names, symbols.pad_after), axis, strict=True))}


def convolved(track: Track, axis: Geometry) -> Track:
    """After a plain layer or a pooling."""
    taps, stride, dilation, before, _ = axis
    position = np.vectorize(relations.input_position, otypes=[np.int64])
    return track.mapped(
        OUTPUT_SIZE.at(_values(track.size, axis)),
        Fraction(stride),
        lambda o: (
            position(o, 0, stride, dilation, before),
            position(o, taps - 1, stride, dilation, before),
        ),
    )


def left_over(track: Track, axis: Geometry) -> sympy.Expr:
    """What that layer's last window leaves of its padded input."""
    return OUTPUT_PADDING.at(_values(track.size, axis))


def transposed(track: Track, axis: Geometry, extra: int) -> Track:
    """After a transposed layer with the output padding `extra`."""
    taps, stride, dilation, before, _ = axis

    def sources(positions: Positions) -> tuple[Positions, Positions]:
        geometry = stride, dilation, before
        near = range(min(taps, relations.tap_period(stride, dilation)))
        starts, ends = [], []
        for i in positions.tolist():
            # A position that no tap meets holds the bias alone, and counts as its neighbour.
            low = next((k for k in near if relations.phase(i, k, *geometry) == 0), 0)
            high = low + (taps - 1 - low) // len(near) * len(near)
            starts.append(relations.last_output(i, high, *geometry))
            ends.append(relations.last_output(i, low, *geometry))
        return np.array(starts), np.array(ends)

    size = TRANSPOSED_OUTPUT_SIZE.at(_values(track.size, axis) | {symbols.output_padding: extra})
    return track.mapped(size, Fraction(1, stride), sources)


def cropped(track: Track, size: sympy.Expr, start: int, step: int = 1) -> Track:
    """`size` positions from `start` on, which is negative for padding."""
    return track.mapped(size, Fraction(step), lambda o: (start + o * step,) * 2)


def resized(track: Track, size: sympy.Expr, scale: Fraction, reach: int) -> Track:
    """After a resizing that reads `reach` sources on each side, or with 0 the nearest."""

    def sources(o: Positions) -> tuple[Positions, Positions]:
        centres = (2 * o + 1) * scale.denominator - scale.numerator
        unit = 2 * scale.numerator
        if not reach:
            return (o * scale.denominator // scale.numerator,) * 2
        return centres // unit - reach + 1, -(-centres // unit) + reach - 1

    return track.mapped(size, 1 / scale, sources)


def joined(tracks: Sequence[Track]) -> Track:
    """Where branches meet. The first gives the size."""
    alike = [track for track in tracks if track.stride == tracks[0].stride]
    positions = np.arange(_limited(math.lcm(*(len(track.first) for track in alike))))
    firsts, lasts = zip(*(track.reach(positions, positions) for track in alike), strict=True)
    first, last = np.min(firsts, 0), np.max(lasts, 0)
    # A branch that was resized to fit drifts against the others, so only its width is known.
    near = (track for track in tracks if 1 / 2 < track.stride / tracks[0].stride < 2)
    width = max((track.field for track in near if track not in alike), default=0)
    missing = np.maximum(width - (last - first + 1), 0)
    return replace(tracks[0], first=first - missing // 2, last=last + missing - missing // 2)


@cache
def flattened(size: sympy.Expr) -> sympy.Expr:
    """With floors of floors merged, and whole numbers taken into the last one.

    >>> flattened(sympy.floor((sympy.floor((SIZE - 1) / 2) + 1 - 1) / 2) + 1)
    floor(input_size/4 - 1/4) + 1
    """

    def merge(argument: sympy.Expr) -> sympy.Expr:
        constant, term = sympy.expand(argument).as_coeff_Add()
        factor, inner = term.as_coeff_Mul()
        if isinstance(inner, sympy.floor) and factor.is_Rational and factor.p == 1:
            return sympy.floor((inner.args[0] + sympy.floor(constant * factor.q)) / factor.q)
        if term.is_integer:
            return term + sympy.floor(constant)
        return sympy.floor(term + constant)

    return sympy.expand(sympy.sympify(size).replace(sympy.floor, merge))
