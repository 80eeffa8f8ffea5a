"""The CUDA toolchain: a system toolkit or NVIDIA's wheels; for the emulator, a C++ compiler."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc, gpus, host
from convgen.compiler.toolchain.tools import Tool, Toolchain, ToolchainError

DEFAULT_ARCHS = ("sm_75", "sm_80", "sm_90")

#: Every nvcc from 12.0 on compiles for these, so none has to be asked.
_KNOWN_TO_ALL = frozenset({"sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90"})

INSTALL_NVCC = (
    "Install NVIDIA's compiler with the `cuda` extra (in convgen's folder: "
    "`pip install '.[cuda]'`), or install the CUDA toolkit, 12.0 or later, and put its nvcc on the "
    "PATH or in NVCC. Neither needs a GPU. `--source-only` and `--emulate` need no nvcc."
)
INSTALL_CXX = (
    "Install g++ 11 or later (Debian, Ubuntu: `apt install g++`; Fedora: `dnf install gcc-c++`), "
    "or set CXX to a C++ compiler."
)

#: Where NVIDIA's wheels put the toolkit, within site-packages.
_WHEEL_TOOLKIT = "nvidia/cu13"
_SYSTEM_TOOLKIT = "/usr/local/cuda"

#: The sources use neither exceptions nor the C++ library.
_CXX_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti")

#: The emulator supplies the sanitizer's hooks itself, so the link must not name it.
_EMULATED_FLAGS = ("-x", "c++", "-O1", "-fsanitize=thread")

#: `#pragma unroll` is meant for nvcc: gcc does not know it, and clang cannot always follow it.
_QUIET_PRAGMAS = ("-Wno-unknown-pragmas", "-Wno-pass-failed")


def find() -> tuple[str, ...]:
    """nvcc's command: from NVCC, the PATH, CUDA_HOME, the wheels or the usual folder, in order."""
    host.require_supported_system()
    if os.environ.get("NVCC", "").strip() or shutil.which("nvcc"):
        command = cc.find_program("NVCC", ("nvcc",), INSTALL_NVCC)
    else:
        programs = (folder / "bin" / "nvcc" for folder in _toolkits())
        found = next(filter(shutil.which, map(str, programs)), None)
        if found is None:
            raise ToolchainError(f"nvcc was not found. {INSTALL_NVCC}")
        command = (found,)
    # The wheels keep the runtime in lib, and their nvcc looks in lib64.
    toolkit = Path(shutil.which(command[0]) or command[0]).resolve().parents[1]
    if (toolkit / "lib" / "libcudart_static.a").exists() and not (toolkit / "lib64").exists():
        return (*command, f"-L{toolkit / 'lib'}")
    return command


def _toolkits() -> Iterator[Path]:
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(variable):
            yield Path(os.environ[variable]).absolute()
    # Never the working folder, which is on the path of `python -c` and may be anyone's.
    yield from (Path(entry, _WHEEL_TOOLKIT) for entry in sys.path if "-packages" in entry)
    yield Path(_SYSTEM_TOOLKIT)


def toolchain(spec: Spec, *, generic: bool = False) -> Toolchain:
    """How to build a CUDA library: here, or if `generic` on a machine that we know nothing of."""
    if spec.emulate:
        return _emulator_toolchain(generic)
    command = ("nvcc",) if generic else find()
    codes = _codes(spec.archs or DEFAULT_ARCHS)
    flags = ("-std=c++17", "-O2", *codes, "-Xcompiler", ",".join(_CXX_FLAGS))
    return Toolchain(
        compilers={".cu": Tool("NVCC", command, flags), ".c": _c_compiler(generic)},
        # The runtime is linked in, so loading needs no driver; and hidden, so it meets no other.
        linker=Tool("NVCC", command, ("-shared", codes[0], "-Xlinker", "--exclude-libs=ALL")),
    )


def _codes(archs: tuple[str, ...]) -> list[str]:
    """Machine code for each architecture, and the newest one's PTX for later GPUs."""
    *_, newest = names = gpus.ordered(archs)
    codes = [f"-gencode=arch={name.replace('sm_', 'compute_')},code={name}" for name in names]
    # Without its suffix, which would tie the PTX to that one GPU or family.
    portable = f"compute_{gpus.number(newest)}"
    return [*codes, f"-gencode=arch={portable},code={portable}"]


@cache
def present_archs() -> tuple[str, ...]:
    """What to compile for on demand: this machine's GPUs, or the nearest that nvcc knows."""
    archs = gpus.present()
    if set(archs) <= _KNOWN_TO_ALL:
        return archs
    try:
        listing = subprocess.run([*find(), "--list-gpu-code"], capture_output=True, text=True)
    except ToolchainError:  # a warm cache needs no compiler
        return archs
    known = gpus.ordered(_KNOWN_TO_ALL.union(re.findall(r"sm_\d+", listing.stdout)))
    return gpus.ordered(
        [name for name in known if gpus.number(name) <= gpus.number(arch)][-1] for arch in archs
    )


def _c_compiler(generic: bool) -> Tool:
    return Tool("CC", ("cc",) if generic else cc.find(), cc.FLAGS)


def _emulator_toolchain(generic: bool) -> Toolchain:
    programs = ("g++", "c++", "clang++")
    command = ("c++",) if generic else cc.find_program("CXX", programs, INSTALL_CXX)
    flags = ("-std=c++17", *_CXX_FLAGS, "-pipe")
    return Toolchain(
        compilers={
            ".cu": Tool("CXX", command, flags + _EMULATED_FLAGS + _QUIET_PRAGMAS),
            ".cpp": Tool("CXX", command, (*flags, "-O2")),
            ".c": _c_compiler(generic),
        },
        linker=Tool("CXX", command, ("-shared",)),
        libraries=("-lm",),
    )
