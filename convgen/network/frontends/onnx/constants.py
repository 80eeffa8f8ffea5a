"""Folding the nodes whose inputs are all known, which is mostly arithmetic on shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from convgen.network.frontends.onnx.model import Node
from convgen.network.ir.elementwise import OPERATORS
from convgen.network.ir.limits import MAX_CONSTANT, Unsupported

Array = NDArray[Any]

#: Operators that take time in proportion to their inputs and results, whose size is checked first.
FOLDED = frozenset(filter(onnx.defs.has, OPERATORS)) | {
    *("Constant", "ConstantOfShape", "Range", "Shape", "Size", "Identity", "Cast", "CastLike"),
    *("Concat", "Gather", "Slice", "Split", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Expand", "Tile", "ScatterND", "Mod", "Xor", "Trilu", "CumSum", "NonZero"),
    *("Sum", "ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax", "ReduceMean", "ReduceL2"),
    *("GatherElements", "IsNaN", "IsInf"),
}


def fold(node: Node, inputs: Sequence[Array | None], opset: int) -> list[Array]:
    """The node's outputs, by the `onnx` package's own evaluator."""
    if node.operator == "Constant" and "value" in node.attributes:
        return [node.attributes["value"]]
    given = [array for array in inputs if array is not None]
    if (size := _result_size(node, given)) > MAX_CONSTANT:
        raise Unsupported(f"it makes a constant of {size} numbers; the limit is {MAX_CONSTANT}")
    names = ["" if array is None else f"input{i}" for i, array in enumerate(inputs)]
    outputs = [f"output{i}" for i in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.operator, names, outputs)
    proto.attribute.extend(node.proto.attribute)
    feeds = dict(zip(filter(None, names), given, strict=True))
    taken, made = ([onnx.ValueInfoProto(name=name) for name in side] for side in (feeds, outputs))
    graph = onnx.helper.make_graph([proto], "fold", taken, made)
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except Exception as error:  # the evaluator passes on whatever NumPy or its own checks raise
        raise ValueError(f"its constant inputs do not fit: {str(error)[:160]!a}") from None
    return [np.asarray(result) for result in results]


def _result_size(node: Node, inputs: Sequence[Array]) -> int:
    """A bound on how many elements folding would make."""
    sizes = [array.size for array in inputs]
    if node.operator in ("ConstantOfShape", "Expand", "Tile"):
        counts = [abs(int(count)) for count in inputs[-1].ravel()]
        if node.operator == "Expand":
            return math.prod(np.broadcast_shapes(inputs[0].shape, tuple(counts)))
        return math.prod(counts) * math.prod(sizes[:-1])
    if node.operator == "Range":
        start, limit, step = (float(array.item()) for array in inputs)
        return int((limit - start) / step)
    if node.operator == "Gather":
        return sizes[0] // max(inputs[0].shape[node.attributes["axis"]], 1) * sizes[1]
    if node.operator in OPERATORS or node.operator in ("Mod", "Xor", "Sum"):
        return math.prod(np.broadcast_shapes(*(array.shape for array in inputs)))
    if node.operator == "NonZero":
        return sizes[0] * inputs[0].ndim
    return {"Shape": 0, "Size": 0, "CastLike": sum(sizes[:1])}.get(node.operator, sum(sizes))
