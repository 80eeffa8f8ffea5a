"""`convgen check-gpu`: the options, and the stages one after another."""

import re
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from convgen.cli.values import choices

_RANKS = ("1", "2", "3")

#: The standard layers are sized for a few cores. A GPU also gets this many times their batch.
_LARGER_BATCH = 8


def _several(metavar: str, text: str) -> Any:
    return typer.Option(metavar=f"{metavar}...", help=f"{text} By default all.", show_default=False)


def check_gpu(
    stage: Annotated[
        list[str] | None,
        _several("NAME", "build, kernels, tests, timing, known, sanitizer, profile."),
    ] = None,
    dims: Annotated[list[str] | None, _several("N", "1, 2 or 3 axes.")] = None,
    dtype: Annotated[list[str] | None, _several("TYPE", "Real dtypes, or tf32.")] = None,
    only: Annotated[
        str, typer.Option(metavar="REGEX", help="Only cases whose names hold a match.")
    ] = "",
    layers: Annotated[
        Path | None, typer.Option(help="Time these layers instead of the standard ones.")
    ] = None,
    tests: Annotated[
        Path | None, typer.Option(exists=True, help="convgen's GPU tests, in a clone tests/cuda.")
    ] = None,
    seconds: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="Each stage's time, instead of its own.")
    ] = None,
    output: Annotated[Path, typer.Option(help="Where the results are appended.")] = Path(
        "check-gpu.jsonl"
    ),
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Run in the emulator, without a GPU.")
    ] = False,
) -> None:
    """Build, check and time the CUDA kernels on this machine's GPU, in ten minutes at most.

    The exit status is 1 if a case went wrong, and otherwise 3 if time ran out before some.
    """
    from convgen.bench.layers import our_layers
    from convgen.gpu_check import cases, machines, stages, summary
    from convgen.gpu_check.journal import FAULTS, Journal
    from convgen.layer_files.reader import read_layers

    if find_spec("torch") is None:
        raise ValueError("check-gpu needs PyTorch, which holds the arrays and is the reference")
    try:
        pattern = re.compile(only)
    except re.error as error:
        raise ValueError(f"--only is {only!r}, which is no regular expression: {error}") from None
    timed = read_layers(layers) if layers else our_layers()
    if not layers:
        timed += [layer.with_batch(layer.input[0] * _LARGER_BATCH) for layer in timed]
    if deep := [layer.name for layer in timed if str(layer.dims) not in _RANKS]:
        raise ValueError(f"{deep[0]} has more than 3 axes, so PyTorch cannot run it")
    check = stages.Check(
        machines.Emulator() if emulate else machines.Gpu(),
        [int(rank) for rank in choices(dims, _RANKS, "--dims") or _RANKS],
        choices(dtype, cases.DTYPES, "--dtype") or cases.DTYPES,
        timed,
        pattern,
        tests,
    )
    names = choices(stage, stages.STAGES, "--stage") or tuple(stages.STAGES)

    machine = stages.describe(check.machine)
    journal = Journal(output)
    journal.add("machine", machine)
    typer.echo("; ".join(f"{key}: {machine[key]}" for key in list(machine)[2:]))
    for name in names:
        run, own_seconds = stages.STAGES[name]
        start, known = time.monotonic(), len(journal.records)
        run(check, seconds or own_seconds, partial(journal.add, name))
        outcome = "\n".join(summary.outcome(journal.records[known:]))
        typer.echo(f"{name:10}{time.monotonic() - start:4.0f} s  {outcome}")
    for line in summary.speeds(journal.records):
        typer.echo(line)
    typer.echo(f"\nEach case is a line of {typer.format_filename(output)}.")
    statuses = {record["status"] for record in journal.records}
    raise typer.Exit(1 if statuses & set(FAULTS) else 3 if "unfinished" in statuses else 0)
