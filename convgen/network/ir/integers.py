"""Whole numbers and truth values, for every front end.

Loops compute in float32, which holds every whole number up to `MAX_WHOLE`. A result that may pass
that is checked, so it is exact or the step fails.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.network.ir.builder import Builder, Operand, Value
from convgen.network.ir.elementwise import x, y, z
from convgen.network.ir.functions import Trunc
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.tensors import FLOATS, MAX_WHOLE, DType

#: Written so that a NaN, which fails every comparison, is out of range too.
_TOO_LARGE = sympy.Piecewise((0, abs(x) < MAX_WHOLE), (1, True))
_NONZERO = sympy.Piecewise((0, sympy.Eq(x, 0)), (1, True))
_ROUNDS_UP = sympy.Piecewise((1, x * y < 0), (0, True))


def require_exact(constant: NDArray[Any]) -> None:
    """Refuse a constant whose whole numbers float32 would round."""
    if constant.dtype.kind in "iu" and constant.size:
        largest = max(int(constant.max()), -int(constant.min()))
        if largest > MAX_WHOLE:
            raise Unsupported(f"it computes with the whole number {largest}; the limit is 2^24")


def checked(builder: Builder, value: Value, dtype: DType) -> Value:
    """A result that is whole, as `dtype`. The step fails if it is too large to be exact."""
    builder.check(x > 0, x=builder.apply(_TOO_LARGE, derivable=False, x=value))
    return builder.cast(value, dtype)


def converted(builder: Builder, value: Value, dtype: DType) -> Value:
    """As C converts: toward zero for an integer type, and to whether it is nonzero for bool."""
    if value.dtype == dtype or (dtype in FLOATS and value.dtype in FLOATS):
        return value
    if dtype == "bool":
        return builder.apply(_NONZERO, derivable=False, dtype="bool", x=value)
    if value.dtype in FLOATS:
        whole = builder.apply(Trunc(x), derivable=False, dtype="float32", x=value)
        return checked(builder, whole, dtype)
    return builder.cast(value, dtype)


def divided(
    builder: Builder, left: Operand, right: Operand, dtype: DType, *, floors: bool = False
) -> tuple[Value, Value]:
    """The quotient, toward zero or if it `floors` down, and the remainder. Zero fails the step."""
    # A quotient of such numbers is never so near a whole one that it would round to it.
    quotient = builder.apply(Trunc(x / y), x=left, y=right)
    quotient = checked(builder, quotient, dtype)
    rest = builder.apply(x - y * z, dtype=dtype, x=left, y=right, z=quotient)
    if not floors:
        return quotient, rest
    excess = builder.apply(_ROUNDS_UP, x=rest, y=right)
    return (
        builder.apply(x - y, dtype=dtype, x=quotient, y=excess),
        builder.apply(x + y * z, dtype=dtype, x=rest, y=right, z=excess),
    )


def power(builder: Builder, base: Value, exponent: int, dtype: DType) -> Value:
    """By multiplying, since the logarithms of a general power are not exact."""
    if exponent == 0:
        return builder.cast(builder.expand(builder.value(1.0), base.shape), dtype)
    result = base
    for bit in bin(exponent)[3:]:
        result = builder.apply(x * x * y if bit == "1" else x * x, x=result, y=base)
    return checked(builder, result, dtype)


def check_sum(builder: Builder, terms: Value, axes: Collection[int]) -> None:
    """Fail the step unless a sum over `axes` is exact in whatever order it is taken."""
    checked(builder, builder.reduce("sum", axes, abs(x), x=terms), "float32")


def positions(builder: Builder, size: int, axis: int, rank: int) -> Value:
    """0 to `size - 1` along one axis, to broadcast against an array of this rank."""
    return builder.value(np.arange(size).reshape([size] + [1] * (rank - axis - 1)))
