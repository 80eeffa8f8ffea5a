"""What a user waits for before the first result, measured in new processes."""

from __future__ import annotations

import json
import statistics
import tempfile
import time

import numpy as np

import convgen
from convgen.bench.building import run_python
from convgen.bench.results import Figure, Settings
from convgen.bench.timing import race

_FIRST_BACKWARD = """
import json, time
import numpy as np
import convgen

def backward(batch, size):
    x, w = np.ones((batch, 16, size, size), "f"), np.ones((16, 16, 3, 3), "f")
    start = time.perf_counter()
    convgen.Conv(padding=1).backward(x, w, x)
    return time.perf_counter() - start

print(json.dumps([backward(2, 16), backward(3, 23)]))
"""


def measure_startup(settings: Settings) -> list[Figure]:
    """The first backward on an empty cache, a warm start, and a tiny call."""
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as folder:
        cold, other_sizes = json.loads(
            run_python("-c", _FIRST_BACKWARD, CONVGEN_CACHE_DIR=folder)[0]
        )
        again = (run_python("-c", _FIRST_BACKWARD, CONVGEN_CACHE_DIR=folder) for _ in range(5))
        warm = statistics.median(seconds for _, seconds in again)
    conv = convgen.Conv(padding=1, threads=settings.threads)
    x, w = np.ones((1, 4, 8, 8), np.float32), np.ones((4, 4, 3, 3), np.float32)
    calls = {
        "forward": lambda: conv.forward(x, w),
        "grad_input": lambda: conv.grad_input(x.shape, w, x),
        "grad_weight": lambda: conv.grad_weight(x, w.shape, x),
        "backward": lambda: conv.backward(x, w, x, mask=(True, True, False)),
    }
    tiny = zip(calls, race(list(calls.values()), settings.seconds), strict=True)
    shapes = f"input {x.shape}, weight {w.shape}"
    return [
        Figure("first backward, empty cache", cold, " s"),
        Figure("then at other sizes", other_sizes * 1e3, " ms"),
        Figure("new process, warm cache", warm, " s", "from launch to exit"),
        *(Figure(f"tiny {name}", time * 1e6, " µs", shapes) for name, time in tiny),
        Figure("more for a new length", _planning(conv) * 1e6, " µs", note="a backward's planning"),
    ]


def _planning(conv: convgen.Conv) -> float:
    """How much longer a backward takes on its first call with a length than on its second."""
    w, extra = np.ones((4, 4, 3, 3), np.float32), []
    for length in range(9, 300):
        x, times = np.ones((1, 4, 1, length), np.float32), [time.perf_counter()]
        for _ in range(2):
            conv.backward(x, w, x)
            times.append(time.perf_counter())
        extra.append(2 * times[1] - times[0] - times[2])
    return statistics.median(extra)
