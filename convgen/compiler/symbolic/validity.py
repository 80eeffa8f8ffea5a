"""When a layer exists: conditions on one axis, beyond each number being in its range."""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic import sizes
from convgen.compiler.symbolic.axis import (
    output_padding,
)
from convgen.compiler.symbolic.rules import Step


def conditions(transposed: bool) -> tuple[Step, ...]:
    """What must hold on every axis of a layer, each with its reason."""
    if not transposed:
        # A floor is not negative exactly when its numerator is not.
        (last_window,) = sizes.OUTPUT_SIZE.expression.atoms(sympy.floor)
        room = last_window.args[0].as_numer_denom()[0]
        return (Step("One window fits the padded input, so output_size >= 1.", _at_least(room, 0)),)
    size, limit = sizes.TRANSPOSED_OUTPUT_SIZE.expression, sizes.OUTPUT_PADDING_LIMIT
    return (
        Step("Cropping leaves some output.", _at_least(size, 1)),
        Step("The last window fits.", _at_least(output_padding, 0)),
        Step(limit.steps[0].text, sympy.Le(output_padding, limit.expression, evaluate=False)),
    )


def _at_least(value: sympy.Expr, least: sympy.Expr | int) -> sympy.Ge:
    return sympy.Ge(value, least, evaluate=False)
