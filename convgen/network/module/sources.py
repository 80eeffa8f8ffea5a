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
from convgen.network.ir.network import Network, State
from convgen.network.ir.operations import Random
from convgen.network.ir.tensors import ITEM_BYTES, MAX_WHOLE
from convgen.network.module import optimisers
from convgen.network.module.inference import forward_only
from convgen.network.module.python.network import INITIAL
from convgen.network.module.state import FILE_FORMAT, MAGIC
from convgen.network.module.statuses import STATUSES
from convgen.network.passes.memory import LINE, lined

#: The types that an input may have.
C_TYPES = {"float32": "float", "int64": "int64_t", "int32": "int32_t", "bool": "uint8_t"}

#: The losses that compare two arrays element by element, each with its term in `losses.c`.
ELEMENTWISE_LOSSES = {
    "mean_squared_error": "squared_error",
    "mean_absolute_error": "absolute_error",
    "binary_cross_entropy": "binary_surprise",
    "binary_cross_entropy_with_logits": "logit_surprise",
}

_FLOAT = ITEM_BYTES["float32"]
_BYTES_A_LINE = 28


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
    network: Network,
    spec: Spec,
    threads: int,
    observe: stages.Observer | None = None,
    *,
    has_files: bool = True,
) -> Compiled:
    """Everything under `src/`, and the header. `observe` is shown the first mode's stages."""
    network = network if network.trains else forward_only(network)
    is_fixed, state = network.least_batch == network.batch, network.state
    schedules = {
        mode: stages.scheduled(replace(graph, is_fixed=is_fixed), None if index else observe)
        for index, (mode, graph) in enumerate(network.graphs.items())
    }
    timelines: dict[str, Timeline] = dict(schedules)
    if network.trains:
        timelines["step"] = optimisers.updates(state.trained_size)
    steps = library(timelines, network.constants, spec, threads)

    # After the steps' part of the arena lie, by turns, the old running statistics during a forward
    # pass, and the zeros that stand for an output without a gradient during a backward pass.
    statistics = _statistics(state) * network.trains
    zeros = [port.tensor.size for port in network.outputs if len(network.outputs) > 1]
    spare = max([statistics, *zeros]) * network.trains
    arena_bytes = lined(steps.arena_bytes) + spare * _FLOAT + LINE
    state_bytes = (state.size + 3 * state.trained_size) * _FLOAT + LINE
    has_integers = any(port.tensor.dtype != "float32" for port in network.inputs)
    values = {
        "program": network,
        "arena_bytes": arena_bytes,
        "state_bytes": state_bytes,
        "spare_at": lined(steps.arena_bytes) // _FLOAT,
        "statistics": statistics,
        "threads": threads,
        "modes": _modes(network),
        "loss_output": loss_output(network),
        "unsaved": _unsaved(state),
        "has_files": has_files,
        "has_integers": has_integers,
        "input_type": "void" if has_integers else "float",
        "c_types": C_TYPES,
        "elementwise_losses": ELEMENTWISE_LOSSES,
        "string": spelling.string,
        "statuses": STATUSES,
        "initial": INITIAL,
        "max_integer": MAX_WHOLE,
        "max_rank": MAX_RANK,
        "magic": MAGIC.rstrip(b"\0").decode(),
        "file_format": FILE_FORMAT,
    }
    units = ["entry.c", "network.c", "state.c", "losses.c", *["files.c"] * has_files]
    files = {
        f"src/network/{file}": render(f"network/module/{file}.j2", spec, **values)
        for file in ("module.h", *units)
    }
    files[f"{spec.name}.h"] = render("network/module/public.h.j2", spec, **values)
    own = Sources(files, tuple(Unit(f"src/network/{file}") for file in units))
    return Compiled(network, schedules, steps, steps.sources + own, arena_bytes, state_bytes)


def loss_output(network: Network) -> int:
    """Which output `backward()` takes for the loss: the only single number, or else -1."""
    found = [index for index, port in enumerate(network.outputs) if port.tensor.size == 1]
    # At a batch of 1 a prediction may be a single number too, but it has axes.
    found = [index for index in found if not network.outputs[index].shape] or found
    return found[0] if len(found) == 1 else -1


def _modes(network: Network) -> list[tuple[str, bool]]:
    """The graph for evaluation and perhaps that for training, and whether a pass is a new draw."""
    evaluation = "inference" if "inference" in network.graphs else "training"
    is_random = any(isinstance(it, Random) for it in network.graphs[evaluation].operations)
    return [(evaluation, is_random), *[("training", True)] * network.trains]


def _statistics(state: State) -> int:
    """How many of the last values belong to running statistics."""
    homes = (weight.tensor.home for weight in state.weights if weight.role == "statistic")
    return state.size - min((home.at for home in homes if home), default=state.size)


def _unsaved(state: State) -> dict[int, list[str]]:
    """The model's values of the weights that a released file lacks, as lines of a C string."""
    found = {}
    for index, weight in enumerate(state.weights):
        if state.released and weight.name not in state.released.names:
            data = state.initial[weight.name].astype("<f4").tobytes()
            pieces = (data[at : at + _BYTES_A_LINE] for at in range(0, len(data), _BYTES_A_LINE))
            found[index] = ['"\\x' + piece.hex(" ").replace(" ", "\\x") + '"' for piece in pieces]
    return found
