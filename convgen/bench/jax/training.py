"""Whole jitted training steps, with the switch on against off."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from rich.text import Text

import convgen.jax
from convgen.bench.jax.layers import compiled, on_cpu
from convgen.bench.jax.networks import MODELS, Model, Weights
from convgen.bench.machine import require_memory
from convgen.bench.results import Settings
from convgen.bench.timing import race

HEADING = "model           on, ms   off, ms  speed-up  loss, first to last  curves differ"

#: With longer steps, one ReLU that falls the other way parts a fresh MobileNet's loss curves.
_LEARNING_RATE = 1e-4

#: Training amplifies rounding, so only a curve's start can be compared, and only loosely.
_COMPARED_STEPS = 6
_LOSS_TOLERANCE = 0.1


@dataclass(frozen=True)
class Steps:
    """One model's step and its first losses, with the switch on and off."""

    model: str
    seconds_on: float
    seconds_off: float
    losses_on: tuple[float, ...]
    losses_off: tuple[float, ...]
    fallbacks: int

    @property
    def ratio(self) -> float:
        """How many times faster the switch makes a step."""
        return self.seconds_off / self.seconds_on

    @property
    def loss_gap(self) -> float:
        """The largest distance between the two curves, over how far the loss moved."""
        on, off = np.array(self.losses_on), np.array(self.losses_off)
        with np.errstate(all="ignore"):
            return float(np.abs(on - off).max() / np.ptp(off))

    @property
    def follows(self) -> bool:
        """Whether the loss with the switch on follows the one with it off."""
        return self.loss_gap <= _LOSS_TOLERANCE

    def row(self) -> Text:
        """The line under `HEADING`."""
        line = (
            f"{self.model:12}  {self.seconds_on * 1e3:8.1f}  {self.seconds_off * 1e3:8.1f}"
            f"  {self.ratio:7.2f}x"
            f"  {self.losses_on[0]:8.4f} to {self.losses_on[-1]:7.4f}  {self.loss_gap:13.0e}"
        )
        if self.fallbacks:
            line += f"  {self.fallbacks} passes fell back to XLA"
        return Text(line) if self.follows else Text(f"{line}  FAILED: the losses part", "red")


def _step(model: Model, parameters: list[Array], batch: Array) -> tuple[list[Array], Array]:
    loss, gradients = jax.value_and_grad(lambda it: model.loss(Weights(it), batch))(parameters)
    return jax.tree.map(lambda p, g: p - _LEARNING_RATE * g, parameters, gradients), loss


class _Trainer:
    """Parameters that take one step of SGD each time that this is called."""

    def __init__(self, step: Any, parameters: list[Array], batch: Array, side: str | None) -> None:
        self._parameters, self._batch = parameters, batch
        self._step = compiled(step, (parameters, batch), side)
        self.losses: list[float] = []

    def __call__(self) -> None:
        self._parameters, loss = self._step(self._parameters, self._batch)
        self.losses.append(float(loss))


def _input(name: str, dtype: str, batch_size: int | None) -> jax.ShapeDtypeStruct:
    shape = MODELS[name].input
    return jax.ShapeDtypeStruct((batch_size or shape[0], *shape[1:]), dtype)


def check_memory(name: str, dtype: str, batch_size: int | None) -> None:
    """Refuse a batch whose convolutions' results alone cannot fit."""
    batch = _input(name, dtype, batch_size)
    equations = jax.make_jaxpr(partial(MODELS[name].network, Weights()))(batch).eqns
    results = [it.outvars[0].aval for it in equations if it.primitive.name.startswith("conv_")]
    size = sum(result.size for result in results) * batch.dtype.itemsize
    require_memory(f"{name} with a batch of {batch.shape[0]}", size)


def measure_steps(name: str, settings: Settings, batch_size: int | None) -> Steps:
    """Train two copies of a model in turns, from the same weights on the same batch."""
    model, weights, given = MODELS[name], Weights(), _input(name, settings.dtype, batch_size)
    convgen.jax.report(clear=True)
    with jax.enable_x64(settings.dtype == "float64"):
        jax.eval_shape(partial(model.network, weights), given)
        values = np.random.default_rng(0).standard_normal(given.shape, np.float32)
        *parameters, batch = on_cpu([*weights.drawn, values], settings.dtype)
        step = partial(_step, model)
        sides = [_Trainer(step, parameters, batch, side) for side in (settings.algorithm, None)]
        seconds_on, seconds_off = race(sides, settings.seconds, settings.statistic)
    return Steps(
        name,
        seconds_on,
        seconds_off,
        tuple(sides[0].losses[:_COMPARED_STEPS]),
        tuple(sides[1].losses[:_COMPARED_STEPS]),
        len(convgen.jax.report().fallbacks),
    )
