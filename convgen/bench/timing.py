"""Timing calls against each other, so that whatever disturbs one disturbs the others."""

from __future__ import annotations

import ctypes
import gc
import platform
import statistics
import time
from collections.abc import Callable, Sequence

Timed = Callable[[], object]

#: Seconds that a number of consecutive calls take.
Stopwatch = Callable[[Timed, int], float]

STATISTICS: dict[str, Callable[[list[float]], float]] = {"median": statistics.median, "min": min}

_FEWEST_ROUNDS = 5
_SHORTEST_TURN = 5e-4
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def wall_clock(call: Timed, repeats: int) -> float:
    """The stopwatch for calls that return when their work is done."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def race(
    calls: Sequence[Timed],
    seconds: float,
    statistic: str = "median",
    stopwatch: Stopwatch = wall_clock,
) -> list[float]:
    """Each call's time, from turns taken for `seconds` and for at least five rounds.

    A call's result is allocated and dropped inside its own turn.
    """
    repeats = [_calls_per_turn(call, stopwatch) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    collecting = gc.isenabled()
    gc.disable()
    try:
        deadline = time.perf_counter() + seconds
        while len(samples[0]) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
            for call, count, times in zip(calls, repeats, samples, strict=True):
                times.append(stopwatch(call, count) / count)
    finally:
        if collecting:
            gc.enable()
    return [STATISTICS[statistic](times) for times in samples]


def _calls_per_turn(call: Timed, stopwatch: Stopwatch) -> int:
    """Warm a call up. A short one is repeated, so that reading the clock does not count."""
    seconds = stopwatch(call, 1)
    if seconds < 100 * _SHORTEST_TURN:
        seconds = stopwatch(call, 1)
    return max(1, round(_SHORTEST_TURN / max(seconds, 1e-7)))


def keep_freed_memory() -> bool:
    """Stop glibc from unmapping freed arrays, whose page faults would decide a race.

    Returns whether that worked. It holds for the whole process, and so for both sides.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # The mmap threshold itself cannot be set above 32 MiB; allowing no mappings lifts it wholly.
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))
