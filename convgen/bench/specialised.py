"""Modules for one known layer, and what it takes to build one of those or a general one."""

from __future__ import annotations

import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from convgen.bench.layers import Layer
from convgen.bench.passes import PARTS, Operands, Run
from convgen.bench.results import Figure, Settings
from convgen.compiler import modules
from convgen.compiler.emit.layers import KnownLayer
from convgen.compiler.plan.spec import Spec, Variant
from convgen.compiler.toolchain import host

_GENERAL_SECONDS = 60

#: For one pass of one direct layer, on one instruction set.
_LINES, _KIB, _SECONDS = 1500, 40, 3

_numbers = itertools.count()


def specialised_pass(layer: Layer, order: str, settings: Settings, operands: Operands) -> Run:
    """`our_pass`, through a module that is built for this layer only."""
    spec = Spec(
        f"specialised_{next(_numbers)}",
        layer.dims,
        dtypes=(settings.dtype,),
        variants=tuple(map(Variant, PARTS[settings.pass_name])),
        algorithm=settings.algorithm,
        isas=(host.best_isa().name,),
    )
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        known = KnownLayer("layer", layer.problem, order == "last")
        built = _imported(modules.build_layers(spec, [known], Path(out))).layers[known.name]
    built.threads = settings.threads
    x, w, g = operands.input, operands.weight, operands.grad_output
    runs: dict[str, Run] = {
        "backward": lambda: built.backward(x, w, g)[:2],
        "forward": lambda: (built.forward(x, w),),
        "input": lambda: (built.grad_input(w, g),),
        "weight": lambda: (built.grad_weight(x, g),),
    }
    return runs[settings.pass_name]


def _imported(folder: Path) -> Any:
    found = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert found is not None and found.loader is not None
    module = sys.modules[folder.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def measure_builds(layers: Sequence[Layer], settings: Settings) -> Iterator[Figure]:
    """The module for the first layer's direct input gradient, and a general one of each rank."""
    yield from _measure_one_pass(layers[0], settings)
    isas = tuple(isa.name for isa in host.isas_of(host.architecture()))
    for dims in sorted({layer.dims for layer in layers}):
        with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
            start = time.perf_counter()
            modules.build(Spec("general", dims, dtypes=(settings.dtype,), isas=isas), Path(out))
            seconds = time.perf_counter() - start
        name = f"building a {dims}-D module for any geometry"
        yield Figure(name, seconds, " s", _GENERAL_SECONDS, at_most=True)


def _measure_one_pass(layer: Layer, settings: Settings) -> list[Figure]:
    entry = {"input": layer.input, "weight": layer.weight, **layer.arguments}
    flags = f"--grad input --algorithm direct --isa {host.best_isa().name} --dtype {settings.dtype}"
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        file, folder = Path(out, "one.json"), Path(out, "one")
        file.write_text(json.dumps(entry), encoding="utf-8")
        command = [sys.executable, "-m", "convgen", "build", "--layers", str(file), "--out", out]
        start = time.perf_counter()
        subprocess.run([*command, *flags.split()], capture_output=True, check=True)
        seconds = time.perf_counter() - start
        lines = sum(path.read_bytes().count(b"\n") for path in folder.glob("src/*"))
        size = (folder / "libone.so").stat().st_size / 1024
    return [
        Figure(f"one pass of {layer.name}: {what}", value, unit, most, at_most=True)
        for what, value, unit, most in (
            ("its sources", lines, " lines", _LINES),
            ("its library", size, " KiB", _KIB),
            ("building it", seconds, " s", _SECONDS),
        )
    ]
