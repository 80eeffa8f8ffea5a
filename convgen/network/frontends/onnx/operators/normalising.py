"""The normalisations."""

from __future__ import annotations

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import composites, normalisation
from convgen.network.ir.builder import Value
from convgen.network.ir.limits import require
from convgen.network.ir.normalisation import by_channel, normalised, tracked


def _batch(call: Call) -> list[Value]:
    builder, (source, *vectors) = call.builder, call.values()
    scale, bias, mean, variance = (by_channel(builder, vector, source) for vector in vectors)
    epsilon, running = float(call["epsilon"]), (vectors[2], vectors[3])
    learns = call.node.learns and not any(it.tensor in call.within.frozen for it in running)
    call.within.depends_on_mode |= learns
    if not (learns and call.within.training):
        return [normalised(builder, source, (mean, variance), epsilon, scale, bias), *running]
    moments, share = normalisation.batch_moments(builder, source), 1 - float(call["momentum"])
    # PyTorch tracks the unbiased variance, where the node's own outputs have the biased one.
    mean, variance = (builder.updates.get(old.tensor, old) for old in running)
    moved = tracked(builder, (mean, variance), source, moments, share)
    for old, new in zip(running, moved, strict=True):
        if old.tensor.home and old.tensor.home.space == "values":
            builder.updates[old.tensor] = new
    outputs = tracked(builder, running, source, moments, share, unbiased=False)
    return [normalised(builder, source, moments, epsilon, scale, bias), *outputs]


def _instance(call: Call) -> Value:
    builder, source = call.builder, call.value(0)
    scale, bias = (by_channel(builder, call.value(slot), source) for slot in (1, 2))
    moments = builder.moments(source, range(2, source.ndim))
    return normalised(builder, source, moments, float(call["epsilon"]), scale, bias)


def _group(call: Call) -> Value:
    source, scale, bias = call.values()
    groups, epsilon = call["num_groups"], float(call["epsilon"])
    return normalisation.group_normalised(call.builder, source, groups, epsilon, scale, bias)


def _layer(call: Call) -> list[Value]:
    builder, source, epsilon = call.builder, call.value(0), float(call["epsilon"])
    moments = builder.moments(source, range(call.axis(source.ndim), source.ndim))
    result = normalised(builder, source, moments, epsilon, call.value(1), call.value(2, 0.0))
    return [result, moments[0], normalisation.precision(builder, moments[1], epsilon)]


def _root_mean_square(call: Call) -> Value:
    source, scale = call.values()
    axes, epsilon = range(call.axis(source.ndim), source.ndim), float(call["epsilon"])
    return normalisation.root_mean_square_normalised(call.builder, source, axes, epsilon, scale)


def _local_response(call: Call) -> Value:
    source, size = call.value(0), call["size"]
    require(source.ndim >= 2 and size >= 1, f"its size {size} does not fit shape {source.shape}")
    sides, settings = ((size - 1) // 2, size // 2), (call["alpha"], call["beta"], call["bias"])
    return composites.response_normalised(call.builder, source, sides, *settings)


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _layer,
    "LRN": _local_response,
    "RMSNormalization": _root_mean_square,
}
