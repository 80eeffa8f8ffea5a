"""From a model's nodes to a forward pass, or to the list of all that cannot be compiled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convgen.network.frontends.onnx import constants, model
from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.frontends.onnx.operators import LOWERINGS
from convgen.network.frontends.onnx.operators.call import Call, Pass
from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Constants, Value, checked_size
from convgen.network.ir.limits import Unsupported, refusal, require, shown
from convgen.network.ir.operations import Home, Operation, Tensor

Shape = tuple[int, ...]

#: With fewer channels an input stays as it is given, which a first layer reads just as fast.
_MANY_CHANNELS = 8


@dataclass(frozen=True)
class Forward:
    """One mode's forward pass, in three parts.

    `take` copies the inputs into the arena. `compute` may be repeated, since it changes nothing
    outside the arena. `give` writes the outputs and the running statistics.
    """

    take: list[Operation]
    compute: list[Operation]
    give: list[Operation]
    inputs: list[Value]
    outputs: list[Value]
    values: Mapping[str, Value | Array]
    mixes_samples: bool
    depends_on_mode: bool


def lower(
    network: Model,
    shapes: Sequence[Shape],
    state: Mapping[str, Tensor],
    pool: Constants,
    *,
    training: bool,
) -> Forward:
    """The pass over inputs of `shapes`. `state` holds the parameters and running statistics."""
    lengths: dict[int, int] = {}
    while True:  # a concatenation learns only afterwards how far it will be extended
        known = dict(lengths)
        builder = Builder(shapes[0][0] if shapes[0] else 1, pool)
        walk = _Walk(Pass(network, builder, training, lengths))
        forward = walk.run(shapes, state)
        if lengths == known:
            return forward


class _Walk:
    """Goes on past a node that fails, with a guess for its outputs, to find the other failures."""

    def __init__(self, within: Pass) -> None:
        self._within, self._builder = within, within.builder
        self._values: dict[str, Value | Array] = dict(within.model.initializers)
        self._guessed: set[str] = set()
        self._failures: list[tuple[str, Exception]] = []
        #: What a constant would be if the batch were twice as large, where that is something else.
        self._doubled: dict[str, Array] = {}
        self._read = {*within.model.outputs, *(n for e in within.model.nodes for n in e.inputs)}

    def run(self, shapes: Sequence[Shape], state: Mapping[str, Tensor]) -> Forward:
        network, builder = self._within.model, self._builder
        for name, tensor in state.items():
            self._values[name] = Value.dense(tensor, network.initializers[name].shape)
        inputs = [self._take(index, shape) for index, shape in enumerate(shapes)]
        take = self._cut()
        self._visit(network.nodes)
        if self._failures:
            raise refusal(self._failures, "compiled")
        outputs = [builder.value(self._values[name]) for name in network.outputs]
        compute = self._cut()
        for index, value in enumerate(outputs):
            batched = value.tensor.batched
            target = Tensor(value.tensor.size, batched, Home("outgoing", index))
            builder.copy(value, target, range(value.ndim))
            builder.need_samples_apart(target, value.shape[0] if value.ndim else 1)
        for tensor, value in self._within.updates.items():
            builder.copy(value, tensor, range(value.ndim))
        flags = builder.mixes_samples, self._within.depends_on_mode
        return Forward(take, compute, self._cut(), inputs, outputs, self._values, *flags)

    def _cut(self) -> list[Operation]:
        operations, self._builder.operations = self._builder.operations, []
        return operations

    def _take(self, index: int, shape: Shape) -> Value:
        network, batch = self._within.model, self._builder.batch
        name = network.inputs[index].name
        given = Tensor(checked_size(shape), batch > 1 and shape[:1] == (batch,))
        given.home = Home("incoming", index)
        readers = {node.operator for node in network.nodes if name in node.inputs}
        is_image = len(shape) > 2 and not readers & {"Transpose", "Reshape", "Flatten", "MatMul"}
        is_image &= any(node.operator.startswith("Conv") for node in network.nodes)
        is_wide = is_image and shape[1] >= _MANY_CHANNELS
        order = access.channels_last(len(shape)) if is_wide else range(len(shape))
        value = self._values[name] = Value(given.like(), access.laid_out(shape, order))
        self._builder.copy(Value.dense(given, shape), value.tensor, order)
        return value

    def _visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            inputs = [self._values[name] if name else None for name in node.inputs]
            try:
                outputs = self._outputs(node, inputs)
                extra = [name for name in node.outputs[len(outputs) :] if name in self._read]
                if extra := list(filter(None, extra)):
                    raise Unsupported(f"its output {shown(extra[0])} is used, but is not computed")
            except (ValueError, TypeError, IndexError, KeyError, ArithmeticError) as error:
                if isinstance(error, Unsupported) or not self._guessed.intersection(node.inputs):
                    self._failures.append((node.title, error))
                guess = next((given for given in inputs if given is not None), np.zeros(1))
                outputs = [guess] * len(node.outputs)
                self._guessed.update(filter(None, node.outputs))
            if self._guessed.intersection(node.inputs):
                self._guessed.update(filter(None, node.outputs))
            self._values.update(zip(node.outputs, outputs, strict=False))

    def _outputs(self, node: Node, inputs: list[Value | Array | None]) -> Sequence[Value | Array]:
        if node.operator == "If":
            return self._branch(node, inputs[0])
        if node.operator in ("Shape", "Size") or (
            node.operator in constants.FOLDED
            and not any(isinstance(v, Value) for v in inputs[: 1 if _is_like(node) else None])
        ):
            return self._fold(node, inputs)
        if node.operator not in LOWERINGS:
            raise Unsupported("convgen has no such operator")
        for name in self._doubled.keys() & node.inputs:
            self._builder.mixes_samples |= self._doubled[name].dtype.kind == "f"
        outputs = LOWERINGS[node.operator](Call(node, inputs, self._within))
        return [outputs] if isinstance(outputs, Value) else outputs

    def _fold(self, node: Node, inputs: list[Value | Array | None]) -> list[Array]:
        opset = self._within.model.opset
        outputs = constants.fold(node, [_stand_in(given, 1) for given in inputs], opset)
        batched = any(isinstance(given, Value) and given.tensor.batched for given in inputs)
        if (batched and not _is_like(node)) or self._doubled.keys() & node.inputs:
            pairs = zip(node.inputs, inputs, strict=True)
            doubled = [self._doubled.get(name, _stand_in(given, 2)) for name, given in pairs]
            try:
                others = constants.fold(node, doubled, opset)
            except ValueError:
                self._builder.mixes_samples, others = True, outputs
            for name, output, other in zip(node.outputs, outputs, others, strict=True):
                if not np.array_equal(output, other):
                    self._doubled[name] = other
        return outputs

    def _branch(self, node: Node, condition: Value | Array | None) -> list[Value | Array]:
        if condition is None or isinstance(condition, Value):
            raise Unsupported("its condition must be constant, but depends on an input or a weight")
        require(condition.size == 1, f"its condition has shape {condition.shape}")
        graph = node.attributes["then_branch" if condition.item() else "else_branch"]
        self._values.update({tensor.name: model.array(tensor) for tensor in graph.initializer})
        self._read.update(entry.name for entry in graph.output)
        self._read.update(name for inner in graph.node for name in inner.input)
        opset = self._within.model.opset
        self._visit(model.node(inner, node.index, opset) for inner in graph.node)
        return [self._values[entry.name] for entry in graph.output]


def _is_like(node: Node) -> bool:
    return node.operator == "CastLike"


def _stand_in(given: Value | Array | None, batches: int) -> Array | None:
    """A value's shape and type, with no memory behind it."""
    if not isinstance(given, Value):
        return given
    shape = list(given.shape)
    if given.tensor.batched:
        shape[access.memory_order(given.axes)[0]] *= batches
    return np.broadcast_to(np.float32(0), shape)
