"""Which outputs and taps meet an input position: tap ranges, output ranges and stride phases."""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic.axis import (
    RELATION,
    dilation,
    equation,
    i,
    k,
    kernel_size,
    o,
    pad_before,
    position,
    rest,
    stride,
)
from convgen.compiler.symbolic.rules import (
    Derivation,
    Gcd,
    Step,
    only_integer,
    remainder,
    solve_linear,
)

_GEOMETRY = (stride, dilation, pad_before)


def _input_position() -> Derivation:
    meaning = "The input position under tap k of window o."
    steps = (Step("The relation itself.", RELATION),)
    return Derivation("input_position", meaning, (o, k, *_GEOMETRY), RELATION.rhs, steps)


def _extent() -> Derivation:
    first, last = position(tap=0), position(tap=kernel_size - 1)
    steps = (
        Step("A window starts at tap 0.", equation(i, first)),
        Step("It ends at tap kernel_size - 1. Count both ends.", equation(i, last)),
    )
    meaning = "How many input positions a window spans."
    return Derivation("extent", meaning, (kernel_size, dilation), last - first + 1, steps)


def _nearest(name: str, unknown: sympy.Symbol, *, after: bool) -> Derivation:
    """The output or tap that comes nearest to position `i` from one side."""
    spacing = position().diff(unknown)
    side, extreme = ("after", "least") if after else ("before", "greatest")
    near = equation(position(), i + rest if after else i - rest)
    expression, steps = only_integer(near, unknown, spacing)
    start = Step(f"The nearest lies rest positions {side} i, with 0 <= rest < {spacing}.", near)
    subject, given = ("o whose tap k", k) if unknown == o else ("k of window o that", o)
    meaning = f"The {extreme} {subject} lies at or {side} position i."
    return Derivation(name, meaning, (i, given, *_GEOMETRY), expression, (start, *steps))


def _phase() -> Derivation:
    near = equation(position(), i - rest)
    expression, steps = remainder(near, o, stride)
    start = Step("The nearest tap k lies rest positions before i, with 0 <= rest < stride.", near)
    meaning = "In [0, stride), and 0 exactly when tap k of some window lies on position i."
    return Derivation("phase", meaning, (i, k, *_GEOMETRY), expression, (start, *steps))


def _periods() -> tuple[Derivation, Derivation]:
    taps, outputs = sympy.symbols("tap_period output_period")
    unmoved = equation(position(o - outputs, k + taps), position())
    ratio = solve_linear(equation(sympy.expand_mul(unmoved.lhs - unmoved.rhs), 0), taps) / outputs
    steps = (
        Step("Raise k and lower o so that i stays where it is.", unmoved),
        Step("Solve, and put the fraction in lowest terms.", equation(taps / outputs, ratio)),
    )
    above, below = ratio.as_numer_denom()

    def period(symbol: sympy.Symbol, term: sympy.Expr, subject: str) -> Derivation:
        meaning = f"How far apart the {subject} that meet one input position are."
        expression = sympy.floor(term / Gcd(above, below), evaluate=False)
        return Derivation(symbol.name, meaning, (stride, dilation), expression, steps)

    return period(taps, above, "taps"), period(outputs, below, "outputs")


INPUT_POSITION = _input_position()
EXTENT = _extent()
FIRST_OUTPUT = _nearest("first_output", o, after=True)
LAST_OUTPUT = _nearest("last_output", o, after=False)
FIRST_TAP = _nearest("first_tap", k, after=True)
LAST_TAP = _nearest("last_tap", k, after=False)
PHASE = _phase()
TAP_PERIOD, OUTPUT_PERIOD = _periods()
