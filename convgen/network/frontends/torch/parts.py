"""A stretch of recorded calls as a graph whose arrays all belong to the caller."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import count

from convgen.network.frontends.torch.lowering import Walk
from convgen.network.frontends.torch.operators.arguments import dtype_of
from convgen.network.frontends.torch.recording import Call, Slot
from convgen.network.ir import access, integers
from convgen.network.ir.builder import Builder, Constants, Value, checked_size, traced
from convgen.network.ir.elementwise import x
from convgen.network.ir.folding import folded
from convgen.network.ir.graph import Graph
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.operations import needed
from convgen.network.ir.tensors import Home, Tensor

#: The operands that autograd keeps for the backward pass, of the operators that read most.
_KEPT = {
    **dict.fromkeys(("convolution", "native_batch_norm"), ("input", "weight")),
    **dict.fromkeys(("native_group_norm", "native_layer_norm"), ("input", "weight")),
    **dict.fromkeys(("mm", "bmm"), ("self", "mat2")),
    "addmm": ("mat1", "mat2"),
}

#: A parameter is never copied if it is larger than this.
_SMALL = 4096


@dataclass(frozen=True)
class Part:
    """The graph's arguments are `inputs`, `draws`, `roots`, a seed for each root that has a
    gradient, and a gradient for each of `trained`. Each is dense, in its slot's order if any.

    The `results` are the roots, or else the calls in `views` make them of roots and inputs.

    The rest count in `inputs`. A root's gradient flows to those that it `reaches`. The graph writes
    to the `changed` ones, and the roots depend on those that are `needed`. Between the two passes
    the caller may change any that PyTorch would not have `kept`.
    """

    calls: Sequence[Call]
    graph: Graph
    inputs: Sequence[Slot]
    draws: Sequence[Call]
    roots: Sequence[Slot]
    views: Sequence[Call]
    results: Sequence[Slot]
    trained: Sequence[int]
    reaches: Sequence[frozenset[int]]
    changed: Sequence[int]
    needed: frozenset[int]
    kept: frozenset[int]


def lowered(
    calls: Sequence[Call], results: Sequence[Slot], tracked: Container[Slot], constants: Constants
) -> Part | dict[Call, str]:
    """The part that gives `results`, or else the calls that are in the way, with the reasons.

    The `tracked` results had a gradient in PyTorch.
    """
    return traced(1, constants, lambda builder: _lowered(builder, calls, results, tracked))


def _lowered(
    builder: Builder, calls: Sequence[Call], results: Sequence[Slot], tracked: Container[Slot]
) -> Part | dict[Call, str]:
    inputs, draws = _inputs(calls), [call for call in calls if call.is_draw]
    numbers = {key: number for number, key in enumerate([*inputs, *draws])}
    given: dict[Slot, Value] = {}

    def taken(slot: Slot, number: int) -> Value:
        value = _argument(slot, number)
        is_whole = value.dtype.startswith("int")
        return integers.checked(builder, value, value.dtype) if is_whole else value

    def source(slot: Slot) -> Value:
        given[slot] = taken(slot, numbers.get(slot, 0))  # without a number, after a failure
        return given[slot]

    walk = Walk(builder, calls, source, lambda call, _: taken(call.results[0], numbers[call]))
    chains = [walk.chain(result) for result in results]
    roots = list(dict.fromkeys(chain[-1] for chain in chains if chain[-1] in walk.makers))
    for result, root in ((chain[0], chain[-1]) for chain in chains if chain[-1] in roots):
        if root.order is None:
            walk.failures[walk.makers[root][0]] = "its result is not dense"
        elif result in tracked and not walk.carried(root):
            walk.failures[walk.makers[root][0]] = "its gradient takes a way that was not recorded"
    values = [walk.result(root) for root in roots]
    if walk.failures:
        return walk.failures

    following = count(len(numbers))
    outputs = [_argument(root, next(following)).tensor for root in roots]
    for root, value, output in zip(roots, values, outputs, strict=True):
        builder.copy(value, output, _order(root))  # type: ignore[arg-type]
    read = {tensor for step in needed(builder.operations) for tensor in step.reads}
    # An input's new value may be another's old one, which has to be read before any is written.
    updates = {slot: walk.value(slot) for slot in walk.changed}
    updates = {s: builder.apply(x, x=v) if v.tensor.home else v for s, v in updates.items()}
    compute = builder.cut()
    for slot, value in updates.items():
        builder.copy(
            value, (given.get(slot) or _argument(slot, numbers[slot])).tensor, _order(slot)
        )

    reaches = [frozenset(numbers[slot] for slot in walk.carried(root)) for root in roots]
    trained = sorted(frozenset().union(*reaches))
    seeds = {
        output: _argument(root, next(following)).tensor
        for output, root, reached in zip(outputs, roots, reaches, strict=True)
        if reached
    }
    gradients = {
        given[inputs[index]].tensor: _argument(inputs[index], next(following)).tensor
        for index in trained
    }
    viewing = {walk.makers[view][0] for chain in chains for view in chain[:-1]}
    compute = needed(compute, (value.tensor for value in updates.values()))
    graph = Graph((), compute, builder.cut(), seeds, gradients)
    return Part(
        calls,
        graph if trained else folded(graph),
        inputs,
        draws,
        roots,
        [call for call in calls if call in viewing],
        results,
        trained,
        reaches,
        [numbers[slot] for slot in walk.changed],
        frozenset(numbers[slot] for slot, value in given.items() if value.tensor in read),
        frozenset(numbers[slot] for slot in _kept(calls, walk, inputs)),
    )


def _inputs(calls: Sequence[Call]) -> list[Slot]:
    """The operands that none of the calls made."""
    seen: dict[Slot, bool] = {}
    for call in calls:
        for slot in call.operands:
            seen.setdefault(slot, True)
        for result in call.results:
            if isinstance(result, Slot):
                seen.setdefault(result, False)
    return [slot for slot, is_input in seen.items() if is_input]


def _kept(calls: Sequence[Call], walk: Walk, inputs: Sequence[Slot]) -> list[Slot]:
    operands = (
        call.given[name] for call in calls if call.tracked for name in _KEPT.get(call.name, ())
    )
    roots = {walk.chain(slot)[-1] for slot in operands if slot}
    return [s for s in inputs if s in roots or (s.is_parameter and s.size > _SMALL)]


def _order(slot: Slot) -> Sequence[int]:
    return range(len(slot.shape)) if slot.order is None else slot.order


def _argument(slot: Slot, number: int) -> Value:
    if not slot.is_plain:
        raise Unsupported("it has a tensor that is not an ordinary one on the CPU")
    tensor = Tensor(checked_size(slot.shape), home=Home("arguments", number), dtype=dtype_of(slot))
    return Value(tensor, access.laid_out(slot.shape, _order(slot)))
