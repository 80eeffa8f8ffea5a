"""The kinds of run. Each prints as it goes, and returns what it found."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from typing import Any, Protocol

from rich.console import Console
from rich.text import Text

from convgen.bench import tables, targets
from convgen.bench.layers import BenchError, Layer
from convgen.bench.machine import require_memory
from convgen.bench.models import select_models
from convgen.bench.passes import traffic
from convgen.bench.results import Figure, Result, Settings
from convgen.bench.timing import keep_freed_memory


class Bench(Protocol):
    """What measures layers on one target: `convgen.bench.<target>.Bench(settings)`."""

    def describe(self) -> dict[str, str]:
        """The hardware and the libraries, by heading."""

    def measure(self, layer: Layer, order: str) -> Result:
        """Check one layer, then time it."""


@dataclass
class Findings:
    """A finished run. `bars` are (name, memory order, speed-up), and `rows` are for JSON."""

    title: str
    machine: dict[str, str]
    figures: list[Figure]
    rows: list[dict[str, Any]] = field(default_factory=list)
    bars: list[tuple[str, str, float]] = field(default_factory=list)
    failures: int = 0
    compiled: list[dict[str, Any]] = field(default_factory=list)

    def as_json(self, settings: Settings) -> dict[str, Any]:
        """Everything that was measured, as plain data."""
        return {
            "machine": self.machine,
            "settings": asdict(settings),
            "results": self.rows,
            **({"compiled": self.compiled} if self.compiled else {}),
            "summary": [asdict(figure) | {"met": figure.met} for figure in self.figures],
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
    figures = targets.summarise(results, settings)
    if settings.against == "specialised":
        from convgen.bench.specialised import measure_builds

        figures += measure_builds(layers, settings)
    return Findings(
        title,
        machine,
        figures,
        rows=[asdict(result) | {"ratio": result.ratio} for result in results],
        bars=[(r.layer.name, r.order, r.ratio) for r in results if r.ratio is not None],
        failures=sum(result.failure is not None for result in results),
    )


def run_models(
    console: Console,
    names: list[str],
    orders: Sequence[str],
    settings: Settings,
    batch: int | None,
    *,
    inductor: bool = True,
) -> Findings:
    """Time whole training steps with the PyTorch switch on and off, and then compiled networks."""
    from convgen.bench import cpu, training
    from convgen.bench.networks import COMPILED, MODELS

    known = COMPILED | MODELS
    names = select_models(known, names)
    compiled = [name for name in names if name in COMPILED]
    if compiled and (settings.dtype != "float32" or find_spec("onnx") is None):
        lack = "compiled networks need --dtype float32 and convgen's `onnx` extra"
        if not MODELS.keys() & names:
            raise BenchError(f"{compiled[0]} is only raced as a compiled network, and {lack}")
        console.print(f"Only the switch is timed: {lack}.", soft_wrap=True)
        compiled = []
    for name in names:
        if batch and batch > known[name].input[0]:
            size = batch * training.bytes_per_sample(name, settings.dtype)
            require_memory(f"{name} with a batch of {batch}", size)
    title = f"training steps in {settings.dtype}, speed-up over PyTorch"
    findings = Findings(title, cpu.describe(settings) | _level_memory(), [])
    _print_heading(console, title, findings.machine)
    if switched := [name for name in MODELS if name in names]:
        _race_switch(console, switched, orders, settings, batch, findings)
    if compiled:
        _race_compiled(console, compiled, orders, settings, batch, inductor, findings)
    return findings


def _race_switch(
    console: Console,
    names: list[str],
    orders: Sequence[str],
    settings: Settings,
    batch: int | None,
    findings: Findings,
) -> None:
    from convgen.bench import training

    console.print(tables.STEPS_HEADING, style="bold", soft_wrap=True)
    runs = []
    for name in names:
        for order in orders:
            runs.append(training.measure_steps(name, order, settings, batch))
            console.print(tables.steps_row(runs[-1]), soft_wrap=True)
    findings.figures += training.summarise_steps(runs)
    if "mobilenet-v2" in names:
        findings.figures.append(training.measure_first_step())
    findings.rows += [asdict(run) | {"ratio": run.ratio, "follows": run.follows} for run in runs]
    findings.bars += [(run.model, run.order, run.ratio) for run in runs]
    findings.failures += sum(not run.follows for run in runs)


def _race_compiled(
    console: Console,
    names: list[str],
    orders: Sequence[str],
    settings: Settings,
    batch: int | None,
    inductor: bool,
    findings: Findings,
) -> None:
    from convgen.bench import compiled

    console.print(f"\nCompiled networks\n{compiled.HEADING}", style="bold", soft_wrap=True)
    for name in names:
        run = compiled.measure(name, orders, settings, batch, inductor)
        console.print(Text(run.row(), "" if run.agrees else "red"), soft_wrap=True)
        findings.figures += run.figures()
        findings.compiled.append(asdict(run) | {"ratio": run.ratio, "agrees": run.agrees})
        findings.bars.append((f"{name}, compiled", run.order, run.ratio))
        findings.failures += not run.agrees


def run_jax_models(
    console: Console, names: list[str], settings: Settings, batch: int | None
) -> Findings:
    """Time whole jitted training steps with the JAX switch on and off."""
    from convgen.bench.jax import layers, training
    from convgen.bench.jax.networks import MODELS

    names = select_models(MODELS, names)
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
        [Figure(run.model, run.ratio, target=MODELS[run.model].target) for run in runs],
        rows=[asdict(run) | {"ratio": run.ratio, "follows": run.follows} for run in runs],
        bars=[(run.model, "last", run.ratio) for run in runs],
        failures=sum(not run.follows for run in runs),
    )


def run_startup(console: Console, settings: Settings) -> Findings:
    """Time the first result of a process, and a tiny call."""
    from convgen.bench import cpu, startup

    machine = cpu.describe(settings)
    _print_heading(console, "start-up", machine)
    return Findings("start-up", machine, startup.measure_startup(settings))


def _level_memory() -> dict[str, str]:
    kept = keep_freed_memory()
    return {"freed memory": "kept, for both sides" if kept else "may be unmapped; not glibc"}


def _print_heading(console: Console, title: str, machine: dict[str, str]) -> None:
    console.print(Text(title, "bold"))
    for name, value in machine.items():
        console.print(Text(f"{name}: {value}"), soft_wrap=True)
    console.print()
