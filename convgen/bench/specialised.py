"""Modules built with a layer's geometry as constants, and what a general module takes to build."""

from __future__ import annotations

import importlib.util
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from convgen.bench.layers import Layer
from convgen.bench.passes import PARTS
from convgen.bench.results import Figure, Settings
from convgen.compiler import modules
from convgen.compiler.plan.spec import Spec, Variant
from convgen.compiler.toolchain import host

_BUILD_SECONDS = 60


def specialised_conv(layer: Layer, settings: Settings) -> Any:
    """The `Conv` of a module that holds this layer's kernel size, stride and dilation only."""
    grads = dict.fromkeys(PARTS[settings.pass_name])
    module = _module(
        dims=layer.dims,
        dtypes=(settings.dtype,),
        variants=tuple(Variant(grad, layer.transposed) for grad in grads),
        kernel_size=layer.weight[2:],
        stride=layer.stride,
        dilation=layer.dilation,
        isas=(host.best_isa().name,),
    )
    return module.Conv(**layer.arguments, algorithm=settings.algorithm, threads=settings.threads)


@cache
def _module(**fields: Any) -> Any:
    name = f"specialised_{_module.cache_info().misses}"
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        folder = modules.build(Spec(name, **fields), Path(out))
        found = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert found is not None and found.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
    return module


def measure_builds(ranks: Sequence[int], settings: Settings) -> list[Figure]:
    """How long `convgen build` takes for any geometry, every pass and every instruction set."""
    isas = tuple(isa.name for isa in host.isas_of(host.architecture()))
    figures = []
    for dims in ranks:
        with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
            start = time.perf_counter()
            modules.build(Spec("general", dims, dtypes=(settings.dtype,), isas=isas), Path(out))
            seconds = time.perf_counter() - start
        name = f"building a {dims}-D module for any geometry"
        figures.append(Figure(name, seconds, " s", _BUILD_SECONDS, at_most=True))
    return figures
