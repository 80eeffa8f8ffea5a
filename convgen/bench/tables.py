"""Printing a run for a person."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from convgen.bench.results import Figure, Result, Settings
from convgen.layer_files.layer import Layer

_BASELINES = {
    "pytorch": "PyTorch",
    "xla": "XLA",
    "backward": "backward",
    "one-thread": "1 thread",
    "specialised": "general",
}

_WORST_SHOWN = 10


def baseline_name(settings: Settings) -> str:
    """What our side is raced against, as a heading."""
    return "cuDNN" if settings.target == "cuda" else _BASELINES[settings.against]


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.3f}"


def _formatted(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def _columns(settings: Settings) -> dict[str, Callable[[Result], str]]:
    columns: dict[str, Callable[[Result], str]] = {
        "order": lambda result: result.order,
        "ours, ms": lambda result: _milliseconds(result.seconds),
    }
    if settings.against != "nothing":
        heading = f"{baseline_name(settings)}, ms"
        columns[heading] = lambda result: _milliseconds(result.baseline_seconds)
        columns["speed-up"] = lambda result: _formatted(result.ratio, "{:.2f}x")
    if settings.target == "cpu" and settings.against != "xla":
        columns["of peak"] = lambda result: _formatted(result.peak_share, "{:.0%}")
        columns["of bandwidth"] = lambda result: _formatted(result.bandwidth_share, "{:.0%}")
    columns["  error"] = lambda result: _formatted(result.error, "{:.0e}")
    if settings.against != "xla":
        columns["    tasks"] = lambda result: "/".join(map(str, result.tasks))
    return columns


class LayerTable:
    """Prints each result as it arrives, since a run takes a while."""

    def __init__(self, console: Console, layers: Sequence[Layer], settings: Settings) -> None:
        self._console = console
        self._columns = _columns(settings)
        self._name_width = max(len("layer"), *(len(layer.name) for layer in layers))

    def heading(self) -> None:
        """Print the columns' names."""
        self._print(["layer".ljust(self._name_width), *self._columns, "kernels"], "bold")

    def row(self, result: Result) -> None:
        """Print one result."""
        cells = [cell(result).rjust(len(heading)) for heading, cell in self._columns.items()]
        others = [f"{name} {_milliseconds(time)} ms" for name, time in result.others.items()]
        ending = [*others, " + ".join(result.kernels)]
        if result.failure:
            ending.insert(0, f"FAILED: {result.failure}")
        style = "red" if result.failure else ""
        self._print([result.layer.name.ljust(self._name_width), *cells, *ending], style)

    def _print(self, cells: Sequence[str], style: str) -> None:
        self._console.print(Text("  ".join(cells), style), soft_wrap=True)


def print_worst(console: Console, results: Sequence[Result]) -> None:
    """List the slowest layers with their geometry, which a drawn layer's name does not tell."""

    def speed(result: Result) -> float:
        return result.ratio or max(result.peak_share or 0, result.bandwidth_share or 0)

    console.print("\nThe worst", style="bold")
    for result in sorted(results, key=speed)[:_WORST_SHOWN]:
        layer = result.layer
        figure = f"{result.ratio:.2f}x" if result.ratio else f"{speed(result):.0%} of a limit"
        line = f"{result.failure or figure}  {layer.name} ({layer.family}, {result.order})"
        console.print(Text(f"{line}  {_geometry(layer)}"), soft_wrap=True)


def _geometry(layer: Layer) -> str:
    parts = [f"input {list(layer.input)}", f"weight {list(layer.weight)}"]
    for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0)):
        if set(getattr(layer, name)) != {default}:
            parts.append(f"{name} {list(getattr(layer, name))}")
    if layer.groups > 1:
        parts.append(f"groups {layer.groups}")
    if layer.padding_mode != "zeros":
        parts.append(f"padding_mode {layer.padding_mode}")
    return ", ".join(parts + ["transposed"] * layer.transposed)


def print_figures(console: Console, figures: Sequence[Figure]) -> None:
    """Print the summary."""
    width = max((len(figure.name) for figure in figures), default=0)
    console.print()
    for figure in figures:
        line = f"{figure.name:{width}}  {figure.value:8.2f}{figure.unit}  {figure.note}"
        console.print(Text(line.rstrip()), soft_wrap=True)
