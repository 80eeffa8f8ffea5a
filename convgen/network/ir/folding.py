"""Folding a batch normalisation in inference mode into the layer before it.

The new weight and bias are computed in the graph, from the old ones. So the network keeps its
weights, and takes a state that was saved in training.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from math import prod

import sympy

from convgen.network.ir.access import Access
from convgen.network.ir.elementwise import names_in
from convgen.network.ir.graph import Graph
from convgen.network.ir.operations import Convolution, MapReduce, MatMul, Operation, writers
from convgen.network.ir.tensors import Tensor, Use

_OLD = sympy.Symbol("old", real=True)

_Layer = Convolution | MatMul


def folded(graph: Graph) -> Graph:
    """The graph with each scale and shift by channel moved into the layer that it follows.

    A scale stays where the weight is larger than the result, which is then cheaper to scale.
    """
    readers = Counter(tensor for operation in graph.operations for tensor in operation.reads)
    written = writers(graph.operations)
    layers: dict[Tensor, _Layer] = {}
    operations: dict[Operation, None] = {}
    for operation in graph.compute:
        steps: list[Operation] = [operation]
        if isinstance(operation, MapReduce) and len(written[operation.writes[0]]) == 1:
            for name, use in operation.operands.items():
                layer = layers.get(use.tensor) if readers[use.tensor] == 1 else None
                if layer and (merged := _merged(layer, operation, name)):
                    del operations[layer]
                    steps = merged
                    break
        operations |= dict.fromkeys(steps)
        if isinstance(last := steps[-1], _Layer):
            layers[last.writes[0]] = last
    return replace(graph, compute=list(operations))


def _channels(layer: _Layer) -> tuple[int, int] | None:
    """How many channels its result has, innermost, and their stride in its weight."""
    if isinstance(layer, MatMul):
        stride = layer.depth if layer.w_transposed else 1
        return (layer.columns, stride) if layer.stack == 1 else None
    form, taps = layer.form, prod(axis.taps for axis in layer.form.axes)
    if layer.result == "g":
        return (form.groups * form.g_channels, form.x_channels * taps) if form.g_last else None
    is_plain = form.x_last and form.groups == 1
    return (form.x_channels, 1 if form.w_last else taps) if is_plain else None


def _merged(layer: _Layer, after: MapReduce, name: str) -> list[Operation]:
    """What computes both, if `after` is affine in its operand `name`, the layer's result."""
    symbol, weight, old = sympy.Symbol(name, real=True), layer.arrays["w"], layer.writes[0]
    result, others = after.results[0], {k: use for k, use in after.operands.items() if k != name}
    is_in_place = result.is_whole and after.operands[name].is_whole and after.kind == "store"
    if not (found := _channels(layer)) or not is_in_place or result.tensor.dtype != old.dtype:
        return []
    (channels, stride), gain = found, after.formula.diff(symbol)
    if not after.formula.is_polynomial(symbol) or symbol in gain.free_symbols:
        return []
    by_channel = Access.of([(old.size // channels, 0), (channels, 1)])
    for tensor, indexing in others.values():
        is_vector = tensor.size == channels and indexing == by_channel
        if tensor.batched or not (is_vector or tensor.size == 1):
            return []
    if gain != 1 and (weight.size > old.size or weight.batched):
        return []

    def computed(formula: sympy.Expr, source: Tensor | None, size: int, stride: int) -> MapReduce:
        spread = Access.of([(size // (channels * stride), 0), (channels, 1), (stride, 0)])
        uses = {
            key: tensor.everywhere(size) if tensor.size == 1 else Use(tensor, spread)
            for key, (tensor, _) in others.items()
        }
        uses |= {_OLD.name: source.whole} if source else {}
        operands = {key: uses[key] for key in names_in(formula)}
        return MapReduce("store", formula, operands, (Tensor(size).whole,))

    bias = layer.arrays.get("bias")
    steps = {"bias": computed(after.formula.subs(symbol, _OLD if bias else 0), bias, channels, 1)}
    if gain != 1:
        steps["w"] = computed(gain * _OLD, weight, weight.size, stride)
    arrays = {role: step.writes[0] for role, step in steps.items()} | {layer.result: result.tensor}
    return [*steps.values(), replace(layer, arrays={**layer.arrays, **arrays})]
