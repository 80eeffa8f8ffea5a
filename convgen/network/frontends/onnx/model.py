"""A model as the front end sees it: inputs, stored tensors, and nodes with Python attributes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from convgen.network.frontends.onnx import files, rewriting
from convgen.network.frontends.onnx.files import array
from convgen.network.ir.limits import MAX_NODES, Unsupported, shown
from convgen.network.ir.tensors import DType

OLDEST_OPSET = 13

#: From this opset on a Dropout says whether it drops. Before, that was the runtime's choice.
_DROPOUT_HAS_MODE = 12

#: The element types of inputs, and of what depends on them.
_DTYPES: dict[int, DType] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.INT64: "int64",
    onnx.TensorProto.INT32: "int32",
    onnx.TensorProto.BOOL: "bool",
}


class Branch(NamedTuple):
    """One arm of an If."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. An input or output that is left out is `""`. No two share an `index`."""

    index: int
    proto: onnx.NodeProto
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    branches: Mapping[bool, Branch]

    @property
    def label(self) -> str:
        """Its name, or else its output's, safe to print."""
        return shown(self.proto.name or next(filter(None, self.outputs), ""))

    @property
    def kind(self) -> str:
        """Its operator, safe to print."""
        return self.operator if self.operator.isidentifier() else shown(self.operator)

    @property
    def title(self) -> str:
        """How messages name it."""
        return f"{self.label} ({self.kind})"

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    @property
    def learns(self) -> bool:
        """Whether a batch normalisation is in training mode, which older opsets show by outputs."""
        return bool(self.attributes.get("training_mode", any(self.outputs[1:])))


@dataclass(frozen=True)
class Input:
    """An input of the graph. A free axis is `None`, and so is a shape that is not given."""

    name: str
    shape: tuple[int | None, ...] | None
    kind: int  # its element type


@dataclass(frozen=True)
class Model:
    """The nodes that lead to an output, each after those that it reads.

    `stored` has the `initializers`, and after them those of branches and the Constant nodes.
    `internal` are the names that came out of functions, or from the opset converter. `proto` is
    the model in its own opset, with its functions written out and its weights read from `files`.
    """

    opset: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, NDArray[Any]]
    stored: Mapping[str, NDArray[Any]]
    nodes: tuple[Node, ...]
    internal: frozenset[str]
    dropouts_lack_mode: bool
    proto: onnx.ModelProto
    files: frozenset[Path]

    def flat(self, taken: Mapping[Node, bool] | None = None) -> list[Node]:
        """The nodes, with those of its `taken` branch in place of each If, or else of both."""
        return list(_flat(self.nodes, taken or {}))


def read(path: Path) -> Model:
    """The model in a file. Anything wrong with it is a `ValueError` that names the file."""
    try:
        return _read(path)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"--model {os.fspath(path)!r}: {error}") from None


def _read(path: Path) -> Model:
    proto = files.parsed(path)
    if (count := sum(1 for _ in files.all_nodes(proto.graph.node))) > MAX_NODES:
        raise ValueError(f"it has {count} nodes, and the limit is {MAX_NODES}")
    rewriting.sort(proto.graph)
    rewriting.separate_branches(proto.graph)
    own = {name for graph in files.all_graphs(proto.graph) for name in rewriting.defined(graph)}
    lacks_mode = min(rewriting.opsets(proto)) < _DROPOUT_HAS_MODE
    if proto.functions:
        proto = rewriting.inlined(proto)
        rewriting.separate_branches(proto.graph)
    sources = frozenset({path, *files.load_weights(proto.graph, path.parent)})
    upgraded = rewriting.upgraded(proto, OLDEST_OPSET)
    graph, opset = upgraded.graph, rewriting.opsets(upgraded)[0]

    stored = {t.name: array(t) for inner in files.all_graphs(graph) for t in inner.initializer}
    initializers = {tensor.name: stored[tensor.name] for tensor in graph.initializer}
    given = [entry for entry in graph.input if entry.name not in initializers]
    if not given or not graph.output:
        raise ValueError(f"it has no {'output' if given else 'input'}")
    nodes, outputs = _branch(graph, opset, itertools.count())
    for node in _flat(nodes, {}):
        if node.operator == "Constant" and (value := _constant(node)) is not None:
            stored[node.outputs[0]] = value
    inputs, internal = tuple(map(_input, given)), frozenset(stored.keys() - own)
    return Model(
        opset, inputs, outputs, initializers, stored, nodes, internal, lacks_mode, proto, sources
    )


def dtype_of(kind: int) -> DType:
    """The IR's name for an element type of ONNX's."""
    if kind not in _DTYPES:
        known = kind and kind in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(kind).lower() if known else "an unknown type"
        raise Unsupported(
            f"it needs {name}, but only float32, int64, int32 and bool are compiled; "
            "export the model in those types"
        )
    return _DTYPES[kind]


def _input(entry: onnx.ValueInfoProto) -> Input:
    kind = entry.type.tensor_type.elem_type
    if not entry.type.tensor_type.HasField("shape"):
        return Input(entry.name, None, kind)
    sizes = (axis.dim_value for axis in entry.type.tensor_type.shape.dim)
    return Input(entry.name, tuple(size if size > 0 else None for size in sizes), kind)


def _branch(graph: onnx.GraphProto, opset: int, indices: Iterator[int]) -> Branch:
    outputs = tuple(entry.name for entry in graph.output)
    numbered = list(zip(rewriting.leading_to(graph.node, outputs), indices, strict=False))
    return Branch(tuple(_node(*pair, opset, indices) for pair in numbered), outputs)


def _node(proto: onnx.NodeProto, index: int, opset: int, indices: Iterator[int]) -> Node:
    known = proto.domain in rewriting.ONNX_DOMAINS
    operator = proto.op_type if known else f"{proto.domain}.{proto.op_type}"
    values = attributes(operator, proto.attribute, opset)
    arms = {True: values.get("then_branch"), False: values.get("else_branch")}
    branches = {
        truth: _branch(graph, opset, indices)
        for truth, graph in arms.items()
        if operator == "If" and isinstance(graph, onnx.GraphProto)
    }
    return Node(index, proto, operator, tuple(proto.input), tuple(proto.output), values, branches)


def attributes(operator: str, given: Iterable[onnx.AttributeProto], opset: int) -> dict[str, Any]:
    """Attributes as Python values, with the defaults of the operator's schema."""
    if onnx.defs.has(operator, opset):
        schema = onnx.defs.get_schema(operator, opset)
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        given = [*(default for default in defaults if default.name), *given]
    return {attribute.name: _attribute(attribute) for attribute in given}


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _constant(node: Node) -> NDArray[Any] | None:
    for name, value in node.attributes.items():
        if isinstance(value, np.ndarray):
            return value
        if name in ("value_float", "value_floats") and isinstance(value, float | list):
            return np.array(value, np.float32)
    return None


def _flat(nodes: Iterable[Node], taken: Mapping[Node, bool]) -> Iterator[Node]:
    for node in nodes:
        if not node.branches:
            yield node
        for truth, branch in node.branches.items():
            if taken.get(node, truth) == truth:
                yield from _flat(branch.nodes, taken)
                for inner, outer in zip(branch.outputs, node.outputs, strict=False):
                    yield Node(node.index, node.proto, "Identity", (inner,), (outer,), {}, {})
        if node.branches:
            yield Node(node.index, node.proto, "If", node.inputs, (), {}, {})
