"""The machine that a run is made on, and the two limits that it sets."""

from __future__ import annotations

import os
import platform
import re
import sys
import tempfile
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from convgen.bench.passes import aligned_empty
from convgen.bench.timing import race
from convgen.compiler.emit.rendering import Unit
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import builder, cc, host
from convgen.runtime.arguments import MAX_THREADS
from convgen.runtime.host import memory_limit

#: What holds each of PyTorch's three libraries to an instruction set, or to their nearest.
_PYTORCH_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")
_PYTORCH_ISAS = {
    "avx512": ("AVX512_CORE_BF16", "avx512", "AVX512"),
    "avx2": ("AVX2", "avx2", "AVX2"),
    "sse2": ("SSE41", "default", "SSE4_2"),
}

_PROBES = """
double multiply_add(int64_t steps, double factor, double *sink, int threads);
void stream(void *buffer, int64_t bytes, int threads);
"""
_STEPS = 200_000
_STREAMED_BYTES = 384 << 20
_PROBE_ROUNDS = 3
_PROBE_SECONDS = 0.25


@dataclass(frozen=True)
class Limits:
    """Floating-point operations a second in registers, and bytes a second from memory."""

    peak: float
    bandwidth: float


def hold_to_isa(name: str) -> None:
    """Hold convgen and PyTorch to one instruction set, for the rest of the process."""
    runnable = [isa.name for isa in host.runnable_isas()]
    if name not in runnable:
        raise ValueError(f"--isa is {name!r}, but this processor runs {', '.join(runnable)}")
    if sys.modules.get("torch"):
        raise ValueError("--isa needs a process that has not imported PyTorch yet")
    os.environ["CONVGEN_ISA"] = name
    os.environ.update(zip(_PYTORCH_VARIABLES, _PYTORCH_ISAS.get(name, ()), strict=False))


def thread_count(asked: int | None) -> int:
    """The count that was asked for, or else the one that OpenMP would choose."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    count = asked or (int(setting) if setting.isdecimal() else 0) or host.cores()
    if count > MAX_THREADS:
        origin = "--threads" if asked else "OpenMP's thread count"
        raise ValueError(f"{origin} is {count}, but must be at most {MAX_THREADS}")
    return count


def require_threads(count: int) -> None:
    """Refuse more threads than the system grants, at which libgomp would end the process."""
    needed = count * (2 if find_spec("torch") else 1)  # PyTorch keeps a second pool
    done, started = threading.Event(), []
    try:
        for _ in range(needed):
            thread = threading.Thread(target=done.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        raise ValueError(
            f"--threads {count} needs {needed} threads, but the system grants {len(started)}"
        ) from None
    finally:
        done.set()
        for thread in started:
            thread.join()


def require_memory(what: str, size: int) -> None:
    """Refuse a run that cannot fit. The system would grant the memory, then kill the process."""
    if size > (memory := memory_limit()):
        raise ValueError(
            f"{what} would allocate at least {size / 2**30:,.1f} GiB, but there are "
            f"{memory / 2**30:,.1f} GiB of memory: choose a smaller --batch"
        )


def failure(error: Exception, threads: int) -> str:
    """One line for an error of PyTorch's or of the system's, with its likely cause."""
    text = str(error).partition("\n")[0] or type(error).__name__
    if threads > host.cores():
        return f"{text} (with {threads} threads on {host.cores()} cores; try fewer --threads)"
    return text


def processor() -> str:
    """The processor's name, as far as the system tells it."""
    try:
        found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        found = None
    return found[1] if found else platform.processor() or platform.machine()


def measure_limits(dtype: str, threads: int) -> Limits:
    """The best that the probes reach in the type that `dtype` is summed in."""
    ffi: Any = cffi.FFI()
    ffi.cdef(_PROBES)
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as folder:
        probes = ffi.dlopen(str(_build_probes(Path(folder), dtype)))
    sink = ffi.new("double *")
    memory = aligned_empty((_STREAMED_BYTES,), np.dtype(np.uint8))
    memory.fill(0)
    buffer = ffi.from_buffer(memory)

    def multiply_add() -> float:
        return float(probes.multiply_add(_STEPS, 0.5, sink, threads))

    def stream() -> object:
        return probes.stream(buffer, len(buffer), threads)

    # New threads may share a core for a while, which would halve a limit and excuse slow layers.
    rounds = [
        [race([probe], _PROBE_SECONDS, "min")[0] for probe in (stream, multiply_add)]
        for _ in range(_PROBE_ROUNDS)
    ]
    moving, computing = map(min, zip(*rounds, strict=True))
    return Limits(multiply_add() / computing, len(buffer) / moving)


def _build_probes(folder: Path, dtype: str) -> Path:
    isa = host.best_isa()
    flags = (
        *isa.flags,
        "-fvisibility=default",
        f"-DREAL={'double' if dtype == 'float64' else 'float'}",
        f"-DVECTOR_BYTES={isa.vector_bytes}",
        f"-DREGISTERS={isa.registers}",
    )
    spec = Spec("probes", 1, openmp=cc.has_openmp(cc.find()))
    builder.write_files(folder, {"probes.c": Path(__file__).with_name("probes.c").read_text()})
    job = builder.Job(folder, spec.library, [Unit("probes.c", flags)], cc.toolchain(spec))
    builder.build([job])
    return folder / spec.library
