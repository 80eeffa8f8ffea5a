"""`algorithm="tune"`: timing the kernels that can run a pass, once a process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from .device import Device
from .kernel import Kernel, Request
from .library import Library
from .plans import slots
from .steps import Real

#: Each candidate is timed for this many rounds, or fewer once the seconds are spent.
_ROUNDS, _LEAST_ROUNDS, _SECONDS = 10, 2, 0.2

#: The winners so far. The bound only matters to a process whose shapes never stop changing.
_winners = slots(1 << 14)


def quickest(library: Library, request: Request, device: Device, threads: int | None) -> Request:
    """The request, naming the candidate that ran it in the least time."""
    # Overwriting and accumulating share one choice, so they differ only by the addition.
    trial = replace(request, algorithm="auto", accumulate=False, candidate=0)
    winner = _winners(library, trial, threads)
    if not winner:
        winner.append(_race(candidates(library, trial), device, threads))
    return replace(request, algorithm="auto", candidate=winner[0])


def candidates(library: Library, request: Request) -> list[Kernel]:
    """The kernels that may run a request."""
    numbers = range(1, Kernel(library, request).plan().candidates + 1)
    return [Kernel(library, replace(request, candidate=number)) for number in numbers]


def _race(kernels: list[Kernel], device: Device, threads: int | None) -> int:
    """The winner's number. The kernels take turns, so that a slow spell hits them alike."""
    if len(kernels) <= 1:
        return kernels[0].request.candidate if kernels else 0
    timed = _timer(kernels[0], device, threads)
    best = dict.fromkeys(kernels, math.inf)
    deadline = time.perf_counter() + _SECONDS
    for rounds in range(_ROUNDS):
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        best = {kernel: min(seconds, timed(kernel)) for kernel, seconds in best.items()}
    return min(best, key=best.__getitem__).request.candidate


def _timer(model: Kernel, device: Device, threads: int | None) -> Callable[[Kernel], float]:
    """A function that times a kernel on scratch arrays, never on the caller's."""
    layouts = Real(model, threads).layouts
    for layout in layouts:
        device.require("a scratch array for algorithm='tune'", layout)
    arrays = [device.empty(layout) for layout in layouts]
    for array in arrays:
        device.assign(array, None)
    pointers = list(map(device.pointer, arrays, layouts))

    def timed(kernel: Kernel, held: object = arrays) -> float:
        launch = device.launcher(kernel.workspace)
        device.synchronize()
        start = time.perf_counter()
        launch(kernel, pointers, threads)
        device.synchronize()
        return time.perf_counter() - start

    return timed
