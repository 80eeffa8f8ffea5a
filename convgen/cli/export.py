"""`convgen export`: from a model and a saved state to the trained model."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from convgen.cli import network


def export(
    model: Annotated[
        str, typer.Option(metavar="FILE", help="The ONNX file that the module was built from.")
    ],
    state: Annotated[str, typer.Option(metavar="FILE", help="What the module saved.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Where the trained model goes.")],
    train: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN...",
            help="As for build. Needed only if that named a constant or a known buffer.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Write trained weights into a copy of an ONNX model, set for inference."""
    source = network.read(model)
    from convgen.network.frontends.onnx import export as writer
    from convgen.network.frontends.onnx import training
    from convgen.network.frontends.onnx.weights import Weights
    from convgen.network.module import state as states

    saved, target = (Path(os.path.expanduser(path)) for path in (state, out))
    writer.check_target(target, [saved, *source.files])
    weights = Weights.of(source)
    layout = weights.state(training.named_in_full(weights, train or ()))
    try:
        arrays = states.read(layout, saved.read_bytes())
    except ValueError as error:
        raise ValueError(f"--state {state!r}: {error}") from None
    writer.save(writer.trained(source, arrays), target)
    typer.echo(f"Wrote {shlex.quote(typer.format_filename(target))}.")
