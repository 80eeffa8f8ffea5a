"""The normalisations."""

from __future__ import annotations

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.ir import composites, normalisation
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import x, y
from convgen.network.ir.normalisation import by_channel, normalised

_RUNNING = ("running_mean", "running_var")


def _batch(call: Arguments) -> Value:
    builder, source, share = call.builder, call.value("input"), call.operand("momentum")
    scale, bias, mean, variance = (
        by_channel(builder, given, source) if (given := call.optional(name)) else None
        for name in ("weight", "bias", *_RUNNING)
    )
    if not call["training"] and mean and variance:
        moments = mean, variance
    else:
        moments = normalisation.batch_moments(builder, source)
        if mean or variance:
            running = call.value("running_mean"), call.value("running_var")
            moved = normalisation.tracked(builder, running, source, moments, share)
            call.updates.update(zip((call[name] for name in _RUNNING), moved, strict=True))
    return normalised(builder, source, moments, call["eps"], scale or 1.0, bias or 0.0)


def _group(call: Arguments) -> Value:
    for implied in ("N", "C", "HxW"):
        call[implied]
    affine = call.operand("weight", 1.0), call.operand("bias", 0.0)
    source, groups = call.value("input"), call["group"]
    return normalisation.group_normalised(call.builder, source, groups, call["eps"], *affine)


def _layer(call: Arguments) -> Value:
    builder, source = call.builder, call.value("input")
    axes = range(source.ndim - len(call["normalized_shape"]), source.ndim)
    affine = call.operand("weight", 1.0), call.operand("bias", 0.0)
    return normalised(builder, source, builder.moments(source, axes), call["eps"], *affine)


def _weight(call: Arguments) -> Value:
    builder, direction = call.builder, call.value("v")
    axes = set(range(direction.ndim)) - set(call.axes())
    length = composites.euclidean_norm(builder, direction, axes)
    gain = builder.apply(x / y, x=builder.reshape(call.value("g"), length.shape), y=length)
    return builder.apply(x * y, x=direction, y=gain)


LOWERINGS: dict[str, Lowering] = {
    "_weight_norm_interface": _weight,
    "native_batch_norm": _batch,
    "native_group_norm": _group,
    "native_layer_norm": _layer,
}
