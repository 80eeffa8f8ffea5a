"""What depends on the inputs, and where gradients go, in a list of nodes without branches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

import onnx

from convgen.network.frontends.onnx.model import Model, Node

#: These only rearrange their first input, or take a part of it.
VIEWS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
    | {"Cast", "CastLike", "Slice", "Split", "Gather"}
)

DRAWS = frozenset({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})

#: Further inputs of these are settings that have to be constant.
_WITH_SETTINGS = VIEWS | {"Expand", "Tile", "Pad", "Resize", "Dropout", "GatherND", "CumSum"}
_WITH_SETTINGS |= {"GatherElements", "OneHot", "Trilu"}

#: Only constants go through these.
_ONLY_FOLDED = frozenset({"If", "ConstantOfShape", "Range", "ScatterND", "ReduceProd", "NonZero"})

_FLAT = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf", "Bernoulli"}
    | {"Floor", "Ceil", "Round", "Sign", "ArgMax", "ArgMin", "OneHot"}
    | _ONLY_FOLDED - {"ScatterND", "ReduceProd"}
)

_WITH_GRADIENT = {
    "BatchNormalization": slice(3),
    "Clip": slice(1),
    "NegativeLogLikelihoodLoss": slice(1),
    "SoftmaxCrossEntropyLoss": slice(1),
    "Where": slice(1, None),
}

_FLOATS = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.BFLOAT16,
)


def value_inputs(node: Node) -> tuple[str, ...]:
    """The inputs whose numbers matter, and not just their shapes or types."""
    if node.operator in ("Shape", "Size") or node.operator in DRAWS:
        return ()
    return node.inputs[:1] if node.operator == "CastLike" else node.inputs


def _settings(node: Node) -> tuple[str, ...]:
    if node.operator in _WITH_SETTINGS or node.operator.startswith("Reduce"):
        return value_inputs(node)[1:]
    return ()


def gradient_inputs(node: Node) -> tuple[str, ...]:
    """The inputs to which a node passes a gradient on."""
    if node.operator in _FLAT or node.attributes.get("to", _FLOATS[0]) not in _FLOATS:
        return ()
    part = _WITH_GRADIENT.get(node.operator, slice(1 if _settings(node) else None))
    return value_inputs(node)[part]


def is_float(model: Model, name: str) -> bool:
    """Whether it is a stored tensor of real numbers."""
    array = model.stored[name]
    return array.size > 0 and (array.dtype.kind == "f" or array.dtype.name == "bfloat16")


class Flow:
    """`data` depends on an input or a draw. A gradient arrives at what is `reached`.

    `settings` go into something that has to be constant, and `statistics` are the running ones.
    """

    def __init__(self, model: Model, nodes: Sequence[Node]) -> None:
        self.model, self.nodes = model, nodes
        self.makers = {name: node for node in nodes for name in node.outputs if name}
        self.data = {entry.name for entry in model.inputs}
        for node in nodes:
            is_drawn = node.operator in DRAWS or node.operator == "Bernoulli"
            if is_drawn or self.data.intersection(value_inputs(node)):
                self.data.update(filter(None, node.outputs))
        self.reached, self.settings = set(model.outputs), set[str]()
        for node in reversed(nodes):
            if self.reached.intersection(node.outputs):
                self.reached.update(filter(None, gradient_inputs(node)))
            is_constant = node.operator in _ONLY_FOLDED or self.settings.intersection(node.outputs)
            fixed = value_inputs(node) if is_constant else _settings(node)
            self.settings.update(name for name in fixed if name and name not in self.data)
        self.norms = [node for node in nodes if node.operator == "BatchNormalization"]
        self.statistics = {name for node in self.norms for name in self.statistics_of(node)}

    def statistics_of(self, norm: Node) -> list[str]:
        """The stored mean and variance of a batch normalisation."""
        names = (self.behind(norm.input(slot), {"Identity"}) for slot in (3, 4))
        return [name for name in names if name in self.model.stored]

    def behind(self, name: str, operators: Collection[str] = VIEWS) -> str:
        """The tensor that became this one as the first input of such `operators`."""
        while (node := self.makers.get(name)) and node.operator in operators and node.inputs:
            name = node.inputs[0]
        return name

    def operator_of(self, name: str) -> str:
        """That of the node which makes a tensor, if any does."""
        return self.makers[name].operator if name in self.makers else ""

    def cone(self, names: Iterable[str], passes: Callable[[Node], bool]) -> set[str]:
        """The tensors, and those that their gradients reach through nodes that pass."""
        waiting = list(found := set(names))
        while waiting:
            if (node := self.makers.get(waiting.pop())) and passes(node):
                new = set(gradient_inputs(node)) - found
                found |= new
                waiting += new
        return found
