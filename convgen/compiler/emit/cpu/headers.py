"""Rendering the headers that some C text includes, and those that they include."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator

from convgen.compiler.emit.cpu import butterflies, codelets, shuffles
from convgen.compiler.emit.cpu.machine import Machine
from convgen.compiler.emit.cpu.needs import Needs
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


class Headers:
    """One machine's headers by their paths within `src/`. Only those in `micro/` depend on it.

    `plan_structs` has the members of each struct of a plan, from the headers rendered so far.
    """

    def __init__(self, spec: Spec, machine: Machine, needs: Needs) -> None:
        self.spec, self.machine, self.needs = spec, machine, needs
        self.plan_structs: dict[str, str] = {}
        self._texts: dict[str, str] = {}

    def __getitem__(self, path: str) -> str:
        if path not in self._texts:
            values = self._register_values() if path.startswith("micro/") else {}
            values |= {"needs": self.needs, "guards": self.needs.guards, "path": f"src/{path}"}
            values |= {"winograd": codelets, "fourier": butterflies}
            self._texts[path] = render(
                f"cpu/{path}.j2", self.spec, plan_struct=self._plan_struct, **values
            )
        return self._texts[path]

    def included_by(self, text: str) -> list[str]:
        """Every header that a file in `src/` needs, each after those that it needs itself."""
        return list(self._walk(text, "", set()))

    def amalgamated(self, text: str) -> str:
        """The headers that `text` includes, one after the other, for a unit that is one file."""
        texts = (_INCLUDE.sub("", self[path]) for path in self.included_by(text))
        return re.sub(r"\n{3,}", "\n\n", "\n".join(texts))

    def _walk(self, text: str, folder: str, seen: set[str]) -> Iterator[str]:
        for name in _INCLUDE.findall(text):
            path = posixpath.normpath(posixpath.join(folder, name))
            if path not in seen and "/" in path:  # the interface renders those at the top
                seen.add(path)
                yield from self._walk(self[path], posixpath.dirname(path), seen)
                yield path

    def _plan_struct(self, name: str, caller: Callable[[], str]) -> str:
        """`{% call plan_struct(name) %}` declares a struct that can be printed as a constant."""
        members = self.plan_structs[name] = caller()
        return f"typedef struct {name} {{\n{members}}} {name};\n"

    def _register_values(self) -> dict[str, object]:
        lanes = self.machine.lanes
        part = min(lanes, 16 // self.machine.real_bytes)
        network, columns = shuffles.transposition(lanes, part)
        patterns = shuffles.patterns(lanes, part)
        return {
            "machine": self.machine,
            "patterns": patterns,
            "network": network,
            "columns": columns,
            "deals": {length: shuffles.deals(lanes, length) for length in (2, 3, 4)},
        }


def guarded(text: str, path: str, spec: Spec) -> str:
    """A header with its include guard, which follows the comment at its head."""
    macro = re.sub(r"\W", "_", f"{spec.name}_{path}").upper()
    head, end, rest = text.partition("*/\n")
    return f"{head}{end}#ifndef {macro}\n#define {macro}\n{rest}\n#endif\n"
