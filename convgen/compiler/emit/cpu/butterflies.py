"""The FFT's butterflies as straight-line code, and the constants of its templates."""

from __future__ import annotations

import math
from dataclasses import dataclass

from convgen.compiler.plan.spec import LEAST_FFT_TAPS
from convgen.compiler.symbolic.fourier import RADICES, Multiple, butterfly, value_of

__all__ = ["LEAST_FFT_TAPS", "RADICES", "TURN", "spell"]

TURN = math.tau


@dataclass(frozen=True)
class Spelled:
    """A butterfly in C: named values, then the real and imaginary part of each output."""

    radix: int
    values: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]


def _signed(term: Multiple) -> str:
    factor = value_of(term.factor).evalf(20)
    scale = "" if abs(term.factor) == 1 else f"(real){abs(factor)} * "
    return f"{'-' if factor < 0 else '+'} {scale}{term.name}"


def spell(radix: int) -> Spelled:
    """The butterfly of `radix`."""
    fly = butterfly(radix)
    return Spelled(
        radix,
        tuple((step.name, f"{step.first} {_signed(step.second)}") for step in fly.steps),
        tuple((_signed(re).lstrip("+ "), _signed(im).lstrip("+ ")) for re, im in fly.outputs),
    )
