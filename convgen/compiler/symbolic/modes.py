"""Padding modes: which input position a padded one repeats, however far out it lies.

Each mode is one equation for either end of the input. As in `numpy.pad`, a source that is still
outside the input is subject to them again.
"""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic.axis import equation, i, pad_before, rest
from convgen.compiler.symbolic.rules import Derivation, Step, greatest, remainder, solve_linear

size, source, mode = sympy.symbols("size source mode")
_turns, _period = sympy.symbols("turns period")

#: The index of a mode is its number in the C interface.
MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")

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
    "symmetric": (
        "The edge and its neighbour outside lie midway between a position and its source.",
        equation(i + source, _FIRST + (_FIRST - 1)),
        equation(i + source, _LAST + (_LAST + 1)),
    ),
}


def _cases(*cases: tuple[sympy.Expr, sympy.Basic | bool]) -> sympy.Expr:
    return sympy.Piecewise(*cases, evaluate=False)


def _moves(name: str) -> tuple[sympy.Expr, sympy.Expr]:
    """Where the equations send a position before the input, and one after it."""
    _, before, after = _DEFINITIONS[name]
    return solve_linear(before, source), solve_linear(after, source)


def _slope(name: str) -> int:
    """-1 for a mirror, 1 for a shift, and 0 where every position has one source."""
    return int(_moves(name)[0].diff(i))


def _repeat(name: str) -> Derivation:
    before, after = _moves(name)
    if _slope(name) == 0:
        step, period = Step("Neighbours have the same source.", equation(_period, 1)), sympy.S.One
    elif _slope(name) > 0:
        step, period = Step("The equation is a shift.", equation(i + _period, before)), before - i
    else:
        shift = equation(i + _period, after.xreplace({i: before}))
        step = Step("One mirror after the other is a shift. A single position repeats.", shift)
        period = solve_linear(shift, _period)
        period = period if period.xreplace({size: 1}) > 0 else greatest(1, period)
    meaning = f"After how many positions the '{name}' padding of either side repeats itself."
    return Derivation(f"{name}_period", meaning, (size,), period, (step,))


def _reach(name: str) -> Derivation:
    outermost = _moves(name)[0].xreplace({i: -pad_before})
    reached = equation(outermost, _LAST if _slope(name) < 0 else _FIRST)
    steps = (Step("The outermost position's source reaches the end of the input.", reached),)
    meaning = f"The widest '{name}' padding that passes through the input only once."
    return Derivation(f"{name}_reach", meaning, (size,), solve_linear(reached, pad_before), steps)


def _far_source(name: str) -> tuple[sympy.Expr, tuple[Step, ...]]:
    """The source of any position at all, which takes a division."""
    period = PERIODS[name]
    whole = equation(i, _turns * _period + rest)
    within, _ = remainder(whole, _turns, _period)
    within = sympy.Mod(within.args[0], period.expression, evaluate=False)
    steps = (*period.steps, Step("Further out, drop whole periods: 0 <= rest < period.", whole))
    if _slope(name) > 0:
        return within, steps
    mirrored = _moves(name)[1]
    nearer = equation(source, sympy.Min(rest, mirrored.xreplace({i: rest}), evaluate=False))
    step = Step("Of what is left and its mirror image, the lesser is in the input.", nearer)
    return sympy.Min(within, mirrored + i - within, evaluate=False), (*steps, step)


def _source(name: str) -> Derivation:
    text, *equations = _DEFINITIONS[name]
    steps = [Step(f"{text} Before the input:", equations[0]), Step("After it:", equations[1])]
    before, after = _moves(name)
    cases = [
        (before, sympy.Lt(i, _FIRST, evaluate=False)),
        (after, sympy.Gt(i, _LAST, evaluate=False)),
    ]
    if name in REACHES:
        reach = REACHES[name].expression
        far, more = _far_source(name)
        outside = sympy.Lt(i, -reach, evaluate=False) | sympy.Gt(i, _LAST + reach, evaluate=False)
        cases.insert(0, (far, outside))
        steps += more
    meaning = f"The position in [0, size) that '{name}' padding reads for position i."
    return Derivation(f"{name}_source", meaning, (i, size), _cases(*cases, (i, True)), tuple(steps))


def _by_mode(relations: dict[str, Derivation], otherwise: sympy.Expr) -> sympy.Expr:
    cases = [(r.expression, equation(mode, MODES.index(name))) for name, r in relations.items()]
    return _cases(*cases, (otherwise, True))


PERIODS = {name: _repeat(name) for name in _DEFINITIONS}
REACHES = {name: _reach(name) for name in _DEFINITIONS if _slope(name)}
SOURCES = {name: _source(name) for name in _DEFINITIONS}
PADDED_SOURCE = Derivation(
    "padded_source",
    "The position that padding mode number `mode` reads for i; with zeros, i itself.",
    (i, size, mode),
    _by_mode(SOURCES, i),
    (),
)
PADDED_PERIOD = Derivation(
    "padded_period",
    "After how many positions either side's padding repeats itself, in mode number `mode`.",
    (size, mode),
    _by_mode(PERIODS, sympy.S.One),
    (),
)
