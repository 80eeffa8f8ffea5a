"""Random numbers. They follow the module's seed, and not a node's own."""

from __future__ import annotations

import numpy as np

from convgen.network.frontends.onnx.model import dtype_of
from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import composites
from convgen.network.ir.builder import Value, checked_size
from convgen.network.ir.elementwise import x, y, z
from convgen.network.ir.limits import Unsupported, require
from convgen.network.ir.tensors import FLOATS, Tensor


def _dropout(call: Call) -> Value:
    source = call.value(0)
    (ratio,) = call.setting(1, "ratio") or [0.5]
    (drops,) = call.setting(2, "training_mode") or [call.within.model.dropouts_lack_mode]
    require(0 <= ratio <= 1, f"its ratio is {ratio}")
    call.within.depends_on_mode |= bool(drops and ratio)
    if not (drops and ratio and call.within.training):
        return source
    return composites.dropout(call.builder, source, ratio, call.node.index)


def _like(call: Call) -> Value:
    """A value with the shape of the draws. Its numbers are never read."""
    if call.has(0) and isinstance(call.inputs[0], Value):
        return call.inputs[0]
    shape = tuple(np.shape(np.asarray(call.inputs[0])) if call.has(0) else call["shape"])
    batch, exported = call.builder.batch, call.within.exported
    if exported and shape[:1] == (exported.batch,):
        raise Unsupported(
            f"it draws numbers in the fixed shape {shape}, which may or may not count the samples"
        )
    return Value.dense(Tensor(checked_size(shape), batch > 1 and shape[:1] == (batch,)), shape)


def _random(call: Call) -> Value:
    dtype = dtype_of(call["dtype"]) if "dtype" in call.node.attributes else call.dtype(0)
    require(dtype in FLOATS, f"it draws numbers of type {dtype}")
    builder, like = call.builder, _like(call)
    if call.node.operator.startswith("RandomNormal"):
        draws, scale, shift = composites.normal(builder, like), call["scale"], call["mean"]
    else:
        draws, scale, shift = builder.uniform(like), call["high"] - call["low"], call["low"]
    return (
        draws if (scale, shift) == (1, 0) else builder.apply(x * y + z, x=draws, y=scale, z=shift)
    )


def _bernoulli(call: Call) -> Value:
    given = call.inputs[0]
    is_even = not isinstance(given, Value) and len(np.unique(np.asarray(given))) == 1
    chance = float(np.asarray(given).flat[0]) if is_even else call.value(0)
    draws = composites.bernoulli(call.builder, _like(call), chance)
    return call.builder.cast(draws, dtype_of(call.get("dtype", 1)))


LOWERINGS: dict[str, Lowering] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "RandomNormal": _random,
    "RandomNormalLike": _random,
    "RandomUniform": _random,
    "RandomUniformLike": _random,
}
