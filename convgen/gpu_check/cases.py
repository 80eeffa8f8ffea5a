"""The cases of the stages. Each runs in a child process, which alone imports PyTorch."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from convgen.bench.results import ORDERS
from convgen.compiler.plan.spec import GRADS
from convgen.gpu_check.journal import Record
from convgen.gpu_check.machines import Gpu, stored
from convgen.layer_files.layer import Layer
from convgen.layer_files.reader import read_layers
from convgen.runtime.names import DTYPE_SUFFIXES

if TYPE_CHECKING:
    from convgen.gpu_check.trials import Trial

PRODUCTS = ("forward", "input", "weight")

#: What is checked: the real dtypes, and float32 rounded to TF32.
DTYPES = (*DTYPE_SUFFIXES, "tf32")

#: Small layers that between them reach every kernel, over several tiles.
_PROBES = Path(__file__).with_name("probes.json")

#: The kernels that no plan names, and a family of probes and a pass that launch each.
_SUPPORT = {
    "pack_weight": ("dense", "forward"),
    "fill": ("gaps", "input"),
    "pad": ("reflecting", "forward"),
    "fold": ("reflecting", "input"),
    "sum_channels": ("dense", "bias"),
    "add_parts": ("depthwise", "bias"),
}


@dataclass(frozen=True)
class Describe:
    """Say what the machine is."""

    machine: Gpu
    name = "machine"

    def run(self) -> Record:
        """This fails without a GPU."""
        return self.machine.describe()


@dataclass(frozen=True)
class Build:
    """Put the libraries of a rank and a dtype into the cache."""

    machine: Gpu
    dims: int
    dtype: str

    @property
    def name(self) -> str:
        """Such as `2d/float32`."""
        return f"{self.dims}d/{self.dtype}"

    def run(self) -> Record:
        """How long that took."""
        start = time.perf_counter()
        kind = ("cuda", self.dims, stored(self.dtype), False)
        self.machine.conv_class._source.libraries(*kind, GRADS, self.dtype == "tf32")
        return {"seconds": time.perf_counter() - start}


@dataclass(frozen=True)
class Launch:
    """Launch one kernel once for each pass that it serves, and compare with the host's float64."""

    machine: Gpu
    dims: int
    dtype: str
    kernel: str
    prefix: str = ""

    @property
    def name(self) -> str:
        """Such as `2d/float32/fill_f32`."""
        return f"{self.prefix}{self.dims}d/{self.dtype}/{self.kernel}"

    def run(self) -> Record:
        """The error of each pass."""
        family, grad = _SUPPORT.get(self.kernel.rpartition("_")[0], (None, None))
        errors: dict[str, float] = {}
        for trial in _probes(self.machine, self.dims, self.dtype):
            if trial.grad in errors:
                continue
            if (trial.layer.family, trial.grad) == (family, grad):
                errors[trial.grad] = trial.error(0, "cpu")
            elif self.kernel.startswith(trial.layer.family) and self.kernel in trial.candidates:
                errors[trial.grad] = trial.error(trial.candidates[self.kernel], "cpu")
        if not errors:
            raise LookupError(f"no layer of {_PROBES.name} reaches {self.kernel}")
        return {"errors": errors}


@cache
def _probes(machine: Gpu, dims: int, dtype: str) -> list[Trial]:
    from convgen.gpu_check.trials import Trial

    layers = [layer for layer in read_layers(_PROBES) if layer.dims == dims]
    return [
        Trial(machine, layer, order, dtype, grad)
        for layer in layers
        for order in reversed(ORDERS)
        for grad in GRADS
    ]


@dataclass(frozen=True)
class Profiled:
    """One pass of a layer, by the planner's choice, for a profiler to watch."""

    machine: Gpu
    layer: Layer
    order: str
    dtype: str
    grad: str

    @property
    def name(self) -> str:
        """Such as `2d/float32/lenet/batch-64/last/weight`."""
        layer = f"{self.layer.name}/batch-{self.layer.input[0]}"
        return f"{self.layer.dims}d/{self.dtype}/{layer}/{self.order}/{self.grad}"

    def run(self) -> Record:
        """The kernel that ran."""
        trial = self._trial()
        with self.machine.label(self.name):
            trial.ours()()
        return {"kernel": trial.kernel()}

    def _trial(self) -> Trial:
        from convgen.gpu_check.trials import Trial

        return Trial(self.machine, self.layer, self.order, self.dtype, self.grad)


class Race(Profiled):
    """Check every candidate of a pass, and time them beside PyTorch."""

    def run(self) -> Record:
        """Seconds by candidate, and PyTorch's with its defaults and without TF32."""
        trial, device = self._trial(), self.machine.device
        error = max(trial.error(number, device) for number in trial.candidates.values())
        sides = trial.rivals()
        ours = {name: trial.ours(number) for name, number in trial.candidates.items()}
        seconds = self.machine.seconds(sides | ours)
        return {
            "family": self.layer.family,
            "dtype": self.dtype,
            "order": self.order,
            "error": error,
            "kernel": trial.kernel(),
            "seconds": seconds[trial.kernel()],
            **{name: seconds[name] for name in sides},
            "candidates": {name: seconds[name] for name in ours},
        }
