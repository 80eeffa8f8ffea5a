"""The initializers that a pattern of `--train` can choose, and the hash that a state belongs to.

Saved files hold these tensors and that hash, so a change to either rule makes them unreadable.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from convgen.network.frontends.onnx.exporters import Metadata, is_named_statistic, is_named_weight
from convgen.network.frontends.onnx.flow import VIEWS, value_inputs
from convgen.network.frontends.onnx.model import Model, Node, attributes
from convgen.network.frontends.onnx.rewriting import DEFAULTED
from convgen.network.ir.network import digest

#: The inputs that hold weights, biases, scales or slopes.
_WEIGHTS = {
    "Conv": (0, 1, 2),
    "ConvTranspose": (0, 1, 2),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    "PRelu": (1,),
    "BatchNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "GroupNormalization": (1, 2),
    "RMSNormalization": (1,),
}

#: These take biases and scales as well, but just as often a scalar constant.
_ARITHMETIC = ("Add", "Mul", "Sum")

_VIEWS = VIEWS | {"Expand"}

#: The other inputs of these are settings.
_FIRST_ONLY = _VIEWS | {"Clip", "Pad", "Pow", "Resize", "Dropout", "Tile"}

_EXPORTERS_NAME = re.compile(r"val_\d+|onnx::\w+")


@dataclass(frozen=True)
class Roles:
    """Names in the file's order, and the tensors that depend on an input or on one of those."""

    parameters: tuple[str, ...]
    statistics: tuple[str, ...]
    varying: frozenset[str]


def _dependents(model: Model, names: set[str]) -> set[str]:
    for node in model.nodes:
        if names.intersection(value_inputs(node)) or node.operator == "If":
            names.update(filter(None, node.outputs))
    return names


def roles(model: Model, metadata: Metadata) -> Roles:
    """Follow each weight, bias, scale and slope back to the initializers that it is made of."""
    data = _dependents(model, {entry.name for entry in model.inputs})
    makers = {name: node for node in model.nodes for name in node.outputs if name}
    reached: dict[str, bool] = {}  # and whether so directly that even a scalar is a weight
    statistics = set()

    def reach(name: str, directly: bool) -> None:
        if name not in data:
            reached[name] = reached.get(name, False) or directly

    for node in reversed(model.nodes):
        inputs = dict(enumerate(node.inputs))
        if node.operator == "BatchNormalization":
            statistics |= {_origin(inputs.get(slot, ""), makers) for slot in (3, 4)}
        if data.intersection(node.outputs):
            if not is_filler(node, model, makers):
                for slot in _WEIGHTS.get(node.operator, ()):
                    reach(inputs.get(slot, ""), True)
            if node.operator in _ARITHMETIC:
                sources = {makers[name].operator for name in node.inputs if name in makers}
                for name in node.inputs:
                    reach(name, node.operator == "Add" and "MatMul" in sources)
        elif found := [reached[name] for name in node.outputs if name in reached]:
            count = 1 if node.operator in _FIRST_ONLY else None
            for name in value_inputs(node)[:count]:
                reach(name, any(found) and node.operator in _VIEWS)

    floats = {n: a for n, a in model.initializers.items() if a.dtype == np.float32 and a.size}
    statistics |= set(filter(is_named_statistic, reached))
    parameters = tuple(
        name
        for name, array in floats.items()
        if name in reached and name not in statistics
        if (not metadata.parameters or metadata.folded.get(name, True))
        if array.size > 1 or (array.ndim > 0 and (reached[name] or is_named_weight(name)))
    )
    kept = tuple(name for name in floats if name in statistics)
    varying = frozenset(_dependents(model, {*data, *parameters, *kept}))
    return Roles(parameters, kept, varying)


def _origin(name: str, makers: dict[str, Node]) -> str:
    while name in makers and makers[name].operator == "Identity" and makers[name].inputs:
        name = makers[name].inputs[0]
    return name


def is_filler(node: Node, model: Model, makers: dict[str, Node]) -> bool:
    """Whether an exporter made up ones and zeros, for a group norm or a norm without weights."""
    if node.operator != "InstanceNormalization" or len(node.inputs) != 3:
        return False
    scale, bias = (model.initializers.get(_origin(name, makers)) for name in node.inputs[1:])
    if scale is None or bias is None or (scale != 1).any() or bias.any():
        return False
    reshaped = node.inputs[0] in makers and makers[node.inputs[0]].operator == "Reshape"
    return not is_named_weight(node.inputs[1]) and (
        reshaped or bool(_EXPORTERS_NAME.fullmatch(node.inputs[1]))
    )


def identity(model: Model, found: Roles) -> int:
    """A hash of the operators and of those tensors' names and shapes, but of no input's size."""
    weights = {*found.parameters, *found.statistics}
    shapes = [(name, array.shape) for name, array in model.initializers.items() if name in weights]
    names = [*(entry.name for entry in model.inputs), *(name for name, _ in shapes)]
    numbers = {name: number for number, name in enumerate(names)}
    nodes = []
    for node in model.nodes:
        if found.varying.intersection(node.outputs):
            given = (it for it in node.proto.attribute if it.doc_string != DEFAULTED)
            values = attributes(node.operator, given, model.opset).items()
            simple = sorted((k, v) for k, v in values if isinstance(v, int | float | str | list))
            nodes.append((node.operator, simple, [numbers.get(name) for name in node.inputs]))
            numbers.update({name: len(numbers) + i for i, name in enumerate(node.outputs) if name})
    return digest((shapes, nodes))
