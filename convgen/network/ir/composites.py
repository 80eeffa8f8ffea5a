"""Functions that take several elementwise operations and reductions, for every front end."""

from __future__ import annotations

import math
from collections.abc import Collection

import sympy

from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.elementwise import alpha, x, y, z

_DROPOUT = sympy.Piecewise((0, y < alpha), (x * z, True))
_TIES = sympy.Piecewise((1, sympy.Eq(x, y)), (0, True))
_SLOPE_AT_TIES = sympy.Piecewise((x - y, sympy.Eq(x, y) & (abs(y) < alpha)), (0, True))
_ROOT = sympy.Piecewise((0, x <= 0), (sympy.sqrt(x), True))


def dropout(builder: Builder, source: Value, ratio: float, stream: int | None = None) -> Value:
    """Zero with the probability `ratio`, and otherwise scaled up."""
    gain = 1 / (1 - ratio) if ratio < 1 else 0.0
    draws = builder.uniform(source, stream)
    return builder.apply(_DROPOUT, x=source, y=draws, z=gain, alpha=ratio)


def maximum(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The largest along `axes`, which stay. Those that tie for it share its gradient."""
    source.tensor.pinned = True
    peak = builder.reduce("max", axes, x=source)
    nothing = builder.reduce("sum", axes, _SLOPE_AT_TIES, x=source, y=peak, alpha=math.inf)
    ties = builder.reduce("sum", axes, _TIES, x=source, y=peak)
    return builder.apply(x + y / z, x=peak, y=nothing, z=ties)


def minimum(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The smallest, likewise."""
    return builder.apply(-x, x=maximum(builder, builder.apply(-x, x=source), axes))


def euclidean_norm(builder: Builder, source: Value, axes: Collection[int]) -> Value:
    """The root of the sum of squares, whose slope at zero is taken to be zero."""
    return builder.apply(_ROOT, x=builder.reduce("sum", axes, x**2, x=source))


def softmax(builder: Builder, source: Value, axis: int, *, log: bool = False) -> Value:
    """Probabilities along `axis`, or their logarithms."""
    peak = builder.reduce("max", [axis], x=source)
    shifted = builder.apply(x - y, x=source, y=peak, dtype="float32")
    odds = builder.apply(sympy.exp(x), x=shifted)
    total = builder.reduce("sum", [axis], x=odds)
    if log:
        return builder.apply(x - y, x=shifted, y=builder.apply(sympy.log(x), x=total))
    result = builder.apply(x / y, x=odds, y=total)
    builder.probabilities.add(result.tensor)
    return result
