"""From a model's nodes to the IR, or to the list of all that cannot be compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from convgen.network.frontends.onnx import constants, initializers, model
from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.frontends.onnx.operators import LOWERINGS
from convgen.network.frontends.onnx.operators.call import Call, Context
from convgen.network.frontends.onnx.weights import state_of
from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Constants, Value, traced
from convgen.network.ir.graph import Graph
from convgen.network.ir.limits import Unsupported, refusal, require, shown
from convgen.network.ir.network import Network, Ports, State
from convgen.network.ir.tensors import DType

Shape = tuple[int, ...]


def lower(
    source: Model,
    shapes: Sequence[Shape],
    train: Sequence[str] = (),
    *,
    input_grad: bool = False,
    dtype: DType = "float32",
) -> Network:
    """The network for inputs of `shapes`, with the parameters that match `train` trained."""
    roles = initializers.roles(source)
    state, pool = state_of(source, roles, train), Constants()
    batch = shapes[0][0] if shapes[0] else 1

    def walked(training: bool) -> tuple[Graph, Ports, Context]:
        def trace(builder: Builder) -> tuple[Graph, Ports, Context]:
            ports, context = Ports(builder), Context(source, builder, training)
            outputs = _Walk(context).run(ports, shapes, state)
            return ports.graph(outputs, state, input_grad), ports, context

        return traced(batch, pool, trace, dtype)

    graph, ports, context = walked(training=True)
    graphs = {"training": graph}
    if context.depends_on_mode:
        graphs["inference"] = walked(training=False)[0]
    warnings = list(initializers.warnings(source, roles))
    if batch > 1 and any(graph.is_fixed for graph in graphs.values()):
        warnings.append(f"A node counts or mixes the samples, so the batch must be {batch}.")
    nodes = Counter(n.operator for n in source.nodes if roles.varying.intersection(n.outputs))
    named = tuple(ports.inputs), tuple(ports.outputs)
    return Network(graphs, *named, state, pool, input_grad, nodes, tuple(warnings))


class _Walk:
    """Goes on past a node that fails, with a guess for its outputs, to find the other failures."""

    def __init__(self, within: Context) -> None:
        self._within, self._builder = within, within.builder
        self._values: dict[str, Value | Array] = dict(within.model.initializers)
        self._guessed: set[str] = set()
        self._failures: list[tuple[str, Exception]] = []
        #: What a constant would be if the batch were twice as large, where that is something else.
        self._doubled: dict[str, Array] = {}
        self._read = {*within.model.outputs, *(n for e in within.model.nodes for n in e.inputs)}

    def run(self, ports: Ports, shapes: Sequence[Shape], state: State) -> list[tuple[str, Value]]:
        """The model's outputs, with their names."""
        network = self._within.model
        for weight in state.weights:
            self._values[weight.name] = Value.dense(weight.tensor, weight.shape)
        for entry, shape in zip(network.inputs, shapes, strict=True):
            readers = {node.operator for node in network.nodes if entry.name in node.inputs}
            is_image = len(shape) > 2 and not readers & {
                "Transpose",
                "Reshape",
                "Flatten",
                "MatMul",
            }
            is_image &= any(node.operator.startswith("Conv") for node in network.nodes)
            self._values[entry.name] = ports.take(entry.name, shape, is_image=is_image)
        self._visit(network.nodes)
        if self._failures:
            raise refusal(self._failures, "compiled")
        return [(name, self._builder.value(self._values[name])) for name in network.outputs]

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
