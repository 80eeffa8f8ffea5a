"""When a layer exists: conditions on one axis, beyond each number being in its range."""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic import modes, sizes
from convgen.compiler.symbolic.axis import (
    input_size,
    output_padding,
    output_size,
    pad_after,
    pad_before,
)
from convgen.compiler.symbolic.rules import Step, greatest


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


def mode_conditions(transposed: bool) -> tuple[Step, ...]:
    """What the padding modes that reach through the padded array need besides."""
    size = {modes.size: output_size if transposed else input_size}
    return tuple(
        Step(
            f"Only with '{name}' padding: no source lies beyond the other end.",
            sympy.Le(greatest(pad_before, pad_after), limit.at(size), evaluate=False),
        )
        for name, limit in modes.LIMITS.items()
    )


def _at_least(value: sympy.Expr, least: sympy.Expr | int) -> sympy.Ge:
    return sympy.Ge(value, least, evaluate=False)
