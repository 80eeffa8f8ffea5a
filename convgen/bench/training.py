"""Whole training steps, with the PyTorch switch on against off."""

from __future__ import annotations

import copy
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

import convgen.torch
from convgen.bench.models import COMPARED_STEPS, Curves
from convgen.bench.networks import COMPILED, MODELS, Model
from convgen.bench.results import Figure, Settings
from convgen.bench.shares import convolution_shares
from convgen.bench.startup import run_python
from convgen.bench.timing import race
from convgen.runtime.arrays import dtype_named

_LEARNING_RATE = 1e-4

_FIRST_STEP = """
import time
import torch, convgen.torch
from convgen.bench.networks import MODELS

model = MODELS["mobilenet-v2"]
network, batch = model.build(), torch.randn(model.input)
start = time.perf_counter()
convgen.torch.enable()
model.loss(network, batch).backward()
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Steps(Curves):
    """One model in one memory order: a step's seconds, convolutions' share, and the losses."""

    model: str
    order: str
    seconds_on: float
    seconds_off: float
    share_on: float
    share_off: float
    losses_on: tuple[float, ...]
    losses_off: tuple[float, ...]
    fallbacks: int

    @property
    def ratio(self) -> float:
        """How many times faster the switch makes a step."""
        return self.seconds_off / self.seconds_on

    @property
    def convolution_ratio(self) -> float:
        """How many times faster it makes the step's convolutions."""
        return self.ratio * self.share_off / self.share_on

    @property
    def ceiling(self) -> float:
        """The step's speed-up if convolutions took no time."""
        return 1 / (1 - self.share_off)


class _Trainer:
    """A copy of a network that takes one step of SGD each time that it is called."""

    def __init__(
        self, model: Model, network: torch.nn.Module, batch: torch.Tensor, algorithm: str | None
    ) -> None:
        self._model, self._batch, self._algorithm = model, batch, algorithm
        self._network = copy.deepcopy(network)
        self._optimiser = torch.optim.SGD(self._network.parameters(), _LEARNING_RATE, momentum=0.9)
        self.losses: list[float] = []

    def __call__(self) -> None:
        torch.manual_seed(len(self.losses))  # so that both sides drop the same units out
        with convgen.torch.enabled(self._algorithm) if self._algorithm else nullcontext():
            self._optimiser.zero_grad()
            loss = self._model.loss(self._network, self._batch)
            torch.autograd.backward(loss)
            self._optimiser.step()
        self.losses.append(loss.item())


def bytes_per_sample(name: str, dtype: str) -> int:
    """What autograd keeps of one sample between a model's forward pass and its backward pass."""
    model, sizes = (COMPILED | MODELS)[name], {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    network = model.build()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.loss(network, torch.zeros(1, *model.input[1:]))
    for parameter in network.parameters():
        sizes.pop(parameter.data_ptr(), None)
    return sum(sizes.values()) * dtype_named(dtype).itemsize // torch.float32.itemsize


def measure_steps(name: str, order: str, settings: Settings, batch_size: int | None) -> Steps:
    """Train two copies of a model in turns, from the same weights on the same batch."""
    model = MODELS[name]
    torch.set_num_threads(settings.threads)
    torch.manual_seed(0)
    dtype = getattr(torch, settings.dtype)
    network = model.build().to(dtype)
    batch = torch.randn(batch_size or model.input[0], *model.input[1:], dtype=dtype)
    if order == "last":
        layout = torch.channels_last if batch.ndim == 4 else torch.channels_last_3d
        network = network.to(memory_format=layout)  # type: ignore[call-overload]
        batch = batch.to(memory_format=layout)
    on, off = (_Trainer(model, network, batch, side) for side in (settings.algorithm, None))
    convgen.torch.report(clear=True)
    seconds_on, seconds_off = race([on, off], settings.seconds, settings.statistic)
    share_on, share_off = convolution_shares([on, off])
    losses_on, losses_off = (tuple(side.losses[:COMPARED_STEPS]) for side in (on, off))
    fallbacks = len(convgen.torch.report().fallbacks)
    return Steps(
        name, order, seconds_on, seconds_off, share_on, share_off, losses_on, losses_off, fallbacks
    )


def summarise_steps(runs: list[Steps]) -> list[Figure]:
    """Each model's geometric mean over the orders, and the worst run."""
    figures = []
    for name in dict.fromkeys(run.model for run in runs):
        ratios = torch.tensor([run.ratio for run in runs if run.model == name])
        figures.append(Figure(name, float(ratios.log().mean().exp()), target=MODELS[name].target))
    worst = min(runs, key=lambda run: run.ratio)
    return [*figures, Figure("worst", worst.ratio, target=1, note=f"{worst.model} ({worst.order})")]


def measure_first_step() -> Figure:
    """MobileNetV2's first step in a new process with an empty kernel cache."""
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as folder:
        finished = run_python(_FIRST_STEP, Path(folder))
    said = [line for line in finished.stderr.splitlines() if "compiling" in line]
    note = f"it said: {said[0]}" if said else "it did not say that it was compiling"
    name = "mobilenet-v2, first step on an empty cache"
    return Figure(name, float(finished.stdout), " s", 15, at_most=True, note=note)
