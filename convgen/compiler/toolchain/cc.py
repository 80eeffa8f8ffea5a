"""The C compiler: finding it, its flags, and whether it has OpenMP."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import host
from convgen.compiler.toolchain.tools import NoCompilerError, Tool, Toolchain, ToolchainError
from convgen.runtime.library import HOMEBREW_LIBOMP

#: Contraction is what makes FMAs. Fast-math would change NaNs, and the bits from build to build.
FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=fast", "-fPIC", "-fvisibility=hidden", "-pipe")

#: gcc comes first: it shares PyTorch's thread pool, where clang's runtime starts a second one.
_PROGRAMS = ("gcc", "cc", "clang")

#: Homebrew's gcc carries its version, and the plain `gcc` there is Apple's clang.
_MACOS_PROGRAMS = tuple(f"gcc-{version}" for version in range(20, 10, -1))

OPENMP: tuple[str, ...] = ("-fopenmp",)

#: Apple's clang understands the pragmas, but has neither the driver's flag nor a runtime.
APPLE_OPENMP = ("-Xpreprocessor", "-fopenmp", *(f"-I{it}/include" for it in HOMEBREW_LIBOMP))

#: A process with two copies of libomp aborts, and PyTorch brings its own. So a library names
#: none, and the loader chooses.
APPLE_OPENMP_LINK = ("-Wl,-undefined,dynamic_lookup",)

#: Without this, a program on macOS would look for a library in its working folder only.
INSTALL_NAME = "-Wl,-install_name,@rpath/"

#: gcc keeps AVX vectors on a stack that 64-bit Windows aligns to 16 bytes only (gcc's bug 54412).
#: It also warns of each hidden function there.
MINGW_FLAGS = ("-Wa,-muse-unaligned-vector-move", "-Wno-attributes")

INSTALL_COMPILER = (
    "Install gcc (Debian, Ubuntu: `apt install build-essential`; Fedora: `dnf install gcc`; "
    "macOS: `brew install gcc`), or set CC to a C compiler."
)
INSTALL_OPENMP = (
    "Use gcc, or install clang's OpenMP runtime (Debian, Ubuntu: `apt install libomp-dev`; "
    "macOS: `brew install libomp`), then run `convgen cache --clear`."
)

_PLAIN_PROBE = "#include <string.h>\nsize_t probe(char *text) { return strlen(text); }\n"
_OPENMP_PROBE = """\
#ifndef _OPENMP
#error OpenMP is off
#endif
#include <omp.h>
int probe(void) { return omp_get_max_threads(); }
"""


def find_program(variable: str, programs: Sequence[str], advice: str) -> tuple[str, ...]:
    """The command in the environment's `variable`, else the first of `programs` on the PATH."""
    host.require_supported_system()
    setting = os.environ.get(variable, "").strip()
    if not setting:
        for program in programs:
            if shutil.which(program):
                return (program,)
        raise NoCompilerError(f"no compiler was found on the PATH. {advice}")
    try:
        program, *arguments = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        raise ToolchainError(f"{variable} is {setting!r}, which is no command: {error}") from None
    if not shutil.which(program):
        raise NoCompilerError(f"{variable} is {setting!r}, but there is no such program. {advice}")
    # Builds run in another folder, where a relative path would mean something else.
    return (os.path.abspath(program) if os.sep in program else program, *arguments)


def find() -> tuple[str, ...]:
    """The C compiler's command. This starts no process."""
    preferred = _MACOS_PROGRAMS if platform.system() == "Darwin" else ()
    return find_program("CC", preferred + _PROGRAMS, INSTALL_COMPILER)


def is_cross() -> bool:
    """Whether `CC` names a compiler whose programs do not run here."""
    if not os.environ.get("CC"):
        return False
    return architecture(command := find()) != host.architecture() or _is_mingw(command)


def find_native() -> tuple[str, ...]:
    """A C compiler whose programs run here, which `CC`'s may not."""
    if not is_cross():
        return find()
    return find_program("HOSTCC", _PROGRAMS, "Set HOSTCC to a C compiler for this machine.")


def toolchain(spec: Spec, *, generic: bool = False) -> Toolchain:
    """How to build a CPU library: here, or if `generic` on a machine that we know nothing of."""
    if generic:
        return _toolchain(("cc",), spec.openmp, spec.library, macos=False)
    return _toolchain(find(), spec.openmp, spec.library, platform.system() == "Darwin")


def _toolchain(command: tuple[str, ...], openmp: bool, library: str, macos: bool) -> Toolchain:
    compiling = linking = OPENMP * openmp
    if openmp and macos and "gcc-" not in command[0]:
        compiling, linking = APPLE_OPENMP, APPLE_OPENMP_LINK
    compiling += MINGW_FLAGS * _is_mingw(command)
    named = (INSTALL_NAME + library,) * macos
    return Toolchain(
        compilers={".c": Tool("CC", command, FLAGS + compiling)},
        linker=Tool("CC", command, ("-shared", *named)),
        libraries=(*linking, "-lm"),
    )


def _is_mingw(command: tuple[str, ...]) -> bool:
    """A cross-compiler has its target in its name, so this needs no process."""
    return any("mingw32-gcc" in os.path.basename(word) for word in command)


def works(command: tuple[str, ...]) -> bool:
    """Whether the compiler builds and links a library at all."""
    return _builds(command, _PLAIN_PROBE, openmp=False)


def has_openmp(command: tuple[str, ...]) -> bool:
    """Whether the compiler builds and links a library that uses OpenMP."""
    return _builds(command, _OPENMP_PROBE, openmp=True)


def _builds(command: tuple[str, ...], source: str, openmp: bool) -> bool:
    tools = _toolchain(command, openmp, "probe.so", platform.system() == "Darwin")
    with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
        Path(folder, "probe.c").write_text(source)
        link = tools.link_command([*tools.compiler_of("probe.c").flags, "probe.c"], "probe.so")
        return _output(link, folder) is not None


def version(command: tuple[str, ...]) -> str | None:
    """The first line of the compiler's `--version`, or `None` if it does not run."""
    output = _output([*command, "--version"])
    return None if output is None else output.partition("\n")[0]


def architecture(command: tuple[str, ...]) -> str:
    """The architecture that the compiler builds for, which a cross-compiler does not share."""
    triple = _output([*command, "-dumpmachine"]) or ""
    return host.architecture(triple.partition("-")[0])


def _output(command: Sequence[str], folder: str | None = None) -> str | None:
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None
