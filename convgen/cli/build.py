"""`convgen build`: from flags to a `Spec`, and from there to a module."""

from __future__ import annotations

import json
import math
import os
import shlex
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convgen.cli import network
from convgen.cli.values import choices, per_axis, words
from convgen.compiler.plan.isa import ISAS, PORTABLE
from convgen.compiler.plan.spec import ALL_VARIANTS, GRADS, MAX_TRANSFORM_DIMS, Spec, Variant
from convgen.compiler.toolchain import gpus
from convgen.runtime.names import DTYPE_SUFFIXES, MAX_TAPS, REAL_DTYPES

if TYPE_CHECKING:
    from convgen.compiler.emit.layers import KnownLayer
    from convgen.compiler.toolchain.builder import Progress

_TARGETS = ("cpu", "cuda")
_ALGORITHMS = ("auto", "direct", "winograd", "fft")
_DTYPES = tuple(REAL_DTYPES)


def _list_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=f"{metavar}...", help=help, show_default=False)


def _geometry_option(what: str) -> Any:
    return typer.Option(metavar="N[xN...]", help=f"Fix the {what}; other values are refused.")


def build(
    dims: Annotated[
        int | None, typer.Option(metavar="N", help="For any layer with 1 to 6 spatial axes.")
    ] = None,
    layers: Annotated[
        str | None, typer.Option(metavar="FILE", help="For the layers of a JSON file only.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FILE", help="For training the network of an ONNX file.")
    ] = None,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="N,C,...", help="With --model, once for each of its inputs."),
    ] = None,
    train: Annotated[
        list[str] | None, _list_option("PATTERN", "With --model, the parameters to train.")
    ] = None,
    freeze: Annotated[
        list[str] | None, _list_option("PATTERN", "With --model, the tensors that do not change.")
    ] = None,
    inference: Annotated[
        bool, typer.Option("--inference", help="With --model, the forward pass alone.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="With --model, print the program after each pass.")
    ] = False,
    input_grad: Annotated[
        bool, typer.Option("--input-grad", help="With --model, the input's gradient too.")
    ] = False,
    threads: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1024, help="With --model, the most that it can use."),
    ] = None,
    order: Annotated[
        str | None,
        typer.Option(metavar="first|last", help="With --layers, where the channels lie."),
    ] = None,
    target: Annotated[
        str, typer.Option(metavar="cpu|cuda|wasm", help="Where it runs. wasm needs --model.")
    ] = "cpu",
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where it goes.")] = "generated",
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="By default conv{dims}d_{target}, or the file's stem."
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None, _list_option("TYPE", f"{', '.join(_DTYPES)}. By default float32.")
    ] = None,
    grad: Annotated[
        list[str] | None, _list_option("PASS", f"{', '.join(GRADS)}. By default all.")
    ] = None,
    transposed: Annotated[
        bool | None,
        typer.Option(help="Only transposed layers, or only plain ones.", show_default=False),
    ] = None,
    kernel_size: Annotated[str | None, _geometry_option("kernel size")] = None,
    stride: Annotated[str | None, _geometry_option("stride")] = None,
    dilation: Annotated[str | None, _geometry_option("dilation")] = None,
    algorithm: Annotated[
        str, typer.Option(metavar="|".join(_ALGORITHMS), help="direct leaves Winograd and FFT out.")
    ] = "auto",
    isa: Annotated[
        list[str] | None,
        _list_option("SET", f"{', '.join(ISAS)}. By default all of the architecture's."),
    ] = None,
    arch: Annotated[
        list[str] | None, _list_option("sm_NN", "GPU architectures. By default 75, 80 and 90.")
    ] = None,
    no_openmp: Annotated[
        bool, typer.Option("--no-openmp", help="One thread, and no OpenMP runtime.")
    ] = False,
    source_only: Annotated[
        bool, typer.Option("--source-only", help="Write the sources, and compile nothing.")
    ] = False,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Build the CUDA kernels to run on the CPU, checked.")
    ] = False,
    tf32: Annotated[
        bool, typer.Option("--tf32", help="Round float32 operands to TF32, for tensor cores.")
    ] = False,
) -> None:
    """Generate a Python package and C library of convolution passes."""
    from convgen.compiler import modules
    from convgen.runtime.problem import MAX_DIMS

    known: list[KnownLayer] = []
    if model is not None:
        network.refuse_flags(dims=dims, layers=layers, order=order, grad=grad, dilation=dilation)
        network.refuse_flags(transposed=transposed, kernel_size=kernel_size, stride=stride)
        network.refuse_flags(arch=arch or None, emulate=emulate, tf32=tf32)
        from convgen.network.module.build import Options
        from convgen.network.module.build import build as build_network

        name = _name_of(model, "model") if name is None else name
        isas = choices(isa, ISAS, "--isa")
        options = Options(name, out, target, isas, algorithm, threads, not no_openmp, source_only)
        precision = network.precision(choices(dtype, _DTYPES, "--dtype"))
        with _reported(options.folder, "Network", target, source_only):
            program, listing = network.lowered(
                model,
                input_shape or (),
                train or (),
                freeze or (),
                input_grad,
                inference,
                precision,
            )
            lines: list[str] = []
            observe = network.explaining(program) if explain else None
            with _progress(name) as progress:
                build_network(
                    program, options, progress=progress, observe=observe, report=lines.append
                )
            typer.echo("\n".join([*listing, *lines, ""]))
        return
    network.require_model(input_shape=input_shape, train=train, freeze=freeze, threads=threads)
    network.require_model(input_grad=input_grad, inference=inference, explain=explain)
    if layers is not None:
        geometry = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
        known = _known_layers(layers, order, dtype, dims=dims, transposed=transposed, **geometry)
        dims = max(layer.problem.dims for layer in known)
        name = _name_of(layers, "layers") if name is None else name
    elif order is not None:
        raise ValueError("--order needs --layers; a general module takes either order at each call")
    if dims is None:
        raise ValueError("say what to build for: --dims N, --layers FILE or --model FILE")
    if not 1 <= dims <= MAX_DIMS:
        raise ValueError(f"--dims is {dims}; it must be from 1 to {MAX_DIMS}")
    if not out:
        raise ValueError("--out is empty; give a folder, such as generated or .")
    _check_target(target, algorithm, isa=isa, arch=arch, emulate=emulate, tf32=tf32)
    if algorithm in ("winograd", "fft") and (target != "cpu" or dims > MAX_TRANSFORM_DIMS):
        raise ValueError(
            f"--algorithm {algorithm} needs --target cpu and --dims 1 to {MAX_TRANSFORM_DIMS}"
        )
    on_cpu = target == "cpu"
    spec = Spec(
        name=f"conv{dims}d_{target}" if name is None else name,
        dims=dims,
        target=target,
        dtypes=choices(dtype or ["float32"], _DTYPES, "--dtype"),
        variants=_variants(choices(grad or GRADS, GRADS, "--grad"), transposed),
        kernel_size=None if kernel_size is None else _kernel_size(kernel_size, dims),
        stride=None if stride is None else per_axis(stride, dims, "--stride"),
        dilation=None if dilation is None else per_axis(dilation, dims, "--dilation"),
        algorithm=algorithm,
        isas=modules.isas(choices(isa, ISAS, "--isa"), source_only) if on_cpu else (),
        archs=() if on_cpu else _archs(arch),
        openmp=on_cpu and not no_openmp,
        emulate=emulate,
        tf32=tf32,
    )
    if tf32 and "float32" not in spec.kernel_dtypes:
        raise ValueError(f"--tf32 is for float32 and complex64, but --dtype is {spec.dtypes[0]}")
    if algorithm == "fft" and PORTABLE.name in spec.isas:
        raise ValueError("--algorithm fft needs vectors, which --isa portable does not have")
    folder = modules.destination(spec.name, Path(os.path.expanduser(out)))

    make = partial(modules.build_layers, spec, known) if known else partial(modules.build, spec)
    names = "layers" if known else "Conv, grad"
    with _reported(folder, names, target, source_only), _progress(spec.name) as progress:
        make(folder.parent, source_only=source_only, progress=progress)


def _known_layers(
    file: str, order: str | None, dtypes: list[str] | None, **general: object
) -> list[KnownLayer]:
    from convgen.compiler.emit.layers import KnownLayer
    from convgen.layer_files.reader import read_layers

    for flag, value in general.items():
        if value is not None:
            flag = flag.replace("_", "-")
            raise ValueError(f"--{flag} does not go with --layers, whose file says that of each")
    if order not in (None, "first", "last"):
        raise ValueError(f"--order is {order!r}; choose from first, last")
    for dtype in set(choices(dtypes, _DTYPES, "--dtype")) - set(DTYPE_SUFFIXES):
        raise ValueError(f"--dtype is {dtype}, but --layers takes {', '.join(DTYPE_SUFFIXES)}")
    layers = read_layers(Path(os.path.expanduser(file)))
    return [KnownLayer(layer.name, layer.problem, order == "last") for layer in layers]


def _name_of(file: str, prefix: str) -> str:
    """A module's default name: the file's stem, made into an identifier."""
    from convgen.compiler.emit.layers import identifier
    from convgen.compiler.modules import objection

    name = identifier(Path(file).stem)
    return f"{prefix}_{name}"[:64].rstrip("_") if objection(name) else name


def _check_target(target: str, algorithm: str, **flags: object) -> None:
    if target == "wasm":
        raise ValueError("--target wasm is for a whole network, and so needs --model")
    for flag, value, allowed in (
        ("--target", target, _TARGETS),
        ("--algorithm", algorithm, _ALGORITHMS),
    ):
        if value not in allowed:
            raise ValueError(f"{flag} is {value!r}; choose from {', '.join(allowed)}")
    for flag, needs in (("isa", "cpu"), ("arch", "cuda"), ("emulate", "cuda"), ("tf32", "cuda")):
        if flags[flag] and target != needs:
            raise ValueError(f"--{flag} needs --target {needs}, but the target is {target}")


def _variants(grads: tuple[str, ...], transposed: bool | None) -> tuple[Variant, ...]:
    return tuple(
        variant
        for variant in ALL_VARIANTS
        if variant.grad in grads and transposed in (None, variant.transposed)
    )


def _kernel_size(text: str, dims: int) -> tuple[int, ...]:
    sizes = per_axis(text, dims, "--kernel-size")
    if math.prod(sizes) > MAX_TAPS:
        raise ValueError(f"--kernel-size is {text!r}: {math.prod(sizes)} taps; the limit is 2^20")
    return sizes


def _archs(texts: list[str] | None) -> tuple[str, ...]:
    from convgen.compiler.toolchain import nvcc

    archs = []
    for word in words(texts or nvcc.DEFAULT_ARCHS):
        if (arch := gpus.named(word)) is None:
            raise ValueError(f"--arch is {word!r}; give sm_{gpus.OLDEST} or later, such as sm_80")
        archs.append(arch)
    return gpus.ordered(archs)


@contextmanager
def _progress(name: str) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each step in a log."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        typer.echo(f"Generating {name}", err=True)
        yield lambda done, total, label: typer.echo(f"[{done}/{total}] {label}", err=True)
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(f"Building {name}", total=None)
        yield lambda done, total, _: bar.update(task, completed=done, total=total)


@contextmanager
def _reported(folder: Path, names: str, target: str, source_only: bool) -> Iterator[None]:
    """After a build, its warnings and how to use the module."""
    from convgen.compiler.toolchain import cc

    start = time.monotonic()
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        typer.echo(f"Warning: {warning.message}", err=True)
    seconds = time.monotonic() - start
    shown = shlex.quote(typer.format_filename(folder))
    if source_only:
        typer.echo(f"Wrote the sources. Compile them with\n\n    make -C {shown}\n")
    else:
        typer.echo(f"Built {shown} in {seconds:.0f} s.")
    if target == "wasm":
        script = folder / f"{folder.name}.mjs"
        typer.echo(f"Keep {folder.name}.wasm beside {script.name}, and in JavaScript:\n")
        typer.echo(f"import {{{names}}} from {json.dumps(str(script))};")
    elif target == "cpu" and not source_only and cc.is_cross():
        typer.echo(f"It is for another system. Include {folder.name}.h, link lib{folder.name}.a.")
    else:
        typer.echo("Install that folder with pip, or import it where it is:\n")
        path = f"sys.path.insert(0, {str(folder.parent)!r})"
        typer.echo(f"import sys; {path}; from {folder.name} import {names}")
