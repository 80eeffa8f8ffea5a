"""Steps as a C library: planning their convolutions and their memory, and writing it all.

The library defines `NAME_run(call, list)`, which `templates/network/steps.h.j2` declares. Whoever
wraps it adds the functions that a user calls.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convgen.compiler import stages
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.isa import ISAS
from convgen.compiler.plan.passes import Frozen, Pass
from convgen.compiler.plan.spec import Spec
from convgen.network.emit import convolutions, matrices, spelling, vectors
from convgen.network.emit.scratch import Scratch
from convgen.network.emit.series import series
from convgen.network.emit.tables import Place, Tables
from convgen.network.ir.builder import Constants
from convgen.network.ir.groups import FusionGroup, flattened
from convgen.network.ir.limits import MAX_ARENA_BYTES
from convgen.network.ir.loops import Fused
from convgen.network.ir.operations import MatMul, Step
from convgen.network.ir.tensors import SETTINGS, Tensor
from convgen.network.passes import blocks, memory

#: Named lists of steps that run one after another, and so may hand tensors on.
Timeline = Mapping[str, Sequence[Fused | FusionGroup]]

#: The executors that every library has, and those that it needs if a step has their struct.
_HEADERS = ("storage", "functions", "strips", "kernels", "tasks", "joins", "loops", "steps")
_EXECUTORS = {
    "window": "windows",
    "draw": "draws",
    "group": "groups",
    "lookup": "lookups",
    "matmul": "matmul",
}


@dataclass(frozen=True)
class Library:
    """The sources under `src/`, and the memory that a call needs at multiples of 64 bytes."""

    sources: Sources
    passes: Mapping[convolutions.Key, Pass]
    frozen: Frozen
    arena_bytes: int
    saved_bytes: Mapping[str, int]  # for each timeline
    threads: int


def library(
    timelines: Mapping[str, Timeline],
    constants: Constants,
    spec: Spec,
    threads: int,
    *,
    saves: bool = False,
) -> Library:
    """The list `part` of the timeline `name` becomes `LIST_NAME_PART` in C.

    The arena has room for `threads` threads. What `"take"` writes stays there to the end.

    With `saves`, all that `"backward"` reads of the forward pass lies in a block of its own, which
    it leaves unchanged. Then the arena holds nothing between calls, and a caller with several such
    blocks may have several forward passes outstanding.
    """
    steps = [step for timeline in timelines.values() for step in _in_turn(timeline)]
    passes = convolutions.passes(steps, spec, threads)
    frozen = stages.freeze(spec, list(passes.values())) if passes else Frozen(Sources({}), {}, {})
    scratch = Scratch(lambda key: frozen.workspaces[passes[key].symbol])
    scratch.reserve(steps, threads)

    tables = Tables({key: number for number, key in enumerate(passes)}, scratch)
    arena_bytes, saved_bytes = 0, {}
    for name, timeline in timelines.items():
        saved = memory.side_by_side(_saved(timeline) if saves else ())
        taken = {tensor for step in timeline.get("take", ()) for tensor in step.writes}
        arena = memory.plan(_in_turn(timeline), scratch.tensors, taken, saved.offsets)
        arena_bytes, saved_bytes[name] = max(arena_bytes, arena.size), saved.size
        places = {tensor: Place("arena", at) for tensor, at in arena.offsets.items()}
        places |= {tensor: Place("saved", at) for tensor, at in saved.offsets.items()}
        for part, own in timeline.items():
            tables.lists[f"{name}_{part}"] = tables.span(own, places)
    if (total := arena_bytes + sum(saved_bytes.values())) > MAX_ARENA_BYTES:
        raise ValueError(
            f"the arena would take {total / 2**30:.0f} GiB, and the limit is "
            f"{MAX_ARENA_BYTES // 2**30}; give a smaller --input-shape"
        )
    products = [step for step in flattened(steps) if isinstance(step, MatMul)]
    own_sources = _written(
        spec, tables, constants, matrices.units(products, spec), passes=passes, threads=threads
    )
    return Library(frozen.sources + own_sources, passes, frozen, arena_bytes, saved_bytes, threads)


def _in_turn(timeline: Timeline) -> list[Fused | FusionGroup]:
    return [step for part in timeline.values() for step in part]


def _saved(timeline: Timeline) -> list[Tensor]:
    backward: Sequence[Step] = timeline.get("backward", ())
    read = {tensor for step in backward for tensor in step.reads if not tensor.home}
    forward = (step for name, part in timeline.items() if name != "backward" for step in part)
    return list(dict.fromkeys(t for step in forward for t in step.writes if t in read))


def _written(
    spec: Spec, tables: Tables, constants: Constants, kernels: Mapping[str, str], **values: object
) -> Sources:
    isas = [isa for isa in ISAS.values() if isa.name in spec.isas]
    values |= {
        "tables": tables,
        "isas": isas,
        "constants": [spelling.literal(n) for array in constants.data for n in array.tolist()],
        "literal": spelling.literal,
        "series": series(),
        "short_steps": blocks.SHORT_STEPS,
        "max_together": blocks.MAX_TOGETHER,
        "max_height": blocks.MAX_HEIGHT,
        "settings": SETTINGS,
    }
    stems = [*_HEADERS, *(stem for struct, stem in _EXECUTORS.items() if struct in tables.sizes)]
    headers = ["matmul.h", "steps.h", *(f"run/{stem}.h" for stem in stems)]
    units = ["tables.c", *["convolve.c"] * bool(tables.passes)]
    files = {file: render(f"network/{file}.j2", spec, **values) for file in headers + units}
    files |= kernels
    units[:0] = kernels
    for isa in isas:
        units.insert(0, f"steps_{isa.name}.c")
        files[units[0]] = render(
            "network/unit.c.j2", spec, isa=isa, machine=vectors.machine(spec, isa), **values
        )
        files |= vectors.headers(spec, isa)
    return Sources(
        {f"src/network/{file}": text for file, text in files.items()},
        tuple(Unit(f"src/network/{file}") for file in units),
    )
