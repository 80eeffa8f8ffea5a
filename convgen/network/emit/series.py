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
    """Coefficients, lowest first. Of `log_2` and `pi`, the first part multiplies exactly."""

    exp2: tuple[float, ...]
    expm1: tuple[float, ...]
    erf: tuple[float, ...]
    normal_tail: tuple[float, ...]
    atanh: tuple[float, ...]
    atan: tuple[float, ...]
    sin: tuple[float, ...]
    log_2: tuple[float, float]
    pi: tuple[float, float]
    log2_e: float = 1 / math.log(2)
    erf_limit: float = 4.0  # beyond it, erf rounds to 1
    sin_limit: float = 2.0**17  # beyond it, x / pi is too rough in float32


@cache
def series() -> Series:
    """`templates/network/run/functions.h.j2` says how each is used."""
    reach, head = math.log(2) / 2, round(math.log(2) * 512) / 512
    pi_head = round(math.pi * 2**30) / 2**30
    return Series(
        exp2=_fitted(lambda f: (2**f - 1) / f, 0, 1, 4, weight=lambda f: f / 2**f),
        expm1=_fitted(lambda r: (math.expm1(r) - r) / r**2, -reach, reach, 5),
        erf=_fitted(
            lambda a: -math.log(math.erfc(a)) / a,
            0,
            Series.erf_limit,
            8,
            weight=lambda a: a * math.erfc(a) / math.erf(a),
        ),
        # Its last coefficient is negative, so the tail keeps falling beyond the fitted range.
        normal_tail=_fitted(
            lambda a: math.log2(math.erfc(a / 2**0.5)) / a,
            0,
            6,
            7,
            weight=lambda a: a * math.erfc(a / 2**0.5),
        ),
        atanh=_fitted(lambda z: 2 * math.atanh(z**0.5) / z**0.5, 0, (3 - 8**0.5) ** 2, 3),
        atan=_fitted(lambda z: (math.atan(z**0.5) / z**0.5 - 1) / z, 0, 1, 7, weight=abs),
        sin=_fitted(lambda z: (math.sin(z**0.5) / z**0.5 - 1) / z, 0, 1.6**2, 3, weight=abs),
        log_2=(head, math.log(2) - head),
        pi=(pi_head, math.pi - pi_head + math.sin(math.pi)),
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
