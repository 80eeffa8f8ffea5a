"""Functions that take several elementwise operations and reductions, for every front end."""

from __future__ import annotations

import math
from collections.abc import Collection

import sympy

from convgen.network.ir import taps
from convgen.network.ir.builder import Builder, Operand, Value
from convgen.network.ir.elementwise import alpha, beta, gamma, x, y, z
from convgen.network.ir.functions import Nothing, decay

_DROPOUT = sympy.Piecewise((0, y < alpha), (x * z, True))
_TIES = sympy.Piecewise((1, sympy.Eq(x, y)), (0, True))
_SLOPE_AT_TIES = sympy.Piecewise((Nothing(x), sympy.Eq(x, y)), (0, True))
_ROOT = sympy.Piecewise((0, x <= 0), (sympy.sqrt(x), True))
_BELOW = sympy.Piecewise((1, x < y), (0, True))
_BOX_MULLER = sympy.sqrt(-2 * sympy.log(1 - x)) * sympy.cos(2 * sympy.pi * y)

#: A running sum adds runs of this many elements directly.
_RUN = 16


def dropout(builder: Builder, source: Value, ratio: float, stream: int | None = None) -> Value:
    """Zero with the probability `ratio`, and otherwise scaled up."""
    gain = 1 / (1 - ratio) if ratio < 1 else 0.0
    draws = builder.uniform(source, stream)
    return builder.apply(_DROPOUT, x=source, y=draws, z=gain, alpha=ratio)


def normal(builder: Builder, like: Value) -> Value:
    """Standard normal numbers in the shape of `like`, new at each step."""
    return builder.apply(_BOX_MULLER, x=builder.uniform(like), y=builder.uniform(like))


def bernoulli(builder: Builder, like: Value, chance: Operand, stream: int | None = None) -> Value:
    """In the shape of `like`, 1 with the probability `chance` and otherwise 0, new at each step."""
    return builder.apply(_BELOW, derivable=False, x=builder.uniform(like, stream), y=chance)


def response_normalised(
    builder: Builder, source: Value, sides: tuple[int, int], gain: float, power: float, bias: float
) -> Value:
    """Local response normalisation: `source / (bias + gain * mean(source**2))**power`.

    The mean is over each channel and `sides` more, before and after it, with zeros past the ends.
    """
    channels = source.shape[1]
    window = taps.pooled(channels, channels, (sum(sides) + 1, 1, 1, *sides), counts_padding=True)
    mean = builder.window("weigh", builder.apply(x**2, x=source, dtype="float32"), {1: window})
    factor = builder.apply((beta + alpha * x) ** gamma, x=mean, alpha=gain, beta=bias, gamma=-power)
    return builder.apply(x * y, x=source, y=factor)


def running_sum(
    builder: Builder, source: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """`numpy.cumsum`, from the end if `reverse`, and without each element's own if `exclusive`.

    Each position adds its part of its own run to the running sum of the whole runs before it.
    """
    source, size = builder.cast(source, "float32"), source.shape[axis]

    def summed(value: Value, spans: list[range], *, flips: bool) -> Value:
        count = value.shape[axis]
        rows = [tuple((count - 1 - i if flips else i, 1.0) for i in span) for span in spans]
        return builder.window("weigh", value, {axis: taps.Taps(count, tuple(rows))})

    positions = range(size)[:: -1 if reverse else 1]
    own = [range(i - i % _RUN, i + (not exclusive)) for i in positions]
    near = summed(source, own, flips=reverse)
    if size <= _RUN:
        return near
    runs = [range(start, start + _RUN) for start in range(0, size - _RUN, _RUN)]
    totals = running_sum(builder, summed(source, runs, flips=reverse), axis)
    before = [range(max(i // _RUN - 1, 0), i // _RUN) for i in positions]
    return builder.apply(x + y, x=near, y=summed(totals, before, flips=False))


def maximum(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The largest along `axes`, which stay. Those that tie for it share its gradient."""
    source.tensor.pinned = True
    peak = builder.reduce("max", axes, x=source)
    nothing = builder.reduce("sum", axes, _SLOPE_AT_TIES, x=source, y=peak)
    ties = builder.reduce("sum", axes, _TIES, x=source, y=peak)
    return builder.apply(x + y / z, x=peak, y=nothing, z=ties)


def minimum(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The smallest, likewise."""
    return builder.apply(-x, x=maximum(builder, builder.apply(-x, x=source), axes))


def euclidean_norm(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The root of the sum of squares, whose slope at zero is taken to be zero."""
    return builder.apply(_ROOT, x=builder.reduce("sum", axes, x**2, x=source))


def log_sum_exp(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """`log(sum(exp(source)))` along `axes`, which stay, without an overflow."""
    finite = sympy.Piecewise((x, abs(x) < y), (0, True))
    peak = builder.apply(finite, x=builder.reduce("max", axes, x=source), y=math.inf)
    total = builder.reduce("sum", axes, sympy.exp(x - y), x=source, y=peak)
    return builder.apply(sympy.log(x) + y, x=total, y=peak)


def softmax(builder: Builder, source: Value, axis: int, *, log: bool = False) -> Value:
    """Probabilities along `axis`, or their logarithms."""
    peak = builder.reduce("max", [axis], x=source)
    shifted = builder.apply(x - y, x=source, y=peak, dtype="float32")
    odds = builder.apply(decay(x), x=shifted)
    total = builder.reduce("sum", [axis], x=odds)
    if log:
        return builder.apply(x - y, x=shifted, y=builder.apply(sympy.log(x), x=total))
    result = builder.apply(x * y, x=odds, y=builder.apply(1 / x, x=total))
    builder.probabilities.add(result.tensor)
    return result
