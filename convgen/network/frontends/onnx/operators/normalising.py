"""The normalisations: moments over some axes, then a shift and a scale."""

from __future__ import annotations

from math import prod

import numpy as np
import sympy

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.elementwise import alpha, beta, gamma, x, y, z
from convgen.network.ir.limits import require

_PRECISION = 1 / sympy.sqrt(x + y)
_BLEND = alpha * x + beta * y
_UNBIASED = sympy.Piecewise((x * y / (y - 1), y > 1), (x, True))


def _normalised(
    call: Call, source: Value, moments: tuple[Value, Value], scale: Value, bias: Value
) -> Value:
    """The mean goes first: folded into the bias, a large one would cancel the result's digits."""
    builder, (mean, variance) = call.builder, moments
    precision = builder.apply(_PRECISION, x=variance, y=float(call["epsilon"]))
    if prod(np.broadcast_shapes(precision.shape, scale.shape)) < source.tensor.size:
        gain = builder.apply(x * y, x=precision, y=scale)
        return builder.apply((x - y) * z + beta, x=source, y=mean, z=gain, beta=bias)
    formula = (x - y) * z * gamma + beta
    return builder.apply(formula, x=source, y=mean, z=precision, gamma=scale, beta=bias)


def _by_channel(call: Call, slot: int, source: Value) -> Value:
    given = call.value(slot)
    require(source.ndim >= 2, f"its input has shape {source.shape}, and so no channels")
    require(
        given.shape == source.shape[1:2],
        f"input {slot} has shape {given.shape}, but there are {source.shape[1]} channels",
    )
    return call.builder.reshape(given, [source.shape[1]] + [1] * (source.ndim - 2))


def _batch(call: Call) -> list[Value]:
    builder, source = call.builder, call.value(0)
    scale, bias, mean, variance = (_by_channel(call, slot, source) for slot in range(1, 5))
    learns = bool(call.get("training_mode", len(call.node.outputs) > 1))
    call.within.depends_on_mode |= learns
    if not (learns and call.within.training):
        result = _normalised(call, source, (mean, variance), scale, bias)
        return [result, call.value(3), call.value(4)]
    moments = builder.moments(source, [0, *range(2, source.ndim)])
    flat = [builder.reshape(moment, source.shape[1:2]) for moment in moments]
    # PyTorch tracks the unbiased variance, where the node's own outputs have the biased one.
    unbiased = builder.apply(_UNBIASED, x=flat[1], y=builder.count(source, flat[1]))
    momentum, updates = float(call["momentum"]), call.within.updates
    for old, new in ((call.value(3), flat[0]), (call.value(4), unbiased)):
        if old.tensor.home and old.tensor.home.space == "values":
            updates[old.tensor] = _blend(builder, updates.get(old.tensor, old), new, momentum)
    running = [_blend(builder, call.value(3 + i), flat[i], momentum) for i in range(2)]
    return [_normalised(call, source, moments, scale, bias), *running]


def _blend(builder: Builder, old: Value, new: Value, momentum: float) -> Value:
    return builder.apply(_BLEND, x=old, y=new, alpha=momentum, beta=1 - momentum)


def _instance(call: Call) -> Value:
    source = call.value(0)
    scale, bias = (_by_channel(call, slot, source) for slot in (1, 2))
    moments = call.builder.moments(source, range(2, source.ndim))
    return _normalised(call, source, moments, scale, bias)


def _group(call: Call) -> Value:
    builder, source, groups = call.builder, call.value(0), call["num_groups"]
    require(
        source.ndim >= 2 and groups >= 1 and source.shape[1] % groups == 0,
        f"{groups} groups do not divide the channels of shape {source.shape}",
    )
    shape = (source.shape[0], groups, source.shape[1] // groups, prod(source.shape[2:]))
    grouped = builder.reshape(source, shape)
    # Before opset 21 there is one scale for each group, and since then one for each channel.
    scale, bias = (
        builder.reshape(given, (groups, 1 if given.shape == (groups,) else shape[2], 1))
        for given in call.values()[1:]
    )
    result = _normalised(call, grouped, builder.moments(grouped, (2, 3)), scale, bias)
    return builder.reshape(result, source.shape)


def _layer(call: Call) -> list[Value]:
    builder, source = call.builder, call.value(0)
    mean, variance = builder.moments(source, range(call.axis(source.ndim), source.ndim))
    result = _normalised(call, source, (mean, variance), call.value(1), call.value(2, 0.0))
    return [result, mean, builder.apply(_PRECISION, x=variance, y=float(call["epsilon"]))]


def _root_mean_square(call: Call) -> Value:
    builder, source = call.builder, call.value(0)
    squares = builder.apply(x**2, x=source)
    power = builder.mean(squares, range(call.axis(source.ndim), source.ndim))
    zero = builder.value(0.0)
    return _normalised(call, source, (zero, power), call.value(1), zero)


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _layer,
    "RMSNormalization": _root_mean_square,
}
