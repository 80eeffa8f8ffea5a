"""A network's C library: planning its convolutions, laying its arena out, and writing it all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from convgen.compiler import stages
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.isa import ISAS
from convgen.compiler.plan.passes import Form, Frozen, Pass
from convgen.compiler.plan.spec import Spec
from convgen.network.emit import convolutions, spelling
from convgen.network.emit.scratch import Scratch
from convgen.network.emit.series import series
from convgen.network.emit.tables import Tables
from convgen.network.ir.limits import MAX_ARENA_BYTES, MAX_RANK
from convgen.network.ir.operations import SETTINGS
from convgen.network.module import optimisers
from convgen.network.module.runtime import INITIAL
from convgen.network.module.state import FILE_FORMAT, MAGIC
from convgen.network.passes import memory
from convgen.network.stages import Program

_LINE_BYTES = memory.LINE * memory.BYTES

_STATUSES = {
    "OK": "no error",
    "BAD_POINTER": "a pointer is NULL or misaligned, or the network has not been set up",
    "BAD_MEMORY": "the state or the arena is smaller than its macro says",
    "BAD_PROCESSOR": "this processor has none of the module's instruction sets",
    "BAD_OPTION": "a count or a setting is out of its range",
    "BAD_BATCH": "the batch is outside the range that the module was built for",
    "BAD_LABEL": "a label is not one of the classes",
    "NO_FORWARD": "there has been no forward pass since the weights last changed",
    "NO_INPUT_GRAD": "the module was built without --input-grad",
    "FILE_ERROR": "the file could not be read or written",
    "NOT_A_SAVE": "the file there is not a saved network",
    "OTHER_FORMAT": "the file was saved in another version of the format",
    "OTHER_NETWORK": "the file was saved by a module of another network",
    "DAMAGED": "the file is damaged or cut short",
}


@dataclass(frozen=True)
class Library:
    """The sources, and what a report says of them."""

    sources: Sources
    passes: Mapping[Form, Pass]
    frozen: Frozen
    arena_bytes: int
    state_bytes: int
    threads: int


def library(program: Program, spec: Spec, threads: int) -> Library:
    """Everything under `src/`, and the header. The arena has room for `threads` threads."""
    lists = {
        mode_name: [step for part in mode.parts.values() for step in part]
        for mode_name, mode in program.modes.items()
    }
    steps = [step for own in lists.values() for step in own]
    passes = convolutions.passes(steps, spec, threads)
    frozen = stages.freeze(spec, list(passes.values())) if passes else Frozen(Sources({}), {}, {})
    scratch = Scratch(lambda p: frozen.workspaces[passes[convolutions.form_of(p)].symbol])
    scratch.reserve(steps, threads)

    tables, arena_size = Tables({form: number for number, form in enumerate(passes)}, scratch), 0
    for mode_name, mode in program.modes.items():
        layout = memory.lay_out(lists[mode_name], scratch.tensors, mode.inputs)
        arena_size = max(arena_size, layout.size)
        for part_name, part in mode.parts.items():
            tables.lists[f"{mode_name}_{part_name}"] = tables.span(part, layout.offsets)
    for optimiser, update in optimisers.updates(program.state.trained_size).items():
        tables.lists[optimiser] = tables.span(update, {})
    arena_bytes = arena_size * memory.BYTES + _LINE_BYTES
    if arena_bytes > MAX_ARENA_BYTES:
        raise ValueError(
            f"the arena would take {arena_bytes / 2**30:.0f} GiB, and the limit is "
            f"{MAX_ARENA_BYTES // 2**30}; give a smaller --input-shape"
        )
    state_bytes = (program.state.size + 3 * program.state.trained_size) * memory.BYTES + _LINE_BYTES
    values = {"arena_bytes": arena_bytes, "state_bytes": state_bytes, "threads": threads}
    own = _written(program, spec, tables, passes=passes, **values)
    return Library(frozen.sources + own, passes, frozen, arena_bytes, state_bytes, threads)


def _written(program: Program, spec: Spec, tables: Tables, **values: object) -> Sources:
    isas = [isa for isa in ISAS.values() if isa.name in spec.isas]
    values |= {
        "program": program,
        "tables": tables,
        "isas": isas,
        "constants": [spelling.literal(n) for a in program.constants.data for n in a.tolist()],
        "literal": spelling.literal,
        "string": spelling.string,
        "series": series(),
        "settings": SETTINGS,
        "statuses": _STATUSES,
        "initial": INITIAL,
        "max_rank": MAX_RANK,
        "magic": MAGIC,
        "file_format": FILE_FORMAT,
    }
    headers = ["steps.h", *(f"run/{stem}.h" for stem in ("functions", "kernels", "tasks"))]
    headers += ["run/joins.h", "run/sweeps.h", "run/steps.h"]
    headers += [f"run/{stem}.h" for s, stem in _EXECUTORS.items() if s in tables.sizes]
    units = ["tables.c", "entry.c", "files.c", "losses.c", *["convolve.c"] * bool(tables.passes)]
    files = {file: render(f"network/{file}.j2", spec, **values) for file in headers + units}
    for isa in isas:
        units.insert(0, f"steps_{isa.name}.c")
        files[units[0]] = render("network/unit.c.j2", spec, isa=isa, **values)
    header = {f"{spec.name}.h": render("network/public.h.j2", spec, **values)}
    return Sources(
        header | {f"src/network/{file}": text for file, text in files.items()},
        tuple(Unit(f"src/network/{file}") for file in units),
    )


#: The file that a module needs if it has a step with that struct.
_EXECUTORS = {"window": "windows", "noise": "noise", "band": "bands"}
