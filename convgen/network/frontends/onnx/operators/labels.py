"""Operators that take or make labels, the losses among them."""

from __future__ import annotations

import numpy as np
import sympy

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.ir import composites, integers, losses
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import alpha, beta, gamma, x, y, z
from convgen.network.ir.functions import Trunc
from convgen.network.ir.limits import require

_IS_HOT = sympy.Eq(Trunc(x), y) | sympy.Eq(Trunc(x), y - z)
_ONE_HOT = sympy.Piecewise((beta, _IS_HOT), (alpha, True))

#: The rank `z` of a position whose element, times `gamma`, is the peak `y`. Others rank last.
_RANK_AT_PEAK = sympy.Piecewise((alpha, gamma * x < y), (beta * z, True))


def _loss(call: Call) -> list[Value]:
    builder, scores, reduction = call.builder, call.value(0), call["reduction"]
    require(reduction in ("none", "sum", "mean"), "its reduction is none of none, sum and mean")
    require(scores.ndim >= 2, f"its scores have shape {scores.shape}, and so no classes")
    if call.node.operator == "SoftmaxCrossEntropyLoss":
        scores = composites.softmax(builder, scores, 1, log=True)
    weights, ignored = call.value(2) if call.has(2) else None, call.get("ignore_index")
    loss = losses.negative_log_likelihood(
        builder, scores, call.value(1), weights, ignored, reduction
    )
    return [loss, scores]


def _one_hot(call: Call) -> Value:
    builder, indices = call.builder, call.value(0)
    (depth,), (off, on) = call.setting(1, "depth") or [0], call.setting(2, "values") or []
    integers.require_exact(np.asarray([off, on]))
    depth, axis = int(depth), call.axis(indices.ndim + 1)
    column = builder.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    places = integers.positions(builder, depth, axis, column.ndim)
    return builder.apply(
        _ONE_HOT, dtype=call.dtype(2), x=column, y=places, z=depth, alpha=off, beta=on
    )


def _place_of_extreme(call: Call) -> Value:
    builder, source = call.builder, call.value(0)
    axis, sign = call.axis(source.ndim), 1.0 if call.node.operator == "ArgMax" else -1.0
    size, order = source.shape[axis], 1.0 if call.get("select_last_index") else -1.0
    source.tensor.pinned = True
    peak = builder.reduce("max", [axis], x * y, x=source, y=sign)
    places = integers.positions(builder, size, axis, source.ndim)
    operands = {"x": source, "y": peak, "z": places}
    best = builder.reduce(
        "max", [axis], _RANK_AT_PEAK, alpha=-size, beta=order, gamma=sign, **operands
    )
    place = builder.apply(abs(x), dtype="int64", x=best)
    shape = source.shape[:axis] + source.shape[axis + 1 :]
    return place if call["keepdims"] else builder.reshape(place, shape)


LOWERINGS: dict[str, Lowering] = {
    "ArgMax": _place_of_extreme,
    "ArgMin": _place_of_extreme,
    "NegativeLogLikelihoodLoss": _loss,
    "OneHot": _one_hot,
    "SoftmaxCrossEntropyLoss": _loss,
}
