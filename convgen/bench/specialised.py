"""Modules for one known layer, and what it takes to build one of those or a general one."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from convgen.bench.building import build, imported
from convgen.bench.passes import PARTS, Operands, Run
from convgen.bench.results import Figure, Settings
from convgen.compiler import modules
from convgen.compiler.emit.layers import KnownLayer
from convgen.compiler.plan.spec import Spec, Variant
from convgen.compiler.toolchain import host
from convgen.layer_files.layer import Layer


def specialised_pass(layer: Layer, order: str, settings: Settings, operands: Operands) -> Run:
    """`our_pass`, through a module that is built for this layer only."""
    spec = Spec(
        "specialised",
        layer.dims,
        dtypes=(settings.dtype,),
        variants=tuple(map(Variant, PARTS[settings.pass_name])),
        algorithm=settings.algorithm,
        isas=(host.best_isa().name,),
    )
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        known = KnownLayer("layer", layer.problem, order == "last")
        built = imported(modules.build_layers(spec, [known], Path(out))).layers[known.name]
    built.threads = settings.threads
    x, w, g = operands.input, operands.weight, operands.grad_output
    runs: dict[str, Run] = {
        "backward": lambda: built.backward(x, w, g)[:2],
        "forward": lambda: (built.forward(x, w),),
        "input": lambda: (built.grad_input(w, g),),
        "weight": lambda: (built.grad_weight(x, g),),
    }
    return runs[settings.pass_name]


def measure_builds(layers: Sequence[Layer], settings: Settings) -> Iterator[Figure]:
    """The module for the first layer's direct input gradient, and a general one of each rank."""
    layer, dtype = layers[0], ("--dtype", settings.dtype)
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        file, one = Path(out, "one.json"), Path(out, "one")
        entry = {"input": layer.input, "weight": layer.weight, **layer.arguments}
        file.write_text(json.dumps(entry), encoding="utf-8")
        flags = ("--grad", "input", "--algorithm", "direct", "--isa", host.best_isa().name)
        seconds = build(one, "--layers", str(file), *flags, *dtype)
        lines = sum(path.read_bytes().count(b"\n") for path in one.glob("src/*"))
        subject = f"one pass of {layer.name}"
        yield Figure(f"{subject}: its sources", lines, " lines")
        yield Figure(f"{subject}: its library", (one / "libone.so").stat().st_size / 1024, " KiB")
        yield Figure(f"{subject}: building it", seconds, " s")
        for dims in sorted({layer.dims for layer in layers}):
            seconds = build(Path(out, "general"), "--dims", str(dims), *dtype)
            yield Figure(f"building a {dims}-D module for any geometry", seconds, " s")
