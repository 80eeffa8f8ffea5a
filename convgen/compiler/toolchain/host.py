"""What this machine is: its system, its instruction set and its cores."""

from __future__ import annotations

import os
import platform

from convgen.compiler.plan.isa import ISAS, PORTABLE, Isa
from convgen.compiler.toolchain.tools import ToolchainError

_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}

#: What NumPy calls the instruction sets that not every processor has: before 2.4, and since.
_NUMPY_NAMES = {"avx512": {"AVX512_SKX", "X86_V4"}, "avx2": {"AVX2", "X86_V3"}}


def require_supported_system() -> None:
    """Refuse Windows, whose compilers lack what the kernels are written in."""
    if platform.system() == "Windows":
        raise ToolchainError(
            "convgen does not run on Windows itself. Run it inside WSL: `wsl --install`, "
            "then `sudo apt install build-essential python3-venv` there."
        )


def architecture(machine: str | None = None) -> str:
    """An architecture's name as `Isa` spells it; by default this machine's."""
    name = (machine or platform.machine()).lower()
    return _ARCHITECTURE_ALIASES.get(name, name)


def isas_of(architecture: str) -> tuple[Isa, ...]:
    """An architecture's instruction sets, the fastest first, or plain C if it has none."""
    return tuple(isa for isa in ISAS.values() if isa.architecture == architecture) or (PORTABLE,)


def runnable_isas() -> tuple[Isa, ...]:
    """The instruction sets that this processor runs, the fastest first."""
    # NumPy has already asked the processor and the operating system. Asking a compiler would
    # cost a process on every start, and /proc/cpuinfo is wrong under emulators.
    from numpy import show_config

    extensions = show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return tuple(
        isa
        for isa in isas_of(architecture())
        if not isa.features or present & _NUMPY_NAMES[isa.name]
    )


def best_isa() -> Isa:
    """The instruction set to compile for on demand: `CONVGEN_ISA`, else the fastest here."""
    runnable = tuple(dict.fromkeys((*runnable_isas(), PORTABLE)))
    wanted = os.environ.get("CONVGEN_ISA")
    if not wanted:
        return runnable[0]
    for isa in runnable:
        if isa.name == wanted.lower():
            return isa
    names = ", ".join(isa.name for isa in runnable)
    raise ValueError(f"CONVGEN_ISA is {wanted!r}, but this processor runs only: {names}")


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
