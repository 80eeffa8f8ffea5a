"""The polynomials behind the vector functions, each fitted to the function itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

_POINTS = 200


@dataclass(frozen=True)
class Series:
    """Coefficients, lowest first. `log_2` is split so that its first part multiplies exactly."""

    expm1: tuple[float, ...]
    erf: tuple[float, ...]
    atanh: tuple[float, ...]
    log_2: tuple[float, float]
    log2_e: float = 1 / math.log(2)
    erf_limit: float = 4.0  # beyond it, erf rounds to 1


@cache
def series() -> Series:
    """`templates/network/run/functions.h.j2` says how each is used."""
    reach, head = math.log(2) / 2, round(math.log(2) * 512) / 512
    return Series(
        expm1=_fitted(lambda r: (math.expm1(r) - r) / r**2, -reach, reach, 5),
        erf=_fitted(
            lambda a: -math.log(math.erfc(a)) / a,
            0,
            Series.erf_limit,
            8,
            weight=lambda a: a * math.erfc(a) / math.erf(a),
        ),
        atanh=_fitted(lambda z: 2 * math.atanh(z**0.5) / z**0.5, 0, (3 - 8**0.5) ** 2, 3),
        log_2=(head, math.log(2) - head),
    )


def _fitted(
    function: Callable[[float], float],
    low: float,
    high: float,
    degree: int,
    weight: Callable[[float], float] = lambda _: 1,
) -> tuple[float, ...]:
    """Least squares at Chebyshev's points, which comes close to the smallest largest error."""
    points = low + (high - low) * (np.polynomial.chebyshev.chebpts1(_POINTS) + 1) / 2
    values, weights = ([f(point) for point in points] for f in (function, weight))
    return tuple(map(float, Polynomial.fit(points, values, degree, w=weights).convert().coef))
