"""The `--model` flag of `convgen formulas`, `convgen build` and `convgen export`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from convgen.cli.values import per_axis, shape

if TYPE_CHECKING:
    from convgen.network.frontends.onnx.model import Model
    from convgen.network.ir.network import Network
    from convgen.network.ir.tensors import DType
    from convgen.network.stages import Observer

#: Earlier ones convert a Resize of opsets 9 and 10 wrongly.
_OLDEST_ONNX = (1, 24)


def read(path: str) -> Model:
    """The model in the file that `--model` names."""
    if find_spec("onnx") is None:
        raise ValueError(
            "--model reads its file with the onnx package, which is not installed: "
            "pip install onnx, or install convgen with its extra [onnx]"
        )
    found = import_module("onnx").__version__
    if tuple(map(int, found.split(".")[:2])) < _OLDEST_ONNX:
        raise ValueError(f"--model needs onnx 1.24 or later, but has {found}: pip install -U onnx")
    from convgen.network.frontends.onnx import model

    return model.read(Path(os.path.expanduser(path)))


def _given(flags: Mapping[str, object]) -> str:
    names = (
        name for name, value in flags.items() if value not in (None, []) and value is not False
    )
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def refuse_flags(**flags: object) -> None:
    """Raise a `ValueError` about the flags that were given, but that a model's file settles."""
    if given := _given(flags):
        raise ValueError(f"--model does not go with {given}; leave that out")


def require_model(**flags: object) -> None:
    """Raise a `ValueError` about the flags that were given, but that only a model has."""
    if given := _given(flags):
        raise ValueError(f"flags such as {given} need --model")


def precision(dtypes: Sequence[str]) -> DType:
    """The type of a network's convolutions and matrix products."""
    if tuple(dtypes) not in ((), ("float32",), ("bfloat16",)):
        raise ValueError(f"--dtype is {' '.join(dtypes)}, but --model takes float32 or bfloat16")
    return "bfloat16" if "bfloat16" in dtypes else "float32"


def lowered(
    path: str,
    shapes: Sequence[str],
    train: Sequence[str],
    freeze: Sequence[str],
    input_grad: bool,
    inference: bool,
    dtype: DType,
) -> tuple[Network, list[str]]:
    """The model as a network, and the lines that say what trains in it."""
    if inference and input_grad:
        raise ValueError("--inference has no backward pass, so it does not go with --input-grad")
    given, model = [shape(text, "--input-shape") for text in shapes], read(path)
    from convgen.network.frontends.onnx import lowering, training
    from convgen.network.frontends.onnx.weights import Weights

    network = lowering.lower(
        model, given, train, freeze=freeze, input_grad=input_grad, inference=inference, dtype=dtype
    )
    for warning in network.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    return network, [] if inference else [*training.listing(Weights.of(model), network.state), ""]


def explaining(network: Network) -> Observer:
    """Prints the program after each pass, with the model's own names for its tensors."""
    from convgen.network.ir.limits import shown
    from convgen.network.ir.printer import Printer

    named = (*network.inputs, *network.outputs, *network.state.weights)
    names = {it.tensor: shown(it.name) for it in named}
    for graph in network.graphs.values():
        pairs = (*graph.seeds.items(), *graph.gradients.items())
        names |= {to: f"grad {names[of]}" for of, to in pairs if of in names}
    printer = Printer(names)
    return lambda stage, parts: typer.echo("\n".join([*printer.program(stage, parts), ""]))


def formulas(path: str, input_size: str | None, format: str) -> str:
    """The text of `convgen formulas --model`."""
    model = read(path)
    from convgen.inspection.report import written
    from convgen.inspection.stack import StackReport
    from convgen.network.frontends.onnx.operators.geometry import MAX_AXES
    from convgen.network.frontends.onnx.stack.following import follow
    from convgen.network.ir.limits import shown

    first = model.inputs[0]
    if first.shape is None or not 1 <= len(first.shape) - 2 <= MAX_AXES:
        raise ValueError(
            f"the input {shown(first.name)} has shape {first.shape}; the formulas are for a batch, "
            f"channels and 1 to {MAX_AXES} spatial axes"
        )
    fixed = first.shape[2:]
    sizes = fixed if input_size is None else per_axis(input_size, len(fixed), "--input-size")
    report = StackReport(follow(model, [a or b for a, b in zip(fixed, sizes, strict=True)]), sizes)
    report.check()
    return written(format, report.blocks, report.data)
