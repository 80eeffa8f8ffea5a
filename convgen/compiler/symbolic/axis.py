"""One axis of a convolution: its symbols, and the relation that everything is derived from."""

from __future__ import annotations

import sympy

# All are integers. They carry no assumption, so that `subs({"stride": 2})` finds them by name.

#: An input position, an output position and a tap.
i, o, k = sympy.symbols("i o k")

input_size, output_size, kernel_size = sympy.symbols("input_size output_size kernel_size")
stride, dilation = sympy.symbols("stride dilation")
pad_before, pad_after = sympy.symbols("pad_before pad_after")
output_padding, rest = sympy.symbols("output_padding rest")


def equation(left: sympy.Expr, right: sympy.Expr) -> sympy.Eq:
    """`left = right`, kept as written."""
    return sympy.Eq(left, right, evaluate=False)


#: Tap `k` of window `o` lies on position `i` of the unpadded input.
RELATION = equation(i, o * stride + k * dilation - pad_before)


def position(output: sympy.Expr | int = o, tap: sympy.Expr | int = k) -> sympy.Expr:
    """Where the relation puts `tap` of the window `output`.

    >>> position(0, 0)
    -pad_before
    """
    return RELATION.rhs.xreplace({o: sympy.sympify(output), k: sympy.sympify(tap)})


#: The last window ends `rest` positions before the padded input does, with `0 <= rest < stride`.
FIT = equation(position(output_size - 1, kernel_size - 1) + rest, input_size + pad_after - 1)
