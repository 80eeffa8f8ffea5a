"""The normalisations, for every front end: moments over some axes, then a shift and a scale."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

import numpy as np
import sympy

from convgen.network.ir.builder import Builder, Operand, Value
from convgen.network.ir.elementwise import alpha, beta, gamma, x, y, z
from convgen.network.ir.limits import require

_UNBIASED = sympy.Piecewise((x * y / (y - 1), y > 1), (x, True))

#: A mean and a variance.
Moments = tuple[Value, Value]


def precision(builder: Builder, variance: Value, epsilon: float) -> Value:
    """One over the standard deviation."""
    return builder.apply(1 / sympy.sqrt(x + y), x=variance, y=epsilon, dtype="float32")


def normalised(
    builder: Builder, source: Value, moments: Moments, epsilon: float, scale: Operand, bias: Operand
) -> Value:
    """`(source - mean) / sqrt(variance + epsilon) * scale + bias`, where all of those broadcast.

    The mean goes first: folded into the bias, a large one would cancel the result's digits.
    """
    mean, gain, scale = moments[0], precision(builder, moments[1], epsilon), builder.value(scale)
    if prod(np.broadcast_shapes(gain.shape, scale.shape)) < source.tensor.size:
        gain = builder.apply(x * y, x=gain, y=scale)
        return builder.apply((x - y) * z + beta, x=source, y=mean, z=gain, beta=bias)
    formula = (x - y) * z * gamma + beta
    return builder.apply(formula, x=source, y=mean, z=gain, gamma=scale, beta=bias)


def by_channel(builder: Builder, given: Value, source: Value) -> Value:
    """A vector with one element for each channel, shaped so that it broadcasts over `source`."""
    require(source.ndim >= 2, f"its input has shape {source.shape}, and so no channels")
    require(
        given.shape == source.shape[1:2],
        f"an input has shape {given.shape}, but there are {source.shape[1]} channels",
    )
    return builder.reshape(given, [source.shape[1]] + [1] * (source.ndim - 2))


def batch_moments(builder: Builder, source: Value) -> Moments:
    """Each channel's, over the samples and the positions."""
    return builder.moments(source, [0, *range(2, source.ndim)])


def tracked(
    builder: Builder,
    running: Moments,
    source: Value,
    moments: Moments,
    share: Operand,
    *,
    unbiased: bool = True,
) -> Moments:
    """The running moments after they took in `share` of the `moments` of `source`."""
    mean, variance = (builder.reshape(new, running[0].shape) for new in moments)
    if unbiased:
        variance = builder.apply(_UNBIASED, x=variance, y=builder.count(source, variance))
    mean, variance = (
        builder.apply((1 - alpha) * x + alpha * y, derivable=False, x=old, y=new, alpha=share)
        for old, new in zip(running, (mean, variance), strict=True)
    )
    return mean, variance


def group_normalised(
    builder: Builder, source: Value, groups: int, epsilon: float, scale: Operand, bias: Operand
) -> Value:
    """Scale and bias have one element for each channel, one for each group, or just one."""
    require(
        source.ndim >= 2 and groups >= 1 and source.shape[1] % groups == 0,
        f"{groups} groups do not divide the channels of shape {source.shape}",
    )
    shape = (source.shape[0], groups, source.shape[1] // groups, prod(source.shape[2:]))
    grouped = builder.reshape(source, shape)
    scale, bias = (
        builder.reshape(given, (groups, given.tensor.size // groups, 1)) if given.ndim else given
        for given in map(builder.value, (scale, bias))
    )
    result = normalised(builder, grouped, builder.moments(grouped, (2, 3)), epsilon, scale, bias)
    return builder.reshape(result, source.shape)


def root_mean_square_normalised(
    builder: Builder, source: Value, axes: Collection[int], epsilon: float, scale: Operand
) -> Value:
    """As a layer normalisation whose mean is taken for zero."""
    power = builder.mean(builder.apply(x**2, x=source, dtype="float32"), axes)
    return normalised(builder, source, (builder.value(0.0), power), epsilon, scale, 0.0)
