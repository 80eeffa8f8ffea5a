"""The files that build a module's library without Python: one for make, and one for CMake."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from convgen.compiler.emit.rendering import Sources, render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc, nvcc
from convgen.compiler.toolchain.tools import OBJECT_FOLDER, Toolchain, object_path

#: CMake's language for each compiler's variable.
_LANGUAGES = {"CC": "C", "CXX": "CXX", "NVCC": "CUDA"}


def build_files(spec: Spec, library: Sources, toolchain: Toolchain, command: str) -> dict[str, str]:
    """Both files by name. `command` is the one that generated the module."""
    return {
        "Makefile": makefile(spec, library, toolchain, command),
        "CMakeLists.txt": _cmake_lists(spec, library, command),
    }


def makefile(spec: Spec, library: Sources, toolchain: Toolchain, command: str) -> str:
    """The first of them alone."""
    compiled = {unit.path for unit in library.units}
    return render(
        "build/Makefile.j2",
        spec,
        command=command,
        # On the CPU, make itself finds out whether it runs on macOS.
        toolchain=cc.toolchain(spec, generic=True) if spec.target == "cpu" else toolchain,
        cc=cc,
        programs={tool.variable: tool.command for tool in toolchain.tools},
        units=library.units,
        headers=sorted(set(library.files) - compiled),
        object_folder=OBJECT_FOLDER,
        object_path=object_path,
        quoted=_quoted_for_make,
    )


def _cmake_lists(spec: Spec, library: Sources, command: str) -> str:
    """The project that includes the module chooses the compilers, and CMake finds OpenMP."""
    generic = (nvcc if spec.target == "cuda" else cc).toolchain(spec, generic=True)
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for unit in library.units:
        tool = generic.compiler_of(unit.path)
        flags = tuple(flag for flag in tool.flags + unit.flags if flag != "-fopenmp")
        groups.setdefault((_LANGUAGES[tool.variable], flags), []).append(unit.path)
    return render("build/CMakeLists.txt.j2", spec, command=command, groups=groups, cc=cc)


def _quoted_for_make(words: Iterable[str]) -> str:
    return shlex.join(words).replace("$", "$$").replace("#", r"\#")
