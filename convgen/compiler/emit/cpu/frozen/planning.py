"""Running the planner when a library is built.

It is the general library's own C, as a program for this machine, and is kept in the kernel cache.
"""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from convgen.compiler.emit.cpu.catalogue import kernel_names, needs_of
from convgen.compiler.emit.cpu.headers import Headers
from convgen.compiler.emit.cpu.machine import Machine
from convgen.compiler.emit.interface import interface
from convgen.compiler.emit.rendering import Unit, render
from convgen.compiler.plan.passes import Axis, Pass
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import builder, cache_folder, cc, keys
from convgen.compiler.toolchain.tools import Tool, Toolchain, ToolchainError

_PROGRAM = "planner"

#: The lowest level at which gcc drops the kernels' executors, which nothing here calls.
_FLAGS = ("-std=gnu11", "-Og", "-w", "-pipe")


class Planner(NamedTuple):
    """The planner of one family in the general library `spec`, for one machine."""

    spec: Spec
    family: str
    machine: Machine


class Question(NamedTuple):
    """What a plan is for. `paired` says that the processor is quick at pairs of bfloat16."""

    owner: Pass
    accumulates: bool
    paired: bool
    threads: int


@dataclass(frozen=True)
class Step:
    """A kernel by its file's stem and its C name, its two structs, and its workspace in bytes."""

    stem: str
    kernel: str
    schedule: dict[str, Any]
    layout: dict[str, Any]
    shared: int
    per_thread: int


@dataclass(frozen=True)
class Plan:
    """The planner's answer for a pass. `value` is that of the C struct `pass`."""

    asked: Question
    kernel: str
    reason: str
    value: dict[str, Any]
    steps: list[Step]


def programs(planners: Sequence[Planner]) -> list[Path]:
    """Each planner's program. Those that the cache lacks are built side by side."""
    command = cc.find_native()
    tools = Toolchain({".c": Tool("CC", command, _FLAGS)}, Tool("CC", command), ("-lm",))
    names = []
    for spec, family, machine in planners:
        name = f"planner_{family}_{spec.dims}d_{machine.name}"
        names.append(keys.key(replace(spec, name=name), tools))
    by_name = dict(zip(names, planners, strict=True))

    def fill(drafts: Mapping[str, Path]) -> None:
        for name, folder in drafts.items():
            builder.write_files(folder, _sources(by_name[name]))
        units = (Unit("src/planner.c"),)
        builder.build([builder.Job(folder, _PROGRAM, units, tools) for folder in drafts.values()])

    return [folder / _PROGRAM for folder in cache_folder.ensure(names, fill)]


def plans(program: Path, asked: Sequence[Question]) -> Iterator[Plan]:
    """The answer to each question. Raises `ValueError` if a pass has no plan."""
    text = "".join(" ".join(map(str, _numbers(question))) + "\n" for question in asked)
    done = subprocess.run([program], input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise ToolchainError(f"planning the layers failed with status {done.returncode}")
    for question, line in zip(asked, done.stdout.splitlines(), strict=True):
        answer = json.loads(line)
        if answer["status"]:
            reason = answer["reason"] or "its weight is too large"
            raise ValueError(f"no kernel can run {question.owner.symbol}: {reason}")
        steps = [Step(**step) for step in answer["steps"]]
        yield Plan(question, answer["kernel"], answer["reason"], answer["pass"], steps)


def _numbers(question: Question) -> list[object]:
    """A line of the program's input."""
    form = question.owner.form
    sizes = [form.batch, form.groups, form.x_channels, form.g_channels]
    flags = [form.x_last, form.w_last, form.g_last, form.transposed]
    flags += [question.accumulates, question.owner.stays_packed, question.paired]
    numbers = [*sizes, *flags, question.threads, *(n for axis in form.axes for n in astuple(axis))]
    return [form.result, form.padding_mode, form.algorithm, *map(int, numbers)]


def _sources(planner: Planner) -> dict[str, str]:
    spec, family, machine = planner
    # The same lanes and registers, spelled for any processor.
    isa = machine.isa if machine.is_portable else replace(machine.isa, name="any", features=())
    plain = Machine(machine.dtype, isa, "assumed" if machine.pairing else None)
    needs = replace(needs_of(spec, machine), tile_widths=(), block_widths=())
    headers = Headers(spec, plain, needs)
    values = {"family": family, "kernels": kernel_names(spec, family, machine)}
    includes = render("cpu/planner.j2", spec, **values)
    files = {
        f"src/{path}": "#pragma once\n" + headers[path] for path in headers.included_by(includes)
    }
    structs = {name: _members(text) for name, text in headers.plan_structs.items()}
    structs["form_axis"] = {field.name: 0 for field in fields(Axis)}
    files["src/planner.c"] = render("cpu/frozen/planner.c.j2", spec, structs=structs, **values)
    return {**interface(spec).files, **files}


def _members(declarations: str) -> dict[str, int]:
    """Each member of a plan's struct, with the rank of its array.

    >>> _members("int a, b[N + 1]; /* c; d */ window e;")
    {'a': 0, 'b': 1, 'e': 0}
    """
    *lines, _ = re.sub(r"(?s:/\*.*?\*/)|//.*", "", declarations).split(";")
    members = [member for line in lines for member in line.split(maxsplit=1)[1].split(",")]
    return {member.partition("[")[0].strip(): member.count("[") for member in members}
