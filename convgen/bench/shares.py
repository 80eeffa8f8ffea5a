"""How much of a training step is convolutions, by PyTorch's profiler."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Sequence

from torch.profiler import ProfilerActivity, profile

from convgen.bench.timing import Timed

#: Every convolution passes through exactly one of these, with the switch on or off.
_OPERATORS = ("aten::_convolution", "aten::convolution_backward")
_ROUNDS = 3


def convolution_shares(steps: Sequence[Timed]) -> list[float]:
    """The median share of each step's time. A share holds still where the times do not."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
    rounds = [[_share(step) for step in steps] for _ in range(_ROUNDS)]
    return [statistics.median(shares) for shares in zip(*rounds, strict=True)]


def _share(step: Timed) -> float:
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        start = time.perf_counter()
        step()
        seconds = time.perf_counter() - start
    events = profiler.events() or ()
    microseconds = sum(event.cpu_time_total for event in events if event.name in _OPERATORS)
    return float(microseconds) * 1e-6 / seconds
