"""Sums, extremes, norms and softmax."""

from __future__ import annotations

import math

import sympy
from sympy import Piecewise

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.ir import composites, integers, taps
from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.elementwise import OPERATORS, x, y
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.tensors import FLOATS

#: A root whose slope at zero is zero, as PyTorch's standard deviation has.
_ROOT = Piecewise((0, x <= 0), (sympy.sqrt(x), True))


def _sum(call: Arguments) -> Value:
    if call.dtype not in FLOATS:
        if call.dtype == "bool" or call["self"].dtype.is_floating_point:
            raise Unsupported("it converts each term before it adds")
        integers.check_sum(call.builder, call.value(), call.axes())
    return call.builder.reduce("sum", call.axes(), x=call.value())


def _any_or_all(call: Arguments) -> Value:
    if call["dim"] == []:
        raise Unsupported("it reduces no axis")
    is_zero = OPERATORS["Equal"].subs(y, 0)
    term = is_zero if call.name == "all" else 1 - is_zero
    found = call.builder.reduce("max", call.axes(), term, x=call.value())
    return call.builder.apply(1 - x if call.name == "all" else x, x=found, dtype="bool")


def _extreme(call: Arguments) -> Value:
    builder, source, axes = call.builder, call.value(), call.axes()
    is_max = call.name.endswith("max")
    if call.name.startswith("a") or call["dim"] is None:
        return (composites.maximum if is_max else composites.minimum)(builder, source, axes)
    # With an axis, `max` gives the whole gradient to the first of those that tie.
    whole = {axis: taps.Taps(n := source.shape[axis], (_each(n),)) for axis in axes}
    if is_max:
        return builder.window("max", source, whole)
    return builder.apply(-x, x=builder.window("max", builder.apply(-x, x=source), whole))


def _each(size: int) -> tuple[taps.Tap, ...]:
    return tuple((position, 1.0) for position in range(size))


def _spread(call: Arguments) -> list[Value]:
    builder, source = call.builder, call.value()
    mean, variance = builder.moments(source, call.axes())
    if correction := 1 if call["correction"] is None else call["correction"]:
        if source.tensor.size // variance.tensor.size <= correction:
            raise Unsupported("it has no degrees of freedom")
        count = builder.count(source, variance)
        freedom = builder.apply(x - y, x=count, y=correction)
        variance = builder.apply(x * y, x=variance, y=builder.apply(x / y, x=count, y=freedom))
    return [builder.apply(_ROOT, x=variance) if call.name.startswith("std") else variance, mean]


def _norm(call: Arguments) -> Value:
    order = call["ord"]
    if order == 1:
        return call.builder.reduce("sum", call.axes(), abs(x), x=call.value())
    if order == 2:
        return composites.euclidean_norm(call.builder, call.value(), call.axes())
    raise Unsupported(f"its order is {order}, not 1 or 2")


def _softmax(call: Arguments) -> Value:
    source, axis = call.value(), call.axis()
    if call.name == "_safe_softmax":
        return masked_softmax(call.builder, source, axis)
    return composites.softmax(call.builder, source, axis, log=call.name == "_log_softmax")


def masked_softmax(builder: Builder, source: Value, axis: int) -> Value:
    """Zeros, and not NaN, where a mask has left nothing but minus infinity."""
    peak = builder.reduce("max", [axis], x=source)
    is_masked = builder.apply(OPERATORS["Equal"], x=peak, y=-math.inf)
    source = builder.apply(OPERATORS["Where"], x=is_masked, y=0.0, z=source, dtype="float32")
    return builder.apply(x * (1 - y), x=composites.softmax(builder, source, axis), y=is_masked)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("any", "all"), _any_or_all),
    **dict.fromkeys(("amax", "amin", "max", "min"), _extreme),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), _spread),
    **dict.fromkeys(("_softmax", "_log_softmax", "_safe_softmax"), _softmax),
    "cumsum": lambda call: composites.running_sum(call.builder, call.value(), call.axis()),
    "linalg_vector_norm": _norm,
    "logsumexp": lambda call: composites.log_sum_exp(call.builder, call.value(), call.axes()),
    "mean": lambda call: call.builder.mean(call.value(), call.axes()),
    "sum": _sum,
}
