"""The kernels of `build --layers`, checked and timed as the general ones are."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from convgen.bench.building import imported
from convgen.bench.results import ORDERS
from convgen.gpu_check import cases
from convgen.gpu_check.journal import Record
from convgen.gpu_check.machines import Gpu, stored
from convgen.layer_files.layer import Layer


@dataclass(frozen=True)
class Race(cases.Profiled):
    """One pass of a module for all of `layers`, beside the general kernel and PyTorch."""

    layers: tuple[Layer, ...]

    def run(self) -> Record:
        """Its error, and the seconds of each side."""
        trial = self._trial()
        built = _module(self.machine, self.layers, self.dtype)
        layer = built.layers[f"{self.layers.index(self.layer)} {self.order}"]
        x, w, g, out = trial.arrays
        known = {
            "forward": partial(layer.forward, x, w, out=out),
            "input": partial(layer.grad_input, w, g, out=out),
            "weight": partial(layer.grad_weight, x, g, out=out),
        }[self.grad]
        error = trial.error_of(known, "the known layer's kernel", self.machine.device)
        seconds = self.machine.seconds({**trial.rivals(), "general": trial.ours(), "known": known})
        ours = {name: seconds.pop(name) for name in ("known", "general")}
        about = {"family": f"known {self.layer.family}", "dtype": self.dtype, "order": self.order}
        return about | {"error": error, "seconds": ours["known"], **seconds, "candidates": ours}


@cache
def _module(machine: Gpu, layers: tuple[Layer, ...], dtype: str) -> Any:
    from convgen.compiler import modules
    from convgen.compiler.emit.layers import KnownLayer
    from convgen.compiler.plan.spec import Spec, Variant

    known = [
        KnownLayer(f"{n} {order}", layer.problem, order == "last")
        for (n, layer), order in product(enumerate(layers), ORDERS)
    ]
    kind = ("cuda", (stored(dtype),), tuple(map(Variant, cases.PRODUCTS)))
    spec = Spec("known", 1, *kind, tf32=dtype == "tf32")
    with tempfile.TemporaryDirectory() as folder:
        return imported(modules.build_layers(machine.suited(spec), known, Path(folder)))
