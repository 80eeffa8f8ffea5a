"""When an axis is causal: no output holds a later input, and none lies beyond the input's end.

Position `o` of the strided side is simultaneous with position `o*stride` of the other.
"""

from __future__ import annotations

import sympy

from convgen.compiler.symbolic import sizes
from convgen.compiler.symbolic.axis import (
    dilation,
    equation,
    input_size,
    kernel_size,
    o,
    output_padding,
    pad_after,
    pad_before,
    position,
    stride,
)
from convgen.compiler.symbolic.rules import Derivation, Step, solve_linear

#: 1 for a transposed layer, and 0 for a plain one.
transposed = sympy.Symbol("transposed")


def _bound(inequality: sympy.Le, width: sympy.Symbol) -> sympy.Rel:
    """The inequality, solved for a padding's width."""
    limit = sympy.expand(solve_linear(equation(inequality.lhs, inequality.rhs), width))
    rises = (inequality.lhs - inequality.rhs).diff(width) > 0
    return (sympy.Le if rises else sympy.Ge)(width, sympy.collect(limit, dilation), evaluate=False)


def _is_causal() -> Derivation:
    now = o * stride
    reads_the_past = sympy.Le(position(tap=kernel_size - 1), now, evaluate=False)
    writes_the_future = sympy.Le(now, position(tap=0), evaluate=False)
    length = sizes.TRANSPOSED_OUTPUT_SIZE.at({output_padding: 0})
    ends_in_time = sympy.Le(length, input_size * stride, evaluate=False)
    steps = (
        Step("A window's last tap is not in its future. Solve for pad_before.", reads_the_past),
        Step("No window reaches beyond the input.", equation(pad_after, 0)),
        Step("Transposed, an input's first tap is not in its past.", writes_the_future),
        Step("And the output ends with the input. Solve for pad_after.", ends_in_time),
    )
    # The first holds for a transposed layer too: its input gradient is that plain layer.
    plain = _bound(reads_the_past, pad_before) & equation(pad_after, 0)
    upsampling = _bound(writes_the_future, pad_before) & _bound(ends_in_time, pad_after)
    cases = ((0, equation(kernel_size, 1)), (1, plain), (0, equation(transposed, 0)))
    expression = sympy.Piecewise(*cases, (1, upsampling), (0, True), evaluate=False)
    meaning = "1 if the axis has several taps and is padded to be causal, else 0."
    arguments = (kernel_size, stride, dilation, pad_before, pad_after, transposed)
    return Derivation("is_causal", meaning, arguments, expression, steps)


IS_CAUSAL = _is_causal()
