"""The `--model` flag of `convgen formulas` and `convgen build`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from convgen.cli.values import per_axis, shape

if TYPE_CHECKING:
    from convgen.network.frontends.onnx.model import Model
    from convgen.network.ir.network import Network

_MAX_AXES = 3


def read(path: str) -> Model:
    """The model in the file that `--model` names."""
    if find_spec("onnx") is None:
        raise ValueError(
            "--model reads its file with the onnx package, which is not installed: "
            "pip install onnx, or install convgen with its extra [onnx]"
        )
    from convgen.network.frontends.onnx import model

    return model.read(Path(os.path.expanduser(path)))


def refuse_flags(**flags: object) -> None:
    """Raise a `ValueError` about the flags that were given, but that a model's file settles."""
    given = [name for name, value in flags.items() if value is not None and value is not False]
    if given:
        spelled = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise ValueError(f"--model does not go with {spelled}; leave that out")


def check_dtypes(dtypes: Sequence[str]) -> None:
    """Raise a `ValueError` about a type that a network cannot compute in."""
    for value in set(dtypes) - {"float32"}:
        raise ValueError(f"--dtype is {value!r}, but --model takes float32")


def compiled(
    path: str, shapes: Sequence[str] | None, train: Sequence[str] | None, input_grad: bool
) -> Network:
    """The model's steps. Whatever looks wrong with its export is said at once."""
    given = [shape(text, "--input-shape") for text in shapes or ()]
    model = read(path)
    from convgen.network.frontends.onnx import inputs, lowering

    program = lowering.lower(
        model, inputs.input_shapes(model, given), train or (), input_grad=input_grad
    )
    for warning in program.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    return program


def formulas(path: str, input_size: str | None, format: str) -> str:
    """The text of `convgen formulas --model`."""
    model = read(path)
    from convgen.inspection.report import written
    from convgen.inspection.stack import StackReport
    from convgen.network.frontends.onnx.stack.following import follow
    from convgen.network.ir.limits import shown

    first = model.inputs[0]
    if first.shape is None or not 1 <= len(first.shape) - 2 <= _MAX_AXES:
        raise ValueError(
            f"the input {shown(first.name)} has shape {first.shape}; the formulas are for a batch, "
            f"channels and 1 to {_MAX_AXES} spatial axes"
        )
    fixed = first.shape[2:]
    sizes = fixed if input_size is None else per_axis(input_size, len(fixed), "--input-size")
    report = StackReport(follow(model, [a or b for a, b in zip(fixed, sizes, strict=True)]), sizes)
    report.check()
    return written(format, report.blocks, report.data)
