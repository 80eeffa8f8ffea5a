"""A live model as a network that trains by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from convgen.network.frontends.torch.lowering import Content, Walk
from convgen.network.frontends.torch.operators.arguments import dtype_of
from convgen.network.frontends.torch.recording import Call, Slot, spelled
from convgen.network.frontends.torch.runs import Example, Run, recorded, weights_of
from convgen.network.ir import composites
from convgen.network.ir.builder import Builder, Constants, Value, checked_size, traced
from convgen.network.ir.elementwise import alpha, beta, x
from convgen.network.ir.folding import folded
from convgen.network.ir.functions import Floor
from convgen.network.ir.graph import Graph
from convgen.network.ir.limits import Unsupported, shown
from convgen.network.ir.network import Network, Ports, State, digest
from convgen.network.ir.tensors import FLOATS, Tensor

_INPUT_TYPES = ("torch.float32", "torch.int64", "torch.int32", "torch.bool")


@dataclass(frozen=True)
class Lowered:
    """One run. Gradients reach the weights in `reached`."""

    graph: Graph
    ports: Ports
    reached: set[str]


def lower(example: Example, *, inference: bool = False) -> tuple[Network, Network]:
    """The network, and its first mode alone with each random draw as a further output."""
    modes = {"training": False, "inference": True}
    runs = {m: recorded(example, evaluates=it) for m, it in modes.items() if it or not inference}
    first = next(iter(runs.values()))
    if not first.inputs or not first.outputs:
        raise ValueError("the model must take at least one tensor, and return at least one")
    if len({ascii([(n, s.shape) for n, s in run.outputs.items()]) for run in runs.values()}) > 1:
        raise ValueError(
            "the model returns other outputs after eval(), and a module has the same in both "
            "modes; wrap it in a model that returns what both have"
        )
    if len(runs) > 1 and len({ascii(list(spelled(run.calls))) for run in runs.values()}) == 1:
        del runs["inference"]
    inputs, constants = example.inputs.values(), Constants()
    input_grad = not inference and any(tensor.requires_grad for tensor in inputs)
    trial = _lowered(first, _state(example, set()), Constants(), input_grad)
    if not (inference or trial.reached or input_grad):
        raise ValueError(
            "no gradient reaches a parameter that has requires_grad; set it on what should train, "
            "or give input_grad=True or inference=True"
        )
    state = _state(example, trial.reached)
    made = {mode: _lowered(run, state, constants, input_grad) for mode, run in runs.items()}
    graphs = {mode: it.graph for mode, it in made.items()}
    batch, cause = trial.graph.batch, ""
    if batch > 1 and not _suits_any_batch(example, runs, state, graphs):
        graphs = {mode: replace(graph, is_fixed=True) for mode, graph in graphs.items()}
        cause = "the model counts or mixes the samples"
    if inference:
        graphs["inference"] = folded(graphs["inference"])
    warnings = (f"The batch must be {batch}, since {cause}.",) if cause else ()
    ports = next(iter(made.values())).ports
    operators = Counter(call.name for call in first.calls if not call.is_view)
    sides = tuple(ports.inputs), tuple(ports.outputs)
    network = Network(graphs, *sides, state, constants, input_grad, operators, warnings, cause)
    own = _lowered(first, state, pool := Constants(), input_grad, shows_draws=True)
    only = {next(iter(runs)): replace(own.graph, is_fixed=True)}
    return network, replace(network, graphs=only, outputs=tuple(own.ports.outputs), constants=pool)


def _state(example: Example, trained: set[str]) -> State:
    weights = weights_of(example.model)
    for name, tensor in weights.items():
        if tensor.dtype != torch.float32 or not tensor.is_cpu:
            raise ValueError(
                f"{shown(name)} is {tensor.dtype} on {tensor.device}, but a module's weights are "
                "float32; call model.float().cpu() first"
            )
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in weights.items()}
    roles = {
        name: "trained" if name in trained else "frozen" if is_parameter else "statistic"
        for name, tensor in weights.items()
        for is_parameter in [isinstance(tensor, torch.nn.Parameter)]
    }
    layers = [(name, type(layer).__name__) for name, layer in example.model.named_modules()]
    return State.of(arrays, roles, digest((layers, [(n, a.shape) for n, a in arrays.items()])))


def _suits_any_batch(
    example: Example, runs: Mapping[str, Run], state: State, graphs: Mapping[str, Graph]
) -> bool:
    """A recording has the batch baked into its numbers, unless another batch gives the same."""
    if any(graph.is_fixed for graph in graphs.values()):
        return False
    batch, inputs = next(iter(graphs.values())).batch, example.inputs.values()
    larger = [torch.cat([it, it[:1]]) if it.shape[:1] == (batch,) else it for it in inputs]

    def summary(run: Run) -> object:
        graph = _lowered(run, state, constants := Constants(), False).graph
        numbers = [array.tobytes() for array in constants.data]
        return graph.is_fixed, [call.name for call in run.calls], numbers

    other = example.with_inputs(larger)
    try:
        others = [summary(recorded(other, evaluates=mode == "inference")) for mode in runs]
    except Exception:  # The model may refuse another batch in any way that it likes.
        return False
    return others == [summary(run) for run in runs.values()]


def _lowered(
    run: Run, state: State, constants: Constants, input_grad: bool, *, shows_draws: bool = False
) -> Lowered:
    batch = (next(iter(run.inputs.values())).shape or (1,))[0]
    weights = {run.weights[weight.name]: weight for weight in state.weights}
    convolved = {call.operands[0] for call in run.calls if call.name == "convolution"}

    def trace(builder: Builder) -> Lowered:
        ports, draws = Ports(builder), list[Value]()
        given: dict[Slot, Content] = {s: tensor.clone() for s, tensor in run.constants.items()}
        for name, slot in run.inputs.items():
            if (dtype := str(slot.dtype)) not in _INPUT_TYPES or not slot.is_plain:
                raise ValueError(
                    f"the input {shown(name)} is {dtype}, or is not dense on the CPU; a module "
                    f"takes {', '.join(_INPUT_TYPES)}"
                )
            given[slot] = ports.take(name, slot.shape, dtype_of(slot), is_image=slot in convolved)
        given |= {slot: Value.dense(it.tensor, it.shape) for slot, it in weights.items()}

        def draw(call: Call, like: Value | None) -> Value:
            draws.append(_drawn(builder, call, like))
            return draws[-1]

        def source(slot: Slot) -> Content:
            """What a call that failed has made is missing, and any value will do for it."""
            if slot in given:
                return given[slot]
            return Value.dense(Tensor(checked_size(slot.shape), dtype=dtype_of(slot)), slot.shape)

        walk = Walk(builder, run.calls, source, draw)
        _refuse(walk.failures)
        outputs = [(n, walk.value(s, tracked=s in run.tracked)) for n, s in run.outputs.items()]
        changed = {slot: slot for slot in walk.changed if slot in weights}
        changed |= {run.weights[name]: slot for name, slot in run.rebound.items()}
        for old, new in changed.items():
            value = builder.apply(x, x=walk.value(new), derivable=False, dtype="float32")
            builder.updates[weights[old].tensor] = builder.reshape(value, old.shape)
        _refuse(walk.failures | _counters(run, walk))
        outputs += [(f"draw {number}", it) for number, it in enumerate(draws) if shows_draws]
        carried = {slot for output in run.tracked for slot in walk.carried(output)}
        reached = {weights[slot].name for slot in carried & weights.keys()}
        return Lowered(ports.graph(outputs, state, input_grad), ports, reached)

    return traced(batch, constants, trace)


def _counters(run: Run, walk: Walk) -> dict[Call, str]:
    """The calls that read a tensor which changes from step to step, and is no weight."""
    counters = run.constants.keys() & walk.changed
    return {
        call: "it reads a tensor that the model changes, and that is no float buffer"
        for call in run.calls
        if counters.intersection(call.operands) - set(call.written)
    }


def _refuse(failures: Mapping[Call, str]) -> None:
    if failures:
        counts = Counter(f"{call.name}: {reason}" for call, reason in failures.items())
        lines = [f"{line} ({count} calls)" if count > 1 else line for line, count in counts.items()]
        raise ValueError("\n  ".join(["the model has operators that cannot be compiled:", *lines]))


def _drawn(builder: Builder, call: Call, like: Value | None) -> Value:
    """The module's own random numbers. They lie as the tensor that they are `like` does."""
    given, slot = call.given, call.results[0]
    is_batched = builder.batch > 1 and slot.shape[:1] == (builder.batch,)
    like = like or Value.dense(Tensor(checked_size(slot.shape), is_batched), slot.shape)
    if call.name == "bernoulli":
        drawn = composites.bernoulli(builder, like, given.get("p", 0.5))
    elif call.name.startswith(("normal", "randn")):
        spread, centre = given.get("std", 1.0), given.get("mean", 0.0)
        drawn = composites.normal(builder, like)
        drawn = builder.apply(alpha * x + beta, x=drawn, alpha=spread, beta=centre)
    elif call.name.startswith(("uniform", "rand")) and call.name != "random":
        low, high = given.get("from", given.get("low", 0)), given.get("to", given.get("high", 1))
        formula = Floor(alpha * x) + beta if "int" in call.name else alpha * x + beta
        drawn = builder.apply(formula, x=builder.uniform(like), alpha=high - low, beta=low)
    else:
        raise Unsupported("a module draws only uniform, normal and Bernoulli numbers")
    return drawn if dtype_of(slot) in FLOATS else builder.cast(drawn, dtype_of(slot))
