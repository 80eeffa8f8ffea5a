"""The ways to run a model's forward and backward pass: in PyTorch, or as a built module."""

from __future__ import annotations

import copy
import os
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import convgen.torch
from convgen.bench import building
from convgen.bench.networks import Model
from convgen.bench.results import Settings
from convgen.compiler.toolchain import host

#: A compiler may wait for this many calls before it takes a shape.
_WARMING_CALLS = 3


@dataclass(frozen=True)
class Workload:
    """What all routes start from: a network with its first weights, a batch and a gradient."""

    model: Model
    network: nn.Module
    batch: Tensor
    grad_output: Tensor

    @staticmethod
    def of(model: Model, batch_size: int | None, dtype: str) -> Workload:
        """The same on every call. Half types leave it in float32, as autocast does."""
        torch.manual_seed(0)
        stored = torch.float64 if dtype == "float64" else torch.float32
        network = model.build().to(stored)
        for layer in network.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0  # or two routes' gradients could not be compared
        batch = torch.randn(batch_size or model.input[0], *model.input[1:], dtype=stored)
        with torch.no_grad():
            return Workload(model, network, batch, torch.randn_like(network(batch)))

    def first(self, samples: int | None) -> Workload:
        """The same with only so many samples of the batch."""
        return replace(self, batch=self.batch[:samples], grad_output=self.grad_output[:samples])


class InPyTorch:
    """A copy of the network, run as `route` says: "pytorch", "switch", "inductor" or "backend"."""

    def __init__(self, work: Workload, route: str, order: str, settings: Settings) -> None:
        self.route, self.order, self._work, self._settings = route, order, work, settings
        self._network, self._batch = copy.deepcopy(work.network), work.batch
        if order == "last":
            layout = torch.channels_last if work.batch.ndim == 4 else torch.channels_last_3d
            self._network.to(memory_format=layout)  # type: ignore[call-overload]
            self._batch = work.batch.to(memory_format=layout)
        self._forward: Callable[[Tensor], Tensor] = self._network
        if backend := {"inductor": "inductor", "backend": "convgen"}.get(route):
            # `Module.compile` would skip the frames of `torch.nn`, and so most of a `Sequential`.
            self._forward = torch.compile(self._network, backend=backend, dynamic=False)
        start = time.perf_counter()
        for _ in range(_WARMING_CALLS if backend else 1):
            self()
        self.start_seconds = time.perf_counter() - start

    def __call__(self, between: Callable[[], object] = lambda: None) -> None:
        work, dtype = self._work, getattr(torch, self._settings.dtype)
        self._network.zero_grad()
        switched = self.route == "switch"
        with convgen.torch.enabled(self._settings.algorithm) if switched else nullcontext():
            with torch.autocast("cpu", dtype) if dtype.itemsize == 2 else nullcontext():
                loss = work.model.loss
                result = loss(self._forward, self._batch) if loss else self._forward(self._batch)
            between()
            torch.autograd.backward(result, None if loss else work.grad_output)

    def gradients(self) -> dict[str, Any]:
        """The last backward pass's, by the parameters' names."""
        return {name: weight.grad for name, weight in self._network.named_parameters()}

    def memory(self) -> tuple[int, int]:
        """The bytes of tensors that are held between the two passes, and the most in all."""
        self._network.zero_grad()
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self(between=_mark)
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        held = list(accumulate(event.nbytes() for event in events))
        saved = held[[event.name() for event in events].index(_mark.__name__)]
        return saved, max(held) + (self._scratch() if self.route in ("switch", "backend") else 0)

    def _scratch(self) -> int:
        """What we allocate outside PyTorch. Each thread keeps that, so it takes a new one."""
        tracemalloc.start()
        try:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self).result()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def _mark() -> None:
    with torch.autograd.profiler.record_function(_mark.__name__):
        pass


class Built:
    """The module that `convgen build --model` makes of the network's ONNX export.

    It is built for all of the batch, and called with its first `samples`.
    """

    route, order = "module", "first"

    def __init__(self, work: Workload, settings: Settings, samples: int | None = None) -> None:
        self._batch, self._grad_output = work.batch.numpy(), work.grad_output.numpy()
        self._samples = samples
        with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
            folder, threads = Path(out, "net"), str(settings.threads)
            self.start_seconds = build_module(work, settings, folder, "--threads", threads)
            self._net = building.imported(folder).Network(settings.threads)
        self()

    def __call__(self) -> None:
        self.step(self._samples)

    def step(self, samples: int | None = None) -> None:
        """A forward and a backward pass, by default of the whole batch."""
        self._net.forward(self._batch[:samples])
        self._net.backward(self._grad_output[:samples])

    def gradients(self) -> dict[str, Any]:
        """The last backward pass's, by the parameters' names."""
        return dict(self._net.gradients)

    def memory(self) -> tuple[int, int]:
        """The bytes of its arena, without and with the gradients."""
        arena = self._net.arena_bytes
        return arena, arena + sum(gradient.nbytes for gradient in self._net.gradients.values())


def build_module(work: Workload, settings: Settings, folder: Path, *options: str) -> float:
    """Export the network to beside `folder`, and return the seconds of its build there."""
    flags = ["--isa", host.best_isa().name, *options]
    flags += ["--algorithm", "direct" if settings.algorithm == "direct" else "auto"]
    flags += ["--dtype", settings.dtype] * (settings.dtype != "float32")
    flags += ["--train", *dict(work.network.named_parameters())]
    _export(work, file := folder.with_suffix(".onnx"))
    return building.build(folder, "--model", str(file), *flags)


def _export(work: Workload, file: Path) -> None:
    mode = torch.onnx.TrainingMode.TRAINING
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            work.network,
            (work.batch,),
            file,
            dynamo=False,
            training=mode,
            do_constant_folding=False,
        )
