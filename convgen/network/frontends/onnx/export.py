"""Writing trained weights into a copy of the model, which is then set for inference."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from convgen.network.frontends.onnx import files
from convgen.network.frontends.onnx.model import Model
from convgen.network.ir.limits import shown


def trained(source: Model, arrays: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """The model with these values for its stored tensors, each in the type that it had."""
    if sum(array.nbytes for array in source.stored.values()) >= files.MAX_FILE_BYTES:
        raise ValueError("the model's weights pass 2 GiB, which is all that one ONNX file holds")
    result, waiting = onnx.ModelProto(), dict(arrays)
    result.CopyFrom(source.proto)

    def tensor(name: str) -> onnx.TensorProto:
        array = waiting.pop(name).astype(source.stored[name].dtype)
        return onnx.numpy_helper.from_array(array, name)

    for graph in files.all_graphs(result.graph):
        for initializer in graph.initializer:
            if initializer.name in waiting:
                initializer.CopyFrom(tensor(initializer.name))
        for node in graph.node:
            if node.op_type == "Constant" and node.output[0] in waiting:
                del node.attribute[:]
                node.attribute.append(onnx.helper.make_attribute("value", tensor(node.output[0])))
    for name in waiting:
        raise ValueError(f"the weight {shown(name)} is not in the file, but in its newer opset")
    for graph in files.all_graphs(result.graph)[::-1]:
        _set_for_inference(graph)
    return result


def _set_for_inference(graph: onnx.GraphProto) -> None:
    """No node drops anything out, and none takes a batch's statistics."""
    read = {name for node in files.all_nodes(graph.node) for name in node.input}
    read.update(entry.name for entry in graph.output)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Dropout":
            del node.input[2:]
        elif node.op_type == "BatchNormalization":
            for attribute in node.attribute:
                if attribute.name == "training_mode":
                    attribute.i = 0
            for old, new in zip(node.input[3:], node.output[1:], strict=False):
                if new and new in read:
                    graph.node.insert(index + 1, onnx.helper.make_node("Identity", [old], [new]))
            del node.output[1:]


def check_target(path: Path, inputs: list[Path]) -> None:
    """Raise a `ValueError` unless the path is free, or holds an ONNX model that is no input."""
    subject = f"--out {os.fspath(path)!r}"
    if not path.exists():
        return
    if any(path.samefile(it) for it in inputs if it.exists()):
        raise ValueError(f"{subject} is one of the files that are read; name another")
    try:
        if not path.is_file() or path.stat().st_size:
            files.parsed(path)
    except ValueError:
        raise ValueError(f"{subject} is there, and is no ONNX model; name another") from None


def save(proto: onnx.ModelProto, path: Path) -> None:
    """Write the whole file, or leave the old one."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".convgen-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(proto.SerializeToString())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
