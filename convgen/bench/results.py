"""What a run was asked to measure, and what it found."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from convgen.layer_files.layer import Layer

ORDERS = ("first", "last")


@dataclass(frozen=True)
class Settings:
    """How layers are measured.

    `against` names the baseline: `pytorch`, `xla`, our own `backward`, ourselves on `one-thread`,
    or `nothing`. With `specialised` it is the general kernels, and ours a module for the layer.
    """

    pass_name: str = "backward"
    against: str = "pytorch"
    target: str = "cpu"
    dtype: str = "float32"
    algorithm: str = "auto"
    isa: str | None = None
    threads: int = 1
    seconds: float = 0.6
    statistic: str = "median"
    data: str = "normal"


@dataclass(frozen=True)
class Result:
    """One layer in one memory order. Times are seconds, and shares are fractions of a limit.

    `error` is the largest error over the largest magnitude. A layer that was refused or came out
    wrong has a `failure` and no time. `others` holds further times to print, by heading.
    """

    layer: Layer
    order: str
    seconds: float | None = None
    baseline_seconds: float | None = None
    error: float | None = None
    kernels: tuple[str, ...] = ()
    tasks: tuple[int, ...] = ()
    peak_share: float | None = None
    bandwidth_share: float | None = None
    failure: str | None = None
    others: Mapping[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """How many times faster than the baseline we are."""
        if self.seconds is None or self.baseline_seconds is None:
            return None
        return self.baseline_seconds / self.seconds


@dataclass(frozen=True)
class Figure:
    """A figure of the summary."""

    name: str
    value: float
    unit: str = "x"
    note: str = ""


def mean_ratio(results: Iterable[Result]) -> float | None:
    """The geometric mean of the ratios that there are."""
    ratios = [result.ratio for result in results if result.ratio is not None]
    return statistics.geometric_mean(ratios) if ratios else None
