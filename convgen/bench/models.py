"""A model's forward and backward pass by each route, against eager PyTorch's."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from convgen.bench.networks import MODELS
from convgen.bench.results import Figure, Settings
from convgen.bench.routes import Built, InPyTorch, Workload
from convgen.bench.timing import Timed, race
from convgen.runtime.arrays import dtype_named

HEADING = (
    "model            route     order         ms  speed-up  saved, MB  peak, MB  start, s"
    "  gradients' error"
)

#: A fresh network amplifies rounding, and a ReLU that falls the other way adds to that.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Row:
    """One model by one route, in that route's faster order. `ratio` is over eager PyTorch.

    A module that ran fewer samples than it was built for took that `share` of a whole batch's time.
    """

    model: str
    route: str
    order: str
    seconds: float
    ratio: float
    saved_bytes: int
    peak_bytes: int
    start_seconds: float
    error: float
    agrees: bool
    share: float | None = None

    def __str__(self) -> str:
        return (
            f"{self.model:15}  {self.route:8}  {self.order:5}  {self.seconds * 1e3:9.4g}"
            f"  {self.ratio:7.2f}x  {self.saved_bytes / 1e6:9.4g}  {self.peak_bytes / 1e6:8.4g}"
            f"  {self.start_seconds:8.1f}  {self.error:16.1e}"
            f"{'' if self.agrees else '  FAILED: the gradients differ'}"
        )


def bytes_per_sample(name: str, dtype: str) -> int:
    """What autograd keeps of one sample between a model's forward pass and its backward pass."""
    work = Workload.of(MODELS[name], 1, "float32")
    saved, _ = InPyTorch(work, "pytorch", "first", Settings()).memory()
    return saved * dtype_named(dtype).itemsize // torch.float32.itemsize


def measure(
    name: str,
    routes: Sequence[str],
    orders: Sequence[str],
    settings: Settings,
    batch_size: int | None,
    samples: int | None = None,
) -> list[Row]:
    """Check each route's gradients, and time all of them in turns. PyTorch's row comes first."""
    torch.set_num_threads(settings.threads)
    torch.compiler.reset()  # or the models together would reach its limit of compilations
    whole = Workload.of(MODELS[name], batch_size, settings.dtype)
    work = whole.first(samples)
    # Compiling takes long, so each compiler gets one order: Inductor the one that it prefers.
    tried = {"inductor": orders[-1:], "backend": orders[:1], "module": orders[:1]}
    sides: list[Built | InPyTorch] = [
        Built(whole, settings, samples)
        if route == "module"
        else InPyTorch(work, route, order, settings)
        for route in ("pytorch", *routes)
        for order in tried.get(route, orders)
        # Neither of those can differentiate twice.
        if not (work.model.loss and route in ("inductor", "module"))
    ]
    full = replace(settings, dtype=str(work.batch.dtype).removeprefix("torch."))
    exact = InPyTorch(work, "pytorch", orders[0], full).gradients()
    errors = {side: _error(side.gradients(), exact) for side in sides}
    whole_steps = {side: side.step for side in sides if samples and isinstance(side, Built)}
    calls: list[Timed] = [*sides, *whole_steps.values()]
    times = dict(zip(calls, race(calls, settings.seconds, settings.statistic), strict=True))
    shares: dict[Timed, float] = {it: times[it] / times[step] for it, step in whole_steps.items()}
    best = [
        min((side for side in sides if side.route == route), key=times.__getitem__)
        for route in dict.fromkeys(side.route for side in sides)
    ]
    eager, rows = best[0], []
    for side in best:
        saved, peak = side.memory()
        rows.append(
            Row(
                name,
                side.route,
                side.order,
                seconds=times[side],
                ratio=times[eager] / times[side],
                saved_bytes=saved,
                peak_bytes=peak,
                start_seconds=side.start_seconds,
                error=errors[side],
                agrees=errors[side] <= _TOLERANCE + 2 * errors[eager],
                share=shares.get(side),
            )
        )
    return rows


def summarise(rows: Sequence[Row]) -> Iterator[Figure]:
    """For each route, the geometric means over its models, and the worst model."""
    eager = {row.model: row for row in rows if row.route == "pytorch"}
    for route in dict.fromkeys(row.route for row in rows if row.route != "pytorch"):
        own = [row for row in rows if row.route == route]
        worst = min(own, key=lambda row: row.ratio)
        peaks = (row.peak_bytes / eager[row.model].peak_bytes for row in own)
        yield Figure(f"{route}, mean", statistics.geometric_mean(row.ratio for row in own))
        yield Figure(f"{route}, worst", worst.ratio, note=worst.model)
        yield Figure(f"{route}, peak memory", statistics.geometric_mean(peaks), " of PyTorch's")
    for row in rows:
        if row.share:
            yield Figure(f"{row.model}, module's time", row.share, " of the whole batch's")


def _error(gradients: Mapping[str, Any], exact: Mapping[str, Any]) -> float:
    """The distance between two sets of gradients, over the length of the second."""
    pairs = [(np.asarray(gradients[name]), np.asarray(value)) for name, value in exact.items()]
    distance = np.linalg.norm([np.linalg.norm(ours - theirs) for ours, theirs in pairs])
    return float(distance / np.linalg.norm([np.linalg.norm(theirs) for _, theirs in pairs]))
