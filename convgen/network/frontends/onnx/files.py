"""Reading an ONNX file, and refusing one that is damaged, too large or leaves its folder."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from convgen.network.ir.limits import MAX_ELEMENTS, shown

MAX_FILE_BYTES = 2**31


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The branches or the body of a node."""
    return (attribute.g for attribute in proto.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node, and after it those inside it."""
    for proto in nodes:
        yield proto
        for graph in subgraphs(proto):
            yield from all_nodes(graph.node)


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """The graph, and after it those inside it."""
    return [graph, *(inner for proto in all_nodes(graph.node) for inner in subgraphs(proto))]


def parsed(path: Path) -> onnx.ModelProto:
    """What the file holds, without the weights that lie beside it."""
    if not path.is_file():
        raise ValueError("that is not a file" if path.exists() else "there is no such file")
    if path.stat().st_size >= MAX_FILE_BYTES:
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
    names = []
    for graph in all_graphs(proto.graph):
        names += [entry.name for entry in (*graph.input, *graph.output, *graph.initializer)]
        if graph.sparse_initializer:
            raise ValueError("it has sparse initializers; save them as dense ones")
    bodies = (node for function in proto.functions for node in function.node)
    for entry in all_nodes([*proto.graph.node, *bodies]):
        names += [entry.op_type, entry.domain, *entry.input, *entry.output]
        names += [entry.name, *(attribute.name for attribute in entry.attribute)]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("it is damaged: a name in it is not UTF-8")
    return proto


def load_weights(graph: onnx.GraphProto, folder: Path) -> set[Path]:
    """Bring in the weights that lie in files of their own, and return those files."""
    tensors = [tensor for inner in all_graphs(graph) for tensor in inner.initializer]
    tensors += [a.t for proto in all_nodes(graph.node) for a in proto.attribute if a.HasField("t")]
    outside = filter(external_data_helper.uses_external_data, tensors)
    return {_load_external(tensor, folder) for tensor in outside}


def _load_external(tensor: onnx.TensorProto, folder: Path) -> Path:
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
    return target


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
