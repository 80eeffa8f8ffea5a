"""Padding modes: which input position a padded one repeats, and how wide that lets padding be."""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic.axis import equation, i, pad_before
from convgen.compiler.symbolic.rules import Derivation, Step, solve_linear

size, source, mode = sympy.symbols("size source mode")

#: The index of a mode is its number in the C interface.
MODES = ("zeros", "reflect", "replicate", "circular")

_FIRST, _LAST = sympy.S.Zero, size - 1

#: What each mode means, and its equations before and after the input.
_DEFINITIONS = {
    "reflect": (
        "The edge lies midway between a position and its source.",
        equation(i + source, 2 * _FIRST),
        equation(i + source, 2 * _LAST),
    ),
    "replicate": ("The source is the edge.", equation(source, _FIRST), equation(source, _LAST)),
    "circular": (
        "The source lies one whole input further in.",
        equation(source - i, size),
        equation(i - source, size),
    ),
}


def _cases(*cases: tuple[sympy.Expr, sympy.Basic | bool]) -> sympy.Expr:
    return sympy.Piecewise(*cases, evaluate=False)


def _source(name: str) -> Derivation:
    text, before, after = _DEFINITIONS[name]
    expression = _cases(
        (solve_linear(before, source), sympy.Lt(i, _FIRST, evaluate=False)),
        (solve_linear(after, source), sympy.Gt(i, _LAST, evaluate=False)),
        (i, True),
    )
    steps = (Step(f"{text} Before the input:", before), Step("After it:", after))
    meaning = f"The position in [0, size) that '{name}' padding reads for position i."
    return Derivation(f"{name}_source", meaning, (i, size), expression, steps)


def _limit(name: str) -> Derivation:
    outermost = solve_linear(_DEFINITIONS[name][1], source).xreplace({i: -pad_before})
    reached = equation(outermost, _LAST if outermost.diff(pad_before) > 0 else _FIRST)
    steps = (Step("The outermost position's source reaches the end of the input.", reached),)
    meaning = f"The widest '{name}' padding on either side."
    return Derivation(f"{name}_limit", meaning, (size,), solve_linear(reached, pad_before), steps)


def _padded_source() -> Derivation:
    cases = [(SOURCES[name].expression, equation(mode, MODES.index(name))) for name in SOURCES]
    meaning = "The position that padding mode number `mode` reads for i; with zeros, i itself."
    return Derivation("padded_source", meaning, (i, size, mode), _cases(*cases, (i, True)), ())


SOURCES = {name: _source(name) for name in _DEFINITIONS}
LIMITS = {name: _limit(name) for name in ("reflect", "circular")}
PADDED_SOURCE = _padded_source()
