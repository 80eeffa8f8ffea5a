"""Casts, and what the operators do differently on whole numbers and truth values."""

from __future__ import annotations

from collections.abc import Sequence

from convgen.network.frontends.onnx.model import dtype_of
from convgen.network.frontends.onnx.operators import arithmetic, shaping
from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import integers
from convgen.network.ir.builder import Value
from convgen.network.ir.limits import Unsupported, require
from convgen.network.ir.tensors import FLOATS, DType

_TRUTHS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}

#: These say the type of their result themselves.
_TYPED = {"Cast", "CastLike", "ArgMax", "ArgMin", "OneHot", "Mod", "Bernoulli"}

#: No result of these is larger than their inputs.
_BOUNDED = {*shaping.LOWERINGS, "Pad", "Abs", "Neg", "Sign", "Relu", "ReduceMax", "ReduceMin"}
_BOUNDED |= {"And", "Or", "Xor", "Not"}

#: Rounding shows in the result of these: it is exact unless it is too large.
_CHECKED = {"Add", "Sub", "Mul", "Where", "Clip", "Max", "Min", "ReduceL1", "ReduceSumSquare"}


def typed(call: Call, lowering: Lowering) -> Sequence[Value]:
    """A node's outputs in their types. `lowering` computes it on real numbers."""
    builder, operator = call.builder, call.node.operator

    def outputs() -> Sequence[Value]:
        return [made] if isinstance(made := lowering(call), Value) else made

    if operator in _TRUTHS:
        return [builder.cast(outputs()[0], "bool")]
    if operator in _TYPED or operator.startswith("Random"):
        return outputs()
    if (dtype := call.dtype(1 if operator == "Where" else 0)) in FLOATS:
        return outputs()
    if operator == "Div":
        return integers.divided(builder, call.value(0), call.value(1), dtype)[:1]
    if operator == "Pow":
        return [_power(call, dtype)]
    if operator in ("ReduceSum", "CumSum"):
        integers.check_sum(builder, call.value(0), arithmetic.reduced_axes(call))
    elif operator in _CHECKED:
        return [integers.checked(builder, outputs()[0], dtype)]
    elif operator not in _BOUNDED:
        raise Unsupported(f"it is not compiled for {dtype}; cast its inputs to float32")
    return [builder.cast(value, dtype) for value in outputs()]


def _power(call: Call, dtype: DType) -> Value:
    base, exponents = call.value(0), call.setting(1, "exponent") or []
    if len(exponents) != 1 or exponents[0] not in range(64):
        raise Unsupported(f"a power of {dtype} needs one whole exponent, from 0 to 63")
    result = integers.power(call.builder, base, int(exponents[0]), dtype)
    return call.builder.expand(result, call.value(1).shape)


def _remainder(call: Call) -> Value:
    if (dtype := call.dtype(0)) in FLOATS:
        raise Unsupported("it is compiled for whole numbers only")
    require(dtype != "bool", "its input is bool")
    left, right = call.values()
    return integers.divided(call.builder, left, right, dtype, floors=not call["fmod"])[1]


LOWERINGS: dict[str, Lowering] = {
    "Cast": lambda call: integers.converted(call.builder, call.value(0), dtype_of(call["to"])),
    "CastLike": lambda call: integers.converted(call.builder, call.value(0), call.dtype(1)),
    "Mod": _remainder,
}
