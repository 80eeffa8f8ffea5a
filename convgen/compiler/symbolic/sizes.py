"""Sizes: everything that follows from the last window fitting the padded input."""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic.axis import (
    FIT,
    RELATION,
    dilation,
    equation,
    input_size,
    k,
    kernel_size,
    o,
    output_padding,
    output_size,
    pad_after,
    pad_before,
    position,
    rest,
    stride,
)
from convgen.compiler.symbolic.rules import (
    Derivation,
    Step,
    greatest,
    only_integer,
    remainder,
    solve_linear,
)

_GEOMETRY = (kernel_size, stride, dilation, pad_before, pad_after)

#: A transposed layer is the adjoint of the plain one whose input is its output.
TRANSPOSE = {input_size: output_size, output_size: input_size, rest: output_padding}

_LAST_WINDOW = Step(
    "The last window, o = output_size - 1, leaves 0 <= rest < stride of the padded input.",
    equation(FIT.lhs.xreplace({output_size: o + 1}), FIT.rhs),
)
_TRANSPOSED_FIT = Step(
    "The last window fits as in a plain layer, with the sizes swapped and output_padding as rest.",
    equation(FIT.lhs.xreplace(TRANSPOSE), FIT.rhs.xreplace(TRANSPOSE)),
)


def _padded_size() -> Derivation:
    first, last = position(0, 0), FIT.rhs
    text = "Count from the first window's first tap to the last position that a window may cover."
    steps = (Step(text, equation(sympy.Symbol("padded_size"), last - first + 1)),)
    meaning = "The size of the padded input."
    arguments = (input_size, pad_before, pad_after)
    return Derivation("padded_size", meaning, arguments, last - first + 1, steps)


def _output_size() -> Derivation:
    last, steps = only_integer(_LAST_WINDOW.formula, o, stride)
    meaning = "How many windows fit the padded input."
    arguments = (input_size, *_GEOMETRY)
    return Derivation("output_size", meaning, arguments, last + 1, (_LAST_WINDOW, *steps))


def _output_padding() -> Derivation:
    left_over, steps = remainder(_LAST_WINDOW.formula, o, stride)
    meaning = "What the last window leaves over, and so what the input gradient has to add."
    arguments = (input_size, *_GEOMETRY)
    return Derivation("output_padding", meaning, arguments, left_over, (_LAST_WINDOW, *steps))


def _transposed(
    unknown: sympy.Symbol, meaning: str, arguments: tuple[sympy.Symbol, ...]
) -> Derivation:
    solution = solve_linear(_TRANSPOSED_FIT.formula, unknown)
    steps = (_TRANSPOSED_FIT, Step(f"Solve for {unknown}.", equation(unknown, solution)))
    return Derivation(f"transposed_{unknown}", meaning, arguments, solution, steps)


def _output_padding_limit() -> Derivation:
    spacings = greatest(position().diff(o), position().diff(k))
    text = (
        "output_padding is the rest of a last window. That is below the stride, or below the "
        "dilation in a weight gradient, which swaps the two."
    )
    steps = (Step(text, sympy.Lt(output_padding, spacings, evaluate=False)),)
    meaning = "The greatest output_padding that a transposed layer takes."
    return Derivation("output_padding_limit", meaning, (stride, dilation), spacings - 1, steps)


def _exchange() -> dict[sympy.Symbol, sympy.Symbol]:
    """The renaming under which outputs become taps, and taps become outputs."""
    pairs = ((o, k), (position().diff(o), position().diff(k)), (output_size, kernel_size))
    return {a: b for pair in pairs for a, b in (pair, pair[::-1])}


#: The relation is unchanged by this, so the weight gradient is a convolution too.
EXCHANGE = _exchange()


def _weight_crop() -> Derivation:
    taps = sympy.Symbol("taps")
    produced = OUTPUT_SIZE.at(EXCHANGE)
    steps = (
        Step(
            "The relation is the same with o and k, and stride and dilation, exchanged.",
            equation(RELATION.lhs, RELATION.rhs.xreplace(EXCHANGE)),
        ),
        Step(
            "So the weight gradient is a convolution whose kernel has output_size taps. "
            "The formula of output_size says how many values that gives; kernel_size are wanted.",
            equation(taps, produced),
        ),
    )
    meaning = "How many values to drop from the end of the weight gradient's convolution."
    arguments = (input_size, output_size, *_GEOMETRY)
    return Derivation("weight_crop", meaning, arguments, produced - kernel_size, steps)


def _input_crop() -> Derivation:
    produced = OUTPUT_SIZE.at(TRANSPOSE)
    text = (
        "The input gradient is a plain convolution of grad_output. The formula of a plain "
        "output_size says how many values that gives; input_size are wanted."
    )
    steps = (Step(text, equation(sympy.Symbol("windows"), produced)),)
    meaning = "How many values to drop from the end of a transposed layer's input gradient."
    arguments = (input_size, output_size, *_GEOMETRY)
    return Derivation("input_crop", meaning, arguments, produced - input_size, steps)


PADDED_SIZE = _padded_size()
OUTPUT_SIZE = _output_size()
OUTPUT_PADDING = _output_padding()
TRANSPOSED_OUTPUT_SIZE = _transposed(
    output_size,
    "The size of a transposed layer's output.",
    (input_size, *_GEOMETRY, output_padding),
)
TRANSPOSED_OUTPUT_PADDING = _transposed(
    output_padding,
    "The output_padding that takes a transposed layer to output_size.",
    (input_size, output_size, *_GEOMETRY),
)
OUTPUT_PADDING_LIMIT = _output_padding_limit()
WEIGHT_CROP = _weight_crop()
INPUT_CROP = _input_crop()
