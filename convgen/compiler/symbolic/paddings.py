"""Named paddings: each is defined by what it achieves, and its width is solved for."""

from __future__ import annotations

from dataclasses import dataclass

import sympy

from convgen.compiler.symbolic.axis import (
    FIT,
    dilation,
    equation,
    input_size,
    kernel_size,
    o,
    output_size,
    pad_after,
    pad_before,
    position,
    rest,
    stride,
)
from convgen.compiler.symbolic.rules import Derivation, Step, greatest, only_integer, solve_linear

_SAME_ARGUMENTS = (input_size, kernel_size, stride, dilation)
_TOTAL = sympy.Symbol("same_padding")


def _full_padding() -> Derivation:
    touching = equation(position(0, kernel_size - 1), 0)
    width = solve_linear(touching, pad_before)
    steps = (Step("The first window's last tap lies on position 0. Solve.", touching),)
    meaning = "The width of 'full' padding on each side, and of 'causal' padding before."
    return Derivation("full_padding", meaning, (kernel_size, dilation), width, steps)


def _same_size() -> Derivation:
    covering = equation(o * stride, input_size + rest)
    count, steps = only_integer(covering, o, stride)
    start = Step("'Same' has one output for each stride, or part of one, of the input.", covering)
    meaning = "The output size that defines 'same' padding."
    return Derivation("same_size", meaning, (input_size, stride), count, (start, *steps))


def _same_transposed_size() -> Derivation:
    whole = equation(input_size, SAME_SIZE.expression.args[0].xreplace({input_size: output_size}))
    steps = (Step("The greatest size that 'same' takes to input_size needs no rounding.", whole),)
    meaning = "The output size of a transposed 'same' layer, unless another is asked for."
    size = solve_linear(whole, output_size)
    return Derivation("same_transposed_size", meaning, (input_size, stride), size, steps)


def _same_padding() -> Derivation:
    values = {output_size: SAME_SIZE.expression, rest: sympy.S.Zero, pad_after: _TOTAL - pad_before}
    exact = equation(FIT.lhs.xreplace(values), FIT.rhs.xreplace(values))
    total = solve_linear(exact, _TOTAL)
    steps = (
        Step("The last of same_size windows fits with nothing to spare.", exact),
        Step("Solve. Padding is never negative: what is left is rest.", equation(_TOTAL, total)),
    )
    meaning = "The width of 'same' padding, both sides together."
    return Derivation(_TOTAL.name, meaning, _SAME_ARGUMENTS, greatest(0, total), steps)


def _same_halves() -> tuple[Derivation, Derivation]:
    split = equation(2 * pad_before + rest, _TOTAL)
    half, steps = only_integer(split, pad_before, sympy.Integer(2))
    start = Step("The sides are equal but for an odd unit, rest, which goes after.", split)
    remaining = Step("The other side has the remainder.", equation(pad_after, _TOTAL - pad_before))
    total = SAME_PADDING.expression
    before = half.func(half.args[0].xreplace({_TOTAL: total}), evaluate=False)
    return (
        Derivation(
            "same_pad_before",
            "The width of 'same' padding before, and of 'same_lower' padding after.",
            _SAME_ARGUMENTS,
            before,
            (start, *steps),
        ),
        Derivation(
            "same_pad_after",
            "The width of 'same' padding after, and of 'same_lower' padding before.",
            _SAME_ARGUMENTS,
            total - before,
            (remaining,),
        ),
    )


FULL_PADDING = _full_padding()
SAME_SIZE = _same_size()
SAME_TRANSPOSED_SIZE = _same_transposed_size()
SAME_PADDING = _same_padding()
SAME_PAD_BEFORE, SAME_PAD_AFTER = _same_halves()


@dataclass(frozen=True)
class NamedPadding:
    """The widths that a name stands for. `None` is no padding."""

    before: Derivation | None
    after: Derivation | None

    @property
    def calls(self) -> tuple[str, ...]:
        """Both widths as calls of the printed relations, which C and Python spell alike."""
        return tuple(
            f"{width.name}({', '.join(map(str, width.arguments))})" if width else "0"
            for width in (self.before, self.after)
        )


NAMED_PADDINGS = {
    "valid": NamedPadding(None, None),
    "full": NamedPadding(FULL_PADDING, FULL_PADDING),
    "causal": NamedPadding(FULL_PADDING, None),
    "same": NamedPadding(SAME_PAD_BEFORE, SAME_PAD_AFTER),
    "same_lower": NamedPadding(SAME_PAD_AFTER, SAME_PAD_BEFORE),
}
