"""One forward pass, written down node by node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from convgen.network.frontends.onnx import constants, operators
from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Input, Node, dtype_of
from convgen.network.frontends.onnx.operators import LOWERINGS, whole
from convgen.network.frontends.onnx.operators.call import Call, Context, not_constant
from convgen.network.ir import access, integers
from convgen.network.ir.builder import Value
from convgen.network.ir.limits import Unsupported, UnsupportedSize, require, shown
from convgen.network.ir.network import Ports, State
from convgen.network.ir.operations import MapReduce
from convgen.network.ir.tensors import FLOATS

Shape = tuple[int, ...]

#: An input that one of these reads is no image, or not one with its channels second.
_REARRANGING = {"Transpose", "Reshape", "Flatten", "MatMul"}


class Walk:
    """Goes on past a node that fails, with a guess for its outputs, to find the other `failures`.

    `taken` has each If's branch. `reducing` is the first node, other than a batch normalisation,
    that sums over the samples, and `mixing` the first that rules a smaller batch out.
    """

    def __init__(self, within: Context, shapes: Sequence[Shape], state: State) -> None:
        self.within, self.ports, self._builder = within, Ports(within.builder), within.builder
        self.values: dict[str, Value | Array] = dict(within.model.stored)
        self.failures: list[tuple[str, Exception]] = []
        self.taken: dict[Node, bool] = {}
        self.reducing: Node | None = None
        self.mixing: Node | None = None
        self.guessed: set[str] = set()
        model = within.model
        self._read = {*model.outputs, *(name for node in model.flat() for name in node.inputs)}
        self.values |= {it.name: Value.dense(it.tensor, it.shape) for it in state.weights}
        for entry, shape in zip(model.inputs, shapes, strict=True):
            self.values[entry.name] = self._take(entry, shape)
        self._visit(model.nodes)
        self.outputs = [(name, self._output(name)) for name in model.outputs]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Those of the tensors that are computed at each call."""
        values = self.values.items()
        return {k: v.shape for k, v in values if isinstance(v, Value) and k not in self.guessed}

    def _take(self, entry: Input, shape: Shape) -> Value:
        try:
            dtype = dtype_of(entry.kind)
        except Unsupported as error:
            self.failures.append((f"{shown(entry.name)} (input)", error))
            dtype = "float32"
            self.guessed.add(entry.name)
        nodes = self.within.model.nodes
        readers = {node.operator for node in nodes if entry.name in node.inputs}
        is_image = len(shape) > 2 and not readers & _REARRANGING
        is_image &= any(node.operator.startswith("Conv") for node in nodes)
        return self.ports.take(entry.name, shape, dtype, is_image=is_image)

    def _output(self, name: str) -> Value:
        try:
            if not isinstance(given := self.values[name], Value):
                integers.require_exact(given)
            self._builder.mixes_samples |= name in self.within.doubled
            return self._builder.value(given)
        except ValueError as error:
            if name not in self.guessed:
                self.failures.append((f"{shown(name)} (output)", error))
            return self._builder.value(0.0)

    def _visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.operator == "Constant" and node.outputs[0] in self.within.model.stored:
                continue
            inputs: list[Value | Array | None] = []
            try:
                inputs += (self.values[name] if name else None for name in node.inputs)
                outputs = self._outputs(node, inputs)
                extra = [name for name in node.outputs[len(outputs) :] if name in self._read]
                if extra := list(filter(None, extra)):
                    raise Unsupported(f"its output {shown(extra[0])} is used, but is not computed")
            except (ValueError, TypeError, IndexError, KeyError, ArithmeticError) as error:
                is_sure = isinstance(error, Unsupported) and not isinstance(error, UnsupportedSize)
                if is_sure or not self.guessed.intersection(node.inputs):
                    self.failures.append((node.title, error))
                known = [given for given in inputs if given is not None]
                guess = max(known, key=lambda it: isinstance(it, Value), default=np.zeros(1))
                outputs = [guess] * len(node.outputs)
                self.guessed.update(filter(None, node.outputs))
            if self.guessed.intersection(node.inputs):
                self.guessed.update(filter(None, node.outputs))
            self.values.update(zip(node.outputs, outputs, strict=False))
            if self._builder.mixes_samples:
                self.mixing = self.mixing or node

    def _outputs(self, node: Node, inputs: list[Value | Array | None]) -> Sequence[Value | Array]:
        if node.operator == "If":
            return self._branch(node, inputs[0])
        is_folded, doubled = node.operator in constants.FOLDED, self.within.doubled
        counted = inputs[: 1 if node.operator == "CastLike" else None]
        if node.operator in ("Shape", "Size") or (
            is_folded and not any(isinstance(given, Value) for given in counted)
        ):
            return self._fold(node, inputs)
        if node.operator not in LOWERINGS:
            raise operators.missing(node.operator, is_folded=is_folded)
        start = len(self._builder.operations)
        outputs = whole.typed(Call(node, inputs, self.within), LOWERINGS[node.operator])
        if node.operator == "Resize":
            scales = doubled.get(node.input(2))
            self._builder.mixes_samples |= scales is not None
        if node.operator != "BatchNormalization" and any(
            isinstance(step, MapReduce) and step.kind in ("sum", "moments")
            for step in self._builder.operations[start:]
            if any(it.batched for it in step.reads) and not any(it.batched for it in step.writes)
        ):
            self.reducing = self.reducing or node
        return outputs

    def _fold(self, node: Node, inputs: list[Value | Array | None]) -> list[Array]:
        opset, doubled = self.within.model.opset, self.within.doubled
        outputs = constants.fold(node, [_stand_in(given, 1) for given in inputs], opset)
        batched = any(isinstance(given, Value) and given.tensor.batched for given in inputs)
        if (batched and node.operator != "CastLike") or doubled.keys() & node.inputs:
            pairs = zip(node.inputs, inputs, strict=True)
            larger = [doubled.get(name, _stand_in(given, 2)) for name, given in pairs]
            try:
                others = constants.fold(node, larger, opset)
            except ValueError:
                self._builder.mixes_samples, others = True, outputs
            for name, output, other in zip(node.outputs, outputs, others, strict=True):
                if not np.array_equal(output, other):
                    doubled[name] = other
        return outputs

    def _branch(self, node: Node, condition: Value | Array | None) -> list[Value | Array]:
        if condition is None or isinstance(condition, Value):
            raise not_constant("condition")
        require(condition.size == 1, f"its condition has shape {condition.shape}")
        self._builder.mixes_samples |= node.inputs[0] in self.within.doubled
        self.taken[node] = bool(condition.item())
        nodes, outputs = node.branches[self.taken[node]]
        self._visit(nodes)
        for inner, outer in zip(outputs, node.outputs, strict=True):
            if inner in self.guessed:
                self.guessed.add(outer)
            if inner in self.within.doubled:
                self.within.doubled[outer] = self.within.doubled[inner]
        return [self.values[name] for name in outputs]


def _stand_in(given: Value | Array | None, batches: int) -> Array | None:
    """A value's shape and type, with no memory behind it."""
    if not isinstance(given, Value):
        return given
    shape = list(given.shape)
    if given.tensor.batched:
        shape[access.memory_order(given.axes)[0]] *= batches
    return np.broadcast_to(np.zeros((), "float32" if given.dtype in FLOATS else given.dtype), shape)
