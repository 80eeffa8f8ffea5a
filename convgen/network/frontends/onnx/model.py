"""Reading an ONNX file, and refusing one that is damaged, too large or leaves its folder."""

from __future__ import annotations

import graphlib
import heapq
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from convgen.network.ir.limits import MAX_ELEMENTS, MAX_NODES, shown

OLDEST_OPSET = 13
_MAX_FILE_BYTES = 2**31
_ONNX_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Node:
    """One operator. An input or output that is left out is `""`."""

    index: int
    proto: onnx.NodeProto
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def title(self) -> str:
        """How messages name it."""
        name = self.proto.name or next(filter(None, self.outputs), "")
        operator = self.operator if self.operator.isidentifier() else shown(self.operator)
        return f"{shown(name)} ({operator})"


@dataclass(frozen=True)
class Input:
    """An input of the graph. A free axis is `None`, and so is a shape that is not given."""

    name: str
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Model:
    """The nodes that lead to an output, each after those that it reads.

    `precomputed` has the initializers that PyTorch's default exporter says it worked out, and for
    each whether a parameter went into it.
    """

    opset: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, NDArray[Any]]
    nodes: tuple[Node, ...]
    precomputed: Mapping[str, bool]


def read(path: Path) -> Model:
    """The model in a file. Anything wrong with it is a `ValueError` that names the file."""
    try:
        return _read(path)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"--model {os.fspath(path)!r}: {error}") from None


def _read(path: Path) -> Model:
    proto = _parsed(path)
    if len(proto.graph.node) > MAX_NODES:
        raise ValueError(f"it has {len(proto.graph.node)} nodes, and the limit is {MAX_NODES}")
    if proto.graph.sparse_initializer:
        raise ValueError("it has sparse initializers; save them as dense ones")
    _sort(proto.graph)
    if proto.functions:
        from onnx import inliner

        if _inlined_count(proto) > MAX_NODES:
            raise ValueError(f"its functions hold more nodes than the limit of {MAX_NODES}")
        proto = _converted("inline its functions", inliner.inline_local_functions, proto)
    for tensor in _tensors(proto.graph):
        _load_external(tensor, path.parent)
    opset = _opset(proto)
    if opset < OLDEST_OPSET:
        what = f"bring it from opset {opset} to {OLDEST_OPSET}"
        proto = _converted(what, onnx.version_converter.convert_version, proto, OLDEST_OPSET)
        opset = OLDEST_OPSET
    graph = proto.graph
    initializers = {tensor.name: array(tensor) for tensor in graph.initializer}
    inputs = tuple(_input(entry) for entry in graph.input if entry.name not in initializers)
    if not inputs or not graph.output:
        raise ValueError(f"it has no {'output' if inputs else 'input'}")
    for entry in graph.output:
        _require_float(entry, "output")
    outputs = tuple(entry.name for entry in graph.output)
    nodes = [node(proto, i, opset) for i, proto in enumerate(_leading_to(graph.node, outputs))]
    return Model(opset, inputs, outputs, initializers, tuple(nodes), _precomputed(graph))


def _precomputed(graph: onnx.GraphProto) -> dict[str, bool]:
    notes = (note.value for note in graph.metadata_props if isinstance(note.value, str))
    parameters = set(re.findall(r"PARAMETER target='([^'\n]*)'", "\n".join(notes)))
    return {
        entry.name: not parameters.isdisjoint(note.value.split("'"))
        for entry in graph.value_info
        for note in entry.metadata_props
        if parameters and isinstance(note.value, str) and str(note.key).endswith("folded_from")
    }


def _parsed(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise ValueError("that is not a file" if path.exists() else "there is no such file")
    if path.stat().st_size >= _MAX_FILE_BYTES:
        raise ValueError("an ONNX file holds less than 2 GiB; keep larger weights beside it")
    data = path.read_bytes()
    if data.startswith(b"PK\3\4"):
        raise ValueError("that is a zip file, as torch.save writes; export with torch.onnx.export")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("that is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        proto = onnx.ModelProto()
    if not proto.HasField("graph") or not proto.opset_import:
        raise ValueError("it is not an ONNX model, or it is damaged or cut short")
    graph = proto.graph
    names = [entry.name for entry in (*graph.input, *graph.output, *graph.initializer)]
    for entry in graph.node:
        names += [entry.op_type, entry.domain, *entry.input, *entry.output]
        names += [entry.name, *(attribute.name for attribute in entry.attribute)]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("it is damaged: a name in it is not UTF-8")
    return proto


def _opset(proto: onnx.ModelProto) -> int:
    versions = [entry.version for entry in proto.opset_import if entry.domain in _ONNX_DOMAINS]
    newest = onnx.defs.onnx_opset_version()
    if versions and not 1 <= versions[0] <= newest:
        raise ValueError(
            f"it uses opset {versions[0]}, but the installed onnx knows 1 to {newest}; "
            "upgrade onnx, or export with another opset_version"
        )
    return versions[0] if versions else newest


def _converted(what: str, convert: Any, *arguments: object) -> onnx.ModelProto:
    try:
        converted: onnx.ModelProto = convert(*arguments)
    except Exception as error:  # the converter's own types derive from Exception alone
        raise ValueError(f"onnx could not {what}: {shown(str(error)[-160:].strip())}") from None
    return converted


def _subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in proto.attribute if attribute.HasField("g"))


def _inlined_count(proto: onnx.ModelProto) -> int:
    """How many nodes it would have with each function written out."""

    def calls(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[str, str, str]]:
        for entry in nodes:
            yield entry.domain, entry.op_type, entry.overload
            for graph in _subgraphs(entry):
                yield from calls(graph.node)

    bodies = {(f.domain, f.name, f.overload): list(calls(f.node)) for f in proto.functions}
    counts: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter(bodies).static_order():
            counts[key] = max(1, sum(counts[inner] for inner in bodies.get(key, ())))
    except graphlib.CycleError:
        raise ValueError("its functions call each other in a cycle") from None
    return sum(counts.get(key, 1) for key in calls(proto.graph.node))


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for proto in graph.node:
        yield from (attribute.t for attribute in proto.attribute if attribute.HasField("t"))
        for subgraph in _subgraphs(proto):
            yield from _tensors(subgraph)


def _load_external(tensor: onnx.TensorProto, folder: Path) -> None:
    if not external_data_helper.uses_external_data(tensor):
        return
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    subject = f"the weights of {shown(tensor.name)} are in {shown(location)}"
    if not isinstance(location, str) or "\0" in location:
        raise ValueError(f"{subject}, which is no file name")
    target = Path(os.path.realpath(folder / location))
    if os.path.isabs(location) or not target.is_relative_to(os.path.realpath(folder)):
        raise ValueError(f"{subject}, which is outside the model's folder")
    if not target.is_file():
        raise ValueError(f"{subject}, but there is no such file beside the model")
    offset, length = fields.get("offset", "0"), _count(tensor) * _dtype(tensor).itemsize
    if not offset.isdigit() or int(offset) + length > target.stat().st_size:
        raise ValueError(f"{subject}, which is damaged or cut short")
    with target.open("rb") as file:
        file.seek(int(offset))
        tensor.raw_data = file.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


def _count(tensor: onnx.TensorProto) -> int:
    if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) > MAX_ELEMENTS:
        shape = tuple(tensor.dims)
        raise ValueError(f"{shown(tensor.name)} has shape {shape}; the limit is 2^31 - 1 elements")
    return math.prod(tensor.dims)


def _dtype(tensor: onnx.TensorProto) -> np.dtype[Any]:
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"it is damaged: {shown(tensor.name)} has no known element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))


def array(tensor: onnx.TensorProto) -> NDArray[Any]:
    """A tensor of the file as an array."""
    _count(tensor), _dtype(tensor)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise ValueError(f"it is damaged: {shown(tensor.name)} does not fill its shape") from None


def _require_float(entry: onnx.ValueInfoProto, role: str) -> None:
    kind = entry.type.tensor_type.elem_type
    if kind != onnx.TensorProto.FLOAT and (kind or role == "input"):
        known = kind in onnx.TensorProto.DataType.values()
        found = onnx.TensorProto.DataType.Name(kind).lower() if known and kind else "not a tensor"
        raise ValueError(f"its {role} {shown(entry.name)} is {found}; only float32 is compiled")


def _input(entry: onnx.ValueInfoProto) -> Input:
    _require_float(entry, "input")
    if not entry.type.tensor_type.HasField("shape"):
        return Input(entry.name, None)
    sizes = (axis.dim_value for axis in entry.type.tensor_type.shape.dim)
    return Input(entry.name, tuple(size if size > 0 else None for size in sizes))


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its branches take from outside."""
    yield from filter(None, proto.input)
    for graph in _subgraphs(proto):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)


def _sort(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, and otherwise keep the file's order."""
    given = {entry.name for entry in (*graph.input, *graph.initializer)}
    if len({tensor.name for tensor in graph.initializer}) < len(graph.initializer):
        raise ValueError("two of its initializers have the same name")
    makers: dict[str, int] = {}
    for index, proto in enumerate(graph.node):
        for name in filter(None, proto.output):
            if name in makers or name in given:
                raise ValueError(f"two of its tensors are called {shown(name)}")
            makers[name] = index
    reads = [list(_reads(proto)) for proto in graph.node]
    for name in (*(name for names in reads for name in names), *(e.name for e in graph.output)):
        if name not in makers and name not in given:
            raise ValueError(f"it uses the tensor {shown(name)}, which nothing makes")
    sorter = graphlib.TopologicalSorter(
        {i: [makers[name] for name in names if name in makers] for i, names in enumerate(reads)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        names = [shown(graph.node[i].name or graph.node[i].output[0]) for i in error.args[1][:6]]
        raise ValueError(f"its nodes form a cycle: {' -> '.join(names)}") from None
    ready: list[int] = []
    ranks: dict[int, int] = {}
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        ranks[index := heapq.heappop(ready)] = len(ranks)
        sorter.done(index)
    if list(ranks) != sorted(ranks):
        nodes = [onnx.NodeProto.FromString(graph.node[i].SerializeToString()) for i in ranks]
        del graph.node[:]
        graph.node.extend(nodes)


def _leading_to(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    live, kept = set(outputs), []
    for proto in reversed(nodes):
        if live.intersection(proto.output):
            live.update(_reads(proto))
            kept.append(proto)
    return kept[::-1]


def node(proto: onnx.NodeProto, index: int, opset: int) -> Node:
    """A node whose attributes are Python values, with the defaults of its operator's schema."""
    known = proto.domain in _ONNX_DOMAINS
    operator = proto.op_type if known else f"{proto.domain}.{proto.op_type}"
    attributes = list(proto.attribute)
    if known and onnx.defs.has(operator, opset):
        schema = onnx.defs.get_schema(operator, opset)
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        attributes = [default for default in defaults if default.name] + attributes
    values = {attribute.name: _attribute(attribute) for attribute in attributes}
    return Node(index, proto, operator, tuple(proto.input), tuple(proto.output), values)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
