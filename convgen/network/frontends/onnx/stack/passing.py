"""Which input sizes pass. The conditions repeat with the strides, so trying a few periods tells."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.network.frontends.onnx.stack.following import Stack
from convgen.network.frontends.onnx.stack.tracks import MAX_PERIOD, SIZE

#: Far less than any fraction that a size is floored from, and far more than its rounding.
_NUDGE = 2**-24


@dataclass(frozen=True)
class Sizes:
    """Each of `starts` plus any multiple of `period`, and the sizes in `others`."""

    period: int
    starts: tuple[int, ...]
    others: tuple[int, ...] = ()

    def __contains__(self, size: int) -> bool:
        reached = (size >= start and (size - start) % self.period == 0 for start in self.starts)
        return size in self.others or any(reached)


def value(expression: sympy.Expr, size: Any) -> Any:
    """At one input size, or at an array of them."""
    return _function(expression)(np.asarray(size, np.float64))


@cache
def _function(expression: sympy.Expr) -> Any:
    rounding = {
        "floor": lambda number: np.floor(number + _NUDGE),
        "ceil": lambda number: np.ceil(number - _NUDGE),
    }
    return sympy.lambdify(SIZE, expression, [rounding, "numpy"])


def passing(stack: Stack, origin: int, given: int | None) -> tuple[Sizes, Sizes]:
    """The sizes of one axis that run, and those of them that leave nothing over."""
    own = [track for _, tracks in stack.layers for track in tracks if track.origin == origin]
    period = min(math.lcm(1, *(track.stride.numerator for track in own)), MAX_PERIOD)
    reach = max([given or 0, *(2 * track.field for track in own)])
    sizes = np.arange(1, min(reach, 8 * MAX_PERIOD) + 4 * period + 1)
    runs = np.ones(len(sizes), bool)
    for size in {track.size for track in own}:
        runs &= value(size, sizes) >= 1
    runs &= _all_zero((c.value for c in stack.skips if c.origin == origin), sizes)
    exact = runs & _all_zero((c.value for c in stack.left_over if c.origin == origin), sizes)
    return _described(runs, period), _described(exact, period)


def _all_zero(expressions: Iterable[sympy.Expr], sizes: NDArray[Any]) -> NDArray[np.bool_]:
    holds = np.ones(len(sizes), bool)
    for expression in set(expressions):
        holds &= value(expression, sizes) == 0
    return holds


def _described(holds: NDArray[np.bool_], period: int) -> Sizes:
    """`holds[i]` is about the size i + 1."""
    tail = holds[-2 * period :]
    divisors = (d for d in range(1, period + 1) if period % d == 0)
    period = next((d for d in divisors if (tail[d:] == tail[:-d]).all()), period)
    padded = np.concatenate([np.zeros(-len(holds) % period, bool), holds]).reshape(-1, period)
    lasting = np.logical_and.accumulate(padded[::-1])[::-1].ravel()[-len(holds) :]
    starts = lasting & ~np.concatenate([np.zeros(period, bool), lasting[:-period]])
    found = (tuple((np.flatnonzero(which) + 1).tolist()) for which in (starts, holds & ~lasting))
    return Sizes(period, *found)
