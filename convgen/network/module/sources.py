"""A module's C: the network's steps, and round them its public functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.network import stages
from convgen.network.emit import spelling
from convgen.network.emit.library import Library, Timeline, library
from convgen.network.ir.limits import MAX_RANK
from convgen.network.ir.network import Network
from convgen.network.ir.tensors import ITEM_BYTES
from convgen.network.module import optimisers
from convgen.network.module.runtime import INITIAL
from convgen.network.module.state import FILE_FORMAT, MAGIC
from convgen.network.passes.memory import LINE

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
    "OUT_OF_RANGE": "an index, a label or a whole number is out of its range",
}


@dataclass(frozen=True)
class Compiled:
    """A network's schedules by mode, its C, and the two blocks of memory that a caller provides."""

    network: Network
    schedules: Mapping[str, stages.Schedule]
    library: Library
    sources: Sources
    arena_bytes: int
    state_bytes: int


def compiled(
    network: Network, spec: Spec, threads: int, observe: stages.Observer | None = None
) -> Compiled:
    """Everything under `src/`, and the header. `observe` is shown the first mode's stages."""
    is_fixed, state = network.least_batch == network.batch, network.state
    schedules = {
        mode: stages.scheduled(replace(graph, is_fixed=is_fixed), None if index else observe)
        for index, (mode, graph) in enumerate(network.graphs.items())
    }
    timelines: dict[str, Timeline] = {**schedules, "step": optimisers.updates(state.trained_size)}
    steps = library(timelines, network.constants, spec, threads)
    arena_bytes = steps.arena_bytes + LINE
    state_bytes = (state.size + 3 * state.trained_size) * ITEM_BYTES["float32"] + LINE
    values = {
        "program": network,
        "arena_bytes": arena_bytes,
        "state_bytes": state_bytes,
        "threads": threads,
        "string": spelling.string,
        "statuses": _STATUSES,
        "initial": INITIAL,
        "max_rank": MAX_RANK,
        "magic": MAGIC,
        "file_format": FILE_FORMAT,
    }
    units = ["entry.c", "files.c", "losses.c"]
    files = {
        f"src/network/{file}": render(f"network/module/{file}.j2", spec, **values)
        for file in ("module.h", *units)
    }
    files[f"{spec.name}.h"] = render("network/module/public.h.j2", spec, **values)
    own = Sources(files, tuple(Unit(f"src/network/{file}") for file in units))
    return Compiled(network, schedules, steps, steps.sources + own, arena_bytes, state_bytes)
