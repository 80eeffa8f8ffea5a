"""Running the planner when a library is built, and then rehearsing its plans.

Both are the general library's own C, in a program for this machine. The functions of `micro/` that
handle vectors are empty there, so it suits any instruction set and does no arithmetic.
"""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from convgen.compiler.emit.cpu.headers import INCLUDE, Headers
from convgen.compiler.emit.cpu.units import kernel_names, unit
from convgen.compiler.emit.cutting.branches import MARK
from convgen.compiler.emit.cutting.declarations import Declaration, joined, shake, split
from convgen.compiler.emit.cutting.structs import structs_of
from convgen.compiler.emit.interface import interface
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.passes import Pass
from convgen.compiler.toolchain import cc
from convgen.compiler.toolchain.tools import ToolchainError

#: What functions answer that would judge the operands' values, or touch them one by one.
_ANSWERS: dict[str, object] = {
    "all_finite": 1,
    "is_upheld": 1,
    "is_refused": 0,
    "pairs_pay": "pairs_assumed",
}
_ANSWERS |= dict.fromkeys(("read_one", "read_pair", "write_one", "audit_results"), 0)
_HANDLES_VECTORS = re.compile(r"\b(?:vec|mask|halves|bits)\b|__builtin_ia32|__asm__\(\s*\"\w")

#: A pass over more vectors would take seconds to rehearse. It keeps all of its kernels' code.
_MOST_VECTORS = 1 << 23


class Question(NamedTuple):
    """What a plan is for. `paired` says that the processor is quick at pairs of bfloat16."""

    owner: Pass
    accumulates: bool
    paired: bool
    threads: int


@dataclass(frozen=True)
class Plan:
    """The planner's answer for a pass. `layer` is the value of the C struct `pass`.

    Each step has `stem`, `executor`, `schedule`, `layout`, and the bytes `shared` and `per_thread`.
    """

    asked: Question
    kernel: str
    reason: str
    layer: dict[str, Any]
    steps: list[dict[str, Any]]


@dataclass
class Trace:
    """What some plans reach: functions, and each outcome of the marks by function and number."""

    functions: set[str] = field(default_factory=set)
    outcomes: set[tuple[str, int, bool]] = field(default_factory=set)


class Rehearsal:
    """The program for some passes of one family, rank and machine."""

    def __init__(self, headers: Headers, family: str, passes: Sequence[Pass]) -> None:
        self.headers, self.family, self.passes = headers, family, list(passes)
        self.declarations = list(_flattened(headers, unit(headers, family)))
        self._program = Path()

    @cached_property
    def _events(self) -> list[tuple[str, int]]:
        """What the program counts: entering a function, which is number -1, and its marks."""
        functions = (it for it in self.declarations if it.is_function)
        return [(it.names[0], n) for it in functions for n in range(-1, len(MARK.findall(it.code)))]

    def source(self) -> str:
        """The program's text."""
        kernels = kernel_names(self.headers, self.family)
        structs = structs_of(self.declarations)
        numbers = {event: number for number, event in enumerate(self._events)}
        by_name = {name: it for it in self.declarations for name in it.names}
        executors = {
            name: re.findall(r"\.run = &(\w+)", by_name[name].text)[0]
            for names in kernels.values()
            for name in names
        }
        values = {"family": self.family, "events": len(numbers), "passes": self.passes}
        values |= {"kernels": kernels, "executors": executors, "structs": structs}
        parts = render("cpu/frozen/rehearsal.c.j2", self.headers.spec, **values)
        head, _, tail = parts.partition("/* The library. */\n")
        library = [
            _instrumented(it, numbers)
            for it in self.declarations
            if not it.is_directive or not re.search(r"#pragma|#define (INLINE|PLANNED)", it.text)
        ]
        return head + joined(shake([*library, *split("", tail)], ["main"]))

    def compile(self, source: str, folder: Path) -> None:
        """Build the program in an empty folder."""
        self._program = folder / "rehearsal"
        (folder / "rehearsal.c").write_text(source, encoding="utf-8")
        command = [*cc.find_native(), "-std=gnu11", "-w", "-pipe", "rehearsal.c", "-o", "rehearsal"]
        _run(command, folder, "")

    def plans(self, counts: Sequence[int]) -> list[Plan]:
        """The plans of every pass for these numbers of threads. Raises if one has none."""
        asked = [
            Question(owner, accumulates, paired, threads)
            for owner in self.passes
            for accumulates in (False, True)[: 1 + owner.accumulates]
            for paired in (False, True)[: 1 + bool(self.headers.machine.pairing)]
            for threads in counts[: 1 + sum(count < owner.most_threads for count in counts)]
        ]
        plans = []
        for question, answer in zip(asked, self._ask("plan", asked), strict=True):
            if answer.pop("status"):
                reason = answer["reason"] or "its weight is too large"
                raise ValueError(f"no kernel can run {question.owner.symbol}: {reason}")
            plans.append(Plan(question, **answer))
        return plans

    def trace(self, plans: Sequence[Plan]) -> Trace:
        """What the plans reach between them, on any number of threads."""
        trace = Trace()
        asked = [plan.asked for plan in plans]
        most = _MOST_VECTORS * self.headers.machine.lanes
        if any(sum(it.owner.form.elements.values()) > most for it in asked):
            return trace
        (seen,) = self._ask("rehearse", asked)
        for (function, mark), outcomes in zip(self._events, seen, strict=bool(seen)):
            if outcomes and mark < 0:
                trace.functions.add(function)
            trace.outcomes |= {(function, mark, bool(bit)) for bit in (0, 1) if outcomes >> bit & 1}
        return trace

    def _ask(self, mode: str, asked: Sequence[Question]) -> list[Any]:
        lines = ("%d %d %d %d\n" % (self.passes.index(it.owner), *it[1:]) for it in asked)  # noqa: UP031
        output = _run([str(self._program), mode], self._program.parent, "".join(lines))
        return [json.loads(re.sub(r", ?(?=[]}])", "", line)) for line in output.splitlines()]


def _flattened(headers: Headers, text: str) -> Iterator[Declaration]:
    """The declarations of a unit, and of every header that it includes."""
    spec = headers.spec
    shared = interface(spec).files
    for path in (f"{spec.name}.h", "src/form.h", "src/relations.h"):
        bare = re.sub(
            r"#ifdef __cplusplus\n.*\n#endif\n|#ifndef \w+\n#define \w+\n", "", shared[path]
        )
        yield from split(path, INCLUDE.sub("", bare.rstrip().removesuffix("#endif")))
    for path in headers.included_by(text):
        yield from split(path, INCLUDE.sub("", headers[path]))
    yield from (it for it in split("", INCLUDE.sub("", text)) if it.names)


def _instrumented(declaration: Declaration, numbers: dict[tuple[str, int], int]) -> Declaration:
    if not declaration.is_function:
        return declaration
    name, text = declaration.names[0], declaration.text
    start = declaration.code.index("{") + 1
    head, body = text[:start], text[start:]
    returned = re.findall(r"(?:static inline|static|[A-Z]+) (.*?)\w+\(", declaration.code)[0]
    in_micro = declaration.file.startswith("micro/")
    if name in _ANSWERS or (in_micro and _HANDLES_VECTORS.search(text)):
        answer = "" if returned == "void " else f"return ({returned}){{{_ANSWERS.get(name, 0)}}};"
        body = f" {answer} }}\n"
    marks = (numbers[name, number] for number in range(len(MARK.findall(body))))
    body = MARK.sub(lambda _: f"NOTE({next(marks)}, ", body)
    return declaration.with_text(f"{head} events_seen[{numbers[name, -1]}] = 1;{body}")


def _run(command: list[str], folder: Path, text: str) -> str:
    done = subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise ToolchainError(
            f"planning the layers failed with status {done.returncode}\n"
            f"$ {' '.join(command)}\n{done.stderr.rstrip()}"
        )
    return done.stdout
