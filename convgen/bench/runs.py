"""The kinds of run. Each prints as it goes, and returns what it found."""

from __future__ import annotations

import importlib
import statistics
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from typing import Any, Protocol

from rich.console import Console
from rich.text import Text

from convgen.bench import summary, tables
from convgen.bench.machine import require_memory
from convgen.bench.passes import traffic
from convgen.bench.results import Figure, Result, Settings
from convgen.bench.timing import keep_freed_memory
from convgen.layer_files.layer import Layer

_MODULE_DTYPES = ("float32", "bfloat16")


class Bench(Protocol):
    """What measures layers on one target: `convgen.bench.<target>.Bench(settings)`."""

    def describe(self) -> dict[str, str]:
        """The hardware and the libraries, by heading."""

    def measure(self, layer: Layer, order: str) -> Result:
        """Check one layer, then time it."""


@dataclass
class Findings:
    """A finished run. `bars` are (name, series, speed-up), and `rows` are for JSON."""

    title: str
    machine: dict[str, str]
    figures: list[Figure]
    rows: list[dict[str, Any]] = field(default_factory=list)
    bars: list[tuple[str, str, float]] = field(default_factory=list)
    failures: int = 0

    def as_json(self, settings: Settings) -> dict[str, Any]:
        """Everything that was measured, as plain data."""
        return {
            "machine": self.machine,
            "settings": asdict(settings),
            "results": self.rows,
            "summary": [asdict(figure) for figure in self.figures],
        }


def run_layers(
    console: Console,
    layers: Sequence[Layer],
    orders: Sequence[str],
    settings: Settings,
    list_worst: bool,
) -> Findings:
    """Measure each layer in each order against the baseline of `settings`."""
    for layer in layers:
        # The reference has operands and results of its own.
        size = 2 * traffic(layer, settings.pass_name, settings.dtype)
        require_memory(f"{layer.name} with an input of {list(layer.input)}", size)
    home = "jax.layers" if settings.against == "xla" else settings.target
    bench: Bench = importlib.import_module(f"convgen.bench.{home}").Bench(settings)
    memory = _level_memory()
    machine = bench.describe() | memory
    title = f"{settings.pass_name} in {settings.dtype} on {settings.data} data"
    if settings.against != "nothing":
        title += f", speed-up over {tables.baseline_name(settings)}"
    _print_heading(console, title, machine)
    table = tables.LayerTable(console, layers, settings)
    table.heading()
    results = []
    for layer in layers:
        for order in orders:
            results.append(bench.measure(layer, order))
            table.row(results[-1])
    if list_worst:
        tables.print_worst(console, results)
    figures = list(summary.summarise(results, settings))
    if settings.against == "specialised":
        from convgen.bench.specialised import measure_builds

        figures += measure_builds(layers, settings)
    return Findings(
        title,
        machine,
        figures,
        rows=[asdict(result) | {"ratio": result.ratio} for result in results],
        bars=[(r.layer.name, f"channels-{r.order}", r.ratio) for r in results if r.ratio],
        failures=sum(result.failure is not None for result in results),
    )


def run_models(
    console: Console,
    names: list[str],
    routes: list[str],
    orders: Sequence[str],
    settings: Settings,
    batch: int | None,
    samples: int | None,
) -> Findings:
    """Race each model's forward and backward pass by each of `routes` against PyTorch's."""
    from convgen.bench import cpu, models
    from convgen.bench.networks import MODELS

    names = _select_models(MODELS, names)
    for name in names:
        if (samples or 0) > (most := batch or MODELS[name].input[0]):
            raise ValueError(f"--samples is {samples}, but {name} has a batch of {most}")
        if batch and batch > MODELS[name].input[0]:
            size = batch * models.bytes_per_sample(name, settings.dtype)
            require_memory(f"{name} with a batch of {batch}", size)
    if "module" in routes and not (settings.dtype in _MODULE_DTYPES and find_spec("onnx")):
        needs = f"convgen's `onnx` extra, and --dtype {' or '.join(_MODULE_DTYPES)}"
        console.print(f"Modules are left out: they need {needs}.", soft_wrap=True)
        routes = [route for route in routes if route != "module"]
    title = f"forward and backward in {settings.dtype}, speed-up over PyTorch"
    machine = cpu.describe(settings) | _level_memory()
    _print_heading(console, title, machine)
    console.print(models.HEADING, style="bold", soft_wrap=True)
    rows = []
    for name in names:
        for row in models.measure(name, routes, orders, settings, batch, samples):
            rows.append(row)
            console.print(Text(str(row), "" if row.agrees else "red"), soft_wrap=True)
    return Findings(
        title,
        machine,
        list(models.summarise(rows)),
        rows=[asdict(row) for row in rows],
        bars=[(row.model, row.route, row.ratio) for row in rows if row.route != "pytorch"],
        failures=sum(not row.agrees for row in rows),
    )


def run_cores(
    console: Console, names: list[str], count: int, settings: Settings, batch: int | None
) -> Findings:
    """Model each compiled network's step on `count` cores, from one thread's times."""
    from convgen.bench import cores, cpu
    from convgen.bench.networks import COMPILED

    names = _select_models(COMPILED, names)
    title = f"a model, not a measurement: forward and backward on {count} cores over one"
    machine = cpu.describe(settings)
    _print_heading(console, title, machine)
    console.print(cores.HEADING, style="bold", soft_wrap=True)
    rows = []
    for name in names:
        rows.append(cores.measure(name, count, settings, batch))
        console.print(str(rows[-1]), soft_wrap=True)
    return Findings(
        title,
        machine,
        [Figure("mean", statistics.geometric_mean(row.ratio for row in rows))],
        rows=[asdict(row) | {"ratio": row.ratio} for row in rows],
        bars=[(row.model, "channels-first", row.ratio) for row in rows],
    )


def run_jax_models(
    console: Console, names: list[str], settings: Settings, batch: int | None
) -> Findings:
    """Time whole jitted training steps with the JAX switch on and off."""
    from convgen.bench.jax import layers, training
    from convgen.bench.jax.networks import MODELS

    names = _select_models(MODELS, names)
    for name in names:
        training.check_memory(name, settings.dtype, batch)
    title = f"jitted training steps in {settings.dtype}, speed-up with the switch on"
    machine = layers.describe()
    _print_heading(console, title, machine)
    console.print(training.HEADING, style="bold", soft_wrap=True)
    runs = []
    for name in names:
        runs.append(training.measure_steps(name, settings, batch))
        console.print(runs[-1].row(), soft_wrap=True)
    return Findings(
        title,
        machine,
        [Figure(run.model, run.ratio) for run in runs],
        rows=[asdict(run) | {"ratio": run.ratio, "follows": run.follows} for run in runs],
        bars=[(run.model, "channels-last", run.ratio) for run in runs],
        failures=sum(not run.follows for run in runs),
    )


def run_startup(console: Console, settings: Settings) -> Findings:
    """Time the first result of a process, and a tiny call."""
    from convgen.bench import cpu, startup

    machine = cpu.describe(settings)
    _print_heading(console, "start-up", machine)
    return Findings("start-up", machine, startup.measure_startup(settings))


def _select_models(models: Collection[str], names: list[str]) -> list[str]:
    """The models whose name contains one of `names`; without any, all of them."""
    for name in names:
        if not any(name in model for model in models):
            raise ValueError(f"no model matches {name!r}; there are {', '.join(models)}")
    return [model for model in models if not names or any(name in model for name in names)]


def _level_memory() -> dict[str, str]:
    kept = keep_freed_memory()
    return {"freed memory": "kept, for both sides" if kept else "may be unmapped; not glibc"}


def _print_heading(console: Console, title: str, machine: dict[str, str]) -> None:
    console.print(Text(title, "bold"))
    for name, value in machine.items():
        console.print(Text(f"{name}: {value}"), soft_wrap=True)
    console.print()
