"""Forward and backward passes of compiled networks, against PyTorch's."""

from __future__ import annotations

import copy
import importlib.util
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from convgen.bench.networks import COMPILED
from convgen.bench.results import Figure, Settings
from convgen.bench.timing import race
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import host
from convgen.network.frontends.onnx import lowering, model
from convgen.network.module import build as module

HEADING = (
    "model         ours, ms  PyTorch, ms  order  speed-up  torch.compile  arena, MB  of PyTorch's"
    "  build, s  code, kB  gradients' gap"
)

#: A fresh network amplifies rounding, and a ReLU that falls the other way adds to that.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Race:
    """One model. PyTorch has its faster `order` for time, and its thriftier one for memory."""

    model: str
    order: str
    seconds: float
    pytorch_seconds: float
    torch_compile_seconds: float | None
    arena_bytes: int
    pytorch_bytes: int
    build_seconds: float
    code_bytes: int
    gap: float

    @property
    def ratio(self) -> float:
        """How many times faster than PyTorch the compiled network is."""
        return self.pytorch_seconds / self.seconds

    @property
    def agrees(self) -> bool:
        """Whether the two sides' gradients are the same, as far as float32 can tell."""
        return self.gap <= _TOLERANCE

    def row(self) -> str:
        """Its line under `HEADING`. The speed-up of `torch.compile` is over PyTorch as well."""
        theirs = self.torch_compile_seconds
        return (
            f"{self.model:12}  {self.seconds * 1e3:8.4g}  {self.pytorch_seconds * 1e3:11.4g}"
            f"  {self.order:>5}  {self.ratio:7.2f}x"
            f"  {f'{self.pytorch_seconds / theirs:.2f}x' if theirs else '-':>13}"
            f"  {self.arena_bytes / 1e6:9.4g}  {self.arena_bytes / self.pytorch_bytes:12.0%}"
            f"  {self.build_seconds:8.0f}  {self.code_bytes / 1e3:8.0f}  {self.gap:14.0e}"
            f"{'' if self.agrees else '  FAILED: the gradients differ'}"
        )

    def figures(self) -> list[Figure]:
        """Its figures beside their targets."""
        share = self.arena_bytes / self.pytorch_bytes
        figures = [
            Figure(f"{self.model}, compiled", self.ratio, target=COMPILED[self.model].target),
            Figure(f"{self.model}, memory over PyTorch's", share, target=0.5, at_most=True),
        ]
        if self.model == "mobilenet-v2":
            figures.append(Figure("mobilenet-v2, build", self.build_seconds, " s", 60, True))
            figures.append(Figure("mobilenet-v2, code", self.code_bytes / 1e6, " MB", 1, True))
        return figures


class _Eager:
    """A copy of a network in one memory order, which takes both passes when it is called."""

    def __init__(self, network: nn.Module, batch: Tensor, seed: Tensor, order: str) -> None:
        self.network, self._batch, self._seed = copy.deepcopy(network), batch, seed
        if order == "last":
            layout = torch.channels_last if batch.ndim == 4 else torch.channels_last_3d
            self.network.to(memory_format=layout)  # type: ignore[call-overload]
            self._batch = batch.to(memory_format=layout)
        self._forward: Callable[[Tensor], Any] = self.network

    def compile(self) -> None:
        """Hand the whole network to `torch.compile`, as one graph."""
        # `Module.compile` would skip the frames of `torch.nn`, and so most of a `Sequential`.
        self._forward = torch.compile(self.network, fullgraph=True, dynamic=False)

    def __call__(self) -> None:
        self.network.zero_grad()
        self._forward(self._batch).backward(self._seed)

    def peak_bytes(self) -> int:
        """The most that the two passes allocate at a time, beyond the weights' gradients."""
        self()
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.network(self._batch).backward(self._seed)
        events = (e for e in profile.kineto_results.events() if e.name() == "[memory]")
        return int(max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))))


def measure(
    name: str, orders: Sequence[str], settings: Settings, batch_size: int | None, inductor: bool
) -> Race:
    """Export and build a model, check its gradients, and time all sides in turns."""
    torch.set_num_threads(settings.threads)
    torch.manual_seed(0)
    network, shape = COMPILED[name].build(), COMPILED[name].input
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0  # or the two sides' gradients could not be compared
    batch = torch.randn(batch_size or shape[0], *shape[1:])
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as folder:
        net, build_seconds, code_bytes = _built(network, batch, settings, Path(folder))
    seed = torch.randn(net.forward(batch.numpy()).shape)
    x, g = batch.numpy(), seed.numpy()

    def ours() -> None:
        net.forward(x)
        net.backward(g)

    sides = [_Eager(network, batch, seed, order) for order in orders]
    peak = min(side.peak_bytes() for side in sides)
    compiled = [_Eager(network, batch, seed, orders[-1])] if inductor else []
    for side in compiled:
        side.compile()
    seconds, *others = race([ours, *sides, *compiled], settings.seconds, settings.statistic)
    best, order = min(zip(others, orders, strict=False))
    theirs = others[-1] if inductor else None
    costs = int(net.arena_bytes), peak, build_seconds, code_bytes
    return Race(name, order, seconds, best, theirs, *costs, _gap(net, sides[0].network))


def _built(
    network: nn.Module, batch: Tensor, settings: Settings, folder: Path
) -> tuple[Any, float, int]:
    """The compiled network, the seconds that its build took, and the bytes of its library."""
    path, mode = folder / "net.onnx", torch.onnx.TrainingMode.TRAINING
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, (batch,), path, dynamo=False, training=mode, do_constant_folding=False
        )
    start = time.perf_counter()
    algorithm = "direct" if settings.algorithm == "direct" else "auto"
    spec = Spec("net", 1, algorithm=algorithm, isas=(settings.isa or host.best_isa().name,))
    program = lowering.lower(model.read(path), [tuple(batch.shape)])
    module.build(program, spec, folder, threads=settings.threads)
    seconds = time.perf_counter() - start
    found = importlib.util.spec_from_file_location(folder.name, folder / "net" / "__init__.py")
    assert found and found.loader
    package = sys.modules[folder.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(package)
    return (
        package.Network(settings.threads),
        seconds,
        (folder / "net" / spec.library).stat().st_size,
    )


def _gap(net: Any, network: nn.Module) -> float:
    """The distance between the two sides' gradients, over the length of PyTorch's."""
    pairs = [(net.gradients[n], np.asarray(w.grad)) for n, w in network.named_parameters()]
    distance = np.linalg.norm([np.linalg.norm(ours - theirs) for ours, theirs in pairs])
    return float(distance / np.linalg.norm([np.linalg.norm(theirs) for _, theirs in pairs]))
