"""The commands that turn a module's sources into its library, as plain data.

The builder runs them and the emitted Makefile spells them, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath


class ToolchainError(RuntimeError):
    """A compiler is missing, or it failed. The message says what to do about it."""


class NoCompilerError(ToolchainError):
    """The compiler is missing."""


@dataclass(frozen=True)
class Tool:
    """A program and its flags. `variable` names it in the Makefile, such as `CC`."""

    variable: str
    command: tuple[str, ...]
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Toolchain:
    """A compiler for each source suffix, and a linker. `libraries` follow the object files.

    Commands run in the module's folder, so the paths in them are relative to it.
    """

    compilers: Mapping[str, Tool]
    linker: Tool
    libraries: tuple[str, ...] = ()

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The compilers, then the linker."""
        return (*self.compilers.values(), self.linker)

    def compiler_of(self, source: str) -> Tool:
        """The compiler for a source file."""
        return self.compilers[PurePosixPath(source).suffix]

    def compile_command(self, source: str, flags: Sequence[str], output: str) -> list[str]:
        """The command that compiles `source` with its own extra `flags`."""
        tool = self.compiler_of(source)
        return [*tool.command, *tool.flags, *flags, "-c", source, "-o", output]

    def link_command(self, objects: Sequence[str], output: str) -> list[str]:
        """The command that links `objects` into a shared library."""
        return [*self.linker.command, *self.linker.flags, *objects, "-o", output, *self.libraries]


OBJECT_FOLDER = "obj"


def object_path(source: str) -> str:
    """Where a source file's object goes, within the module's folder."""
    return f"{OBJECT_FOLDER}/{source.removeprefix('src/').replace('/', '_')}.o"
