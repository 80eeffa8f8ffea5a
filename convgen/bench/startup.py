"""What a user waits for before the first result, measured in new processes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import convgen
from convgen.bench.layers import BenchError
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


def run_python(script: str, cache: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run a script in a new process that has its own kernel cache."""
    command = [sys.executable, "-c", script, *arguments]
    environment = os.environ | {"CONVGEN_CACHE_DIR": str(cache)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise BenchError(f"a new process failed:\n{finished.stderr}")
    return finished


def measure_startup(settings: Settings) -> list[Figure]:
    """The first backward on an empty cache, a warm start, and a tiny call."""
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as folder:
        cold, other_sizes = json.loads(run_python(_FIRST_BACKWARD, Path(folder)).stdout)
        warm = statistics.median(_whole_process(Path(folder)) for _ in range(5))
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
        Figure("first backward, empty cache", cold, " s", 4, at_most=True),
        Figure("then at other sizes", other_sizes * 1e3, " ms"),
        Figure("new process, warm cache", warm, " s", 0.3, True, "from launch to exit"),
        *(Figure(f"tiny {name}", time * 1e6, " µs", 10, True, shapes) for name, time in tiny),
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


def _whole_process(cache: Path) -> float:
    start = time.perf_counter()
    run_python(_FIRST_BACKWARD, cache)
    return time.perf_counter() - start
