"""`convgen bench`: the options, and which run they ask for."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from convgen.cli.values import choices

if TYPE_CHECKING:
    from convgen.layer_files.layer import Layer

_WHICH, _WHAT, _HOW, _OUTPUT = "Which layers", "What to measure", "How", "Output"
_ROUTES = ("inductor", "switch", "backend", "module")
_CHART_SUFFIXES = (".png", ".svg", ".pdf")

PassName = Literal["backward", "forward", "input", "weight", "per-sample", "double"]
Dtype = Literal["float32", "float64", "float16", "bfloat16"]


def _option(
    panel: str, text: str, *names: str, least: int | None = None, most: int | None = None
) -> object:
    return Option(*names, help=text, rich_help_panel=panel, min=least, max=most)


def bench(
    file: Annotated[
        Path | None, Argument(help="A JSON list of layers, instead of the standard ones.")
    ] = None,
    layers: Annotated[Path | None, _option(_WHICH, "The same as the argument.", "--layers")] = None,
    layer: Annotated[
        list[str] | None,
        _option(_WHICH, "Only layers or models with this name, part of a name, or pattern."),
    ] = None,
    family: Annotated[
        list[str] | None, _option(_WHICH, "Only this family; cliffs and large run only if named.")
    ] = None,
    random: Annotated[
        int | None, _option(_WHICH, "Draw this many plausible layers, and list the worst.", least=1)
    ] = None,
    seed: Annotated[int, _option(_WHICH, "The seed for --random.")] = 0,
    batch: Annotated[
        int | None, _option(_WHICH, "Replace every batch size.", least=1, most=2**31 - 1)
    ] = None,
    order: Annotated[
        Literal["both", "first", "last"], _option(_WHICH, "Where the channels lie in memory.")
    ] = "both",
    pass_name: Annotated[
        PassName,
        _option(_WHAT, "backward is input and weight together; double races that.", "--pass"),
    ] = "backward",
    scaling: Annotated[
        bool, _option(_WHAT, "Race all the threads against one.", "--scaling")
    ] = False,
    specialised: Annotated[
        bool, _option(_WHAT, "Race --layers modules against the general kernels.", "--specialised")
    ] = False,
    models: Annotated[
        bool, _option(_WHAT, "Race whole models, by each way to run them.", "--models")
    ] = False,
    route: Annotated[
        list[str] | None, _option(_WHAT, f"With --models, only these of {', '.join(_ROUTES)}.")
    ] = None,
    cores: Annotated[
        int | None,
        _option(_WHAT, "With --models, model a module's step on so many.", least=2, most=1024),
    ] = None,
    samples: Annotated[
        int | None,
        _option(_WHAT, "With --models, run only so many of the batch that is built for.", least=1),
    ] = None,
    torch_compile: Annotated[
        bool, _option(_WHAT, "With --models, time Inductor too, which compiles for minutes.")
    ] = True,
    jax: Annotated[
        bool, _option(_WHAT, "Race XLA through the JAX switch: layers, or --models.", "--jax")
    ] = False,
    startup: Annotated[
        bool, _option(_WHAT, "Time a cold start, a warm start and a tiny call.", "--startup")
    ] = False,
    target: Annotated[Literal["cpu", "cuda"], _option(_HOW, "cuda races cuDNN.")] = "cpu",
    dtype: Annotated[Dtype, _option(_HOW, "The operands' type.")] = "float32",
    data: Annotated[
        Literal["normal", "relu"],
        _option(_HOW, "The operands' values; relu is sparse, with nearly dead channels."),
    ] = "normal",
    algorithm: Annotated[
        Literal["auto", "direct", "winograd", "fft", "tune"], _option(_HOW, "Our side's algorithm.")
    ] = "auto",
    isa: Annotated[str | None, _option(_HOW, "Hold both sides to one, such as avx2.")] = None,
    threads: Annotated[
        int | None, _option(_HOW, "For both sides; by default OpenMP's choice.", least=1)
    ] = None,
    seconds: Annotated[
        float, _option(_HOW, "Time for a layer in one order; five rounds at least.", least=0)
    ] = 0.6,
    statistic: Annotated[
        Literal["median", "min"], _option(_HOW, "Of each side's times; min suits a busy machine.")
    ] = "median",
    as_json: Annotated[
        bool, _option(_OUTPUT, "Print JSON, and the table to standard error.", "--json")
    ] = False,
    plot: Annotated[
        Path | None, _option(_OUTPUT, "Draw the speed-ups to this .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Check our kernels' results, then race them against PyTorch's.

    The exit status is 1 if a layer or a model came out wrong, or a layer was refused.
    """
    from rich.console import Console

    from convgen.bench import machine, runs, tables
    from convgen.bench.results import ORDERS, Settings
    from convgen.compiler.toolchain import host
    from convgen.compiler.toolchain.tools import ToolchainError

    whole = {"--models": models, "--startup": startup}
    baselines = {"--scaling": scaling, "--specialised": specialised}
    _at_most_one({"a file": file, "--layers": layers, "--random": random, **whole})
    _at_most_one({**whole, **baselines, "--pass double": pass_name == "double"})
    _at_most_one({**whole, **baselines, "--target cuda": target == "cuda"})
    _at_most_one({"--specialised": specialised, "--pass per-sample": pass_name == "per-sample"})
    _at_most_one({**whole, "--family": family})
    _at_most_one({**whole, "--pass": pass_name != "backward"})
    _at_most_one({**whole, "--data": data != "normal"})
    _at_most_one({"--isa": isa, "--target cuda": target == "cuda"})
    _at_most_one({"--startup": startup, "--plot": plot})
    # XLA picks its own instruction set and threads, and the JAX models are channels-last.
    not_with_jax = {
        **baselines,
        "--startup": startup,
        "--pass double": pass_name == "double",
        "--target cuda": target == "cuda",
        "--isa": isa,
        "--threads": threads,
        "--models --order first": models and order == "first",
    }
    for name, value in not_with_jax.items():
        _at_most_one({"--jax": jax, name: value})
    _at_most_one({"--cores": cores, "--samples": samples})
    if (route or samples) and (jax or not models):
        raise typer.BadParameter("--route and --samples need --models, without --jax")
    if cores and (jax or route or not models or dtype not in ("float32", "bfloat16")):
        raise typer.BadParameter(
            "--cores needs --models in float32 or bfloat16, without --jax or --route"
        )
    routes = list(choices(_split(route), _ROUTES, "--route") or _ROUTES)
    routes = [name for name in routes if torch_compile or name != "inductor"]
    if not seconds < float("inf"):
        raise typer.BadParameter(f"--seconds must be finite, got {seconds}")
    if jax:
        _require("jax", "jax", "--jax")
    elif models or target == "cuda":
        _require("torch", "torch", "--models" if models else "--target cuda")
    if cores:
        _require("onnx", "onnx", "--cores")
    if plot:
        _check_chart(plot)
    console = Console(stderr=as_json, highlight=False)
    orders = ORDERS if order == "both" else (order,)
    settings = Settings(
        pass_name=pass_name,
        against="xla" if jax else _baseline(pass_name, scaling, specialised),
        target=target,
        dtype=dtype,
        algorithm=algorithm,
        isa=isa,
        threads=host.cores() if jax else machine.thread_count(threads),
        seconds=seconds,
        statistic=statistic,
        data=data,
    )
    machine.require_threads(settings.threads)
    if isa:
        machine.hold_to_isa(isa)
    try:
        if startup:
            findings = runs.run_startup(console, settings)
        elif models and jax:
            findings = runs.run_jax_models(console, _split(layer), settings, batch)
        elif cores:
            findings = runs.run_cores(console, _split(layer), cores, settings, batch)
        elif models:
            names = _split(layer)
            findings = runs.run_models(console, names, routes, orders, settings, batch, samples)
        else:
            chosen = _layers(file or layers, random, seed, _split(layer), _split(family))
            chosen = [each.with_batch(batch) if batch else each for each in chosen]
            findings = runs.run_layers(console, chosen, orders, settings, random is not None)
    except ToolchainError:
        raise
    except RuntimeError as error:  # how PyTorch runs out of memory, and Python out of threads
        raise ValueError(machine.failure(error, settings.threads)) from None
    tables.print_figures(console, findings.figures)
    if as_json:
        typer.echo(json.dumps(findings.as_json(settings), indent=1))
    if plot:
        from convgen.bench.chart import draw

        hardware = next(iter(findings.machine.values()))
        draw(findings.bars, f"{findings.title}\n{hardware}", plot)
    if findings.failures:
        raise typer.Exit(1)


def _at_most_one(options: Mapping[str, object]) -> None:
    given = [name for name, value in options.items() if value]
    if len(given) > 1:
        raise typer.BadParameter(f"{given[0]} and {given[1]} cannot be combined")


def _require(module: str, extra: str, option: str) -> None:
    if find_spec(module) is None:
        raise typer.BadParameter(f"{option} needs {module}: install convgen's `{extra}` extra")


def _check_chart(path: Path) -> None:
    """Refuse before the run what would otherwise fail after it."""
    _require("matplotlib", "plot", "--plot")
    from convgen.bench.chart import may_replace

    if path.suffix.lower() not in _CHART_SUFFIXES:
        raise typer.BadParameter(f"--plot {path} must end in {', '.join(_CHART_SUFFIXES)}")
    if not path.parent.is_dir():
        raise typer.BadParameter(f"--plot {path}: there is no folder {path.parent}")
    if not may_replace(path):
        raise typer.BadParameter(f"--plot {path} exists, and is no chart of convgen's")


def _baseline(pass_name: str, scaling: bool, specialised: bool) -> str:
    if scaling or specialised:
        return "one-thread" if scaling else "specialised"
    if pass_name == "double":
        return "backward"
    return "pytorch" if find_spec("torch") else "nothing"


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def _layers(
    file: Path | None, random: int | None, seed: int, names: list[str], families: list[str]
) -> "list[Layer]":
    from convgen.bench.layers import our_layers, select
    from convgen.bench.random_layers import draw_layers
    from convgen.layer_files.reader import read_layers

    if random:
        return select(draw_layers(random, seed), names, families)
    return select(read_layers(file) if file else our_layers(families), names, families)
