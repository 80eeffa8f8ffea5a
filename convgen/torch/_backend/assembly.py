"""Dynamo's graph again, with one call in place of each compiled part."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, fx
from torch.utils._pytree import MappingKey, SequenceKey, tree_flatten_with_path, tree_map_only

from convgen.network.frontends.torch.parts import Part
from convgen.network.frontends.torch.recording import Slot, slots_in
from convgen.torch._backend import libraries, replay
from convgen.torch._backend.convolutions import EVERY_LAYER
from convgen.torch._backend.eager import Rewriter
from convgen.torch._backend.libraries import Entry
from convgen.torch._backend.partition import partitioned
from convgen.torch._backend.running import Runner
from convgen.torch._backend.tracing import Traced
from convgen.torch._report import Tally, tally


def assembled(
    nodes: Sequence[Traced],
    rewrite: Rewriter,
    title: str,
    shape: tuple[int, ...],
    note_backward: Callable[[], None],
) -> Callable[..., Any]:
    """A function that takes the graph's arguments. `title` and `shape` are for the report."""
    partition = partitioned(nodes)
    working = [part for part in partition.parts.values() if part.graph.operations]
    entries = iter(libraries.loaded(working, partition.constants))
    graph, by_node = fx.Graph(), {own.node: own for own in nodes}
    copies: dict[fx.Node, fx.Node] = {}
    tensors: dict[Slot, fx.Node] = {}
    tallies: dict[int, Tally] = {}

    def operand(node: fx.Node) -> Any:
        if node in copies:
            return copies[node]
        return tree_map_only(Slot, tensors.__getitem__, by_node[node].result)

    def note(operation: str, **outcome: str | None) -> None:
        count = tally(title, operation, shape, **outcome)
        tallies[id(count)] = count

    for own in nodes:
        if own.kind != "plain":
            copies[own.node] = copy = graph.node_copy(own.node, operand)
            copy.target = rewrite.target(own.node, EVERY_LAYER)
            tensors |= {s: n for s, n in _picked(graph, copy, own.result) if s not in tensors}
            if own.kind == "foreign" and own.node.op != "output" and own.name != "getitem":
                note(own.name, **{"left" if own in partition.left else "fallback": own.reason})
        elif part := partition.parts.get(own):
            given = tuple(tensors[slot] for slot in part.inputs)
            made = graph.call_function(_function(part, entries, note_backward), given)
            tensors |= dict(_picked(graph, made, list(part.results)))
            number = list(partition.parts).index(own) + 1
            note(f"part {number}", kernel=f"compiled, {len(part.calls)} operators")
            for draw in part.draws:
                note(draw.name, left="random numbers come from PyTorch's generator")
    function = fx.GraphModule(nodes[0].node.graph.owning_module, graph).forward  # type: ignore[arg-type]

    def run(*arguments: Any) -> Any:
        for count in tallies.values():
            count.calls += 1
        return function(*arguments)

    return run


def _function(part: Part, entries: Iterator[Entry], note: Callable[[], None]) -> Callable[..., Any]:
    def only_views(*inputs: Tensor) -> Any:
        return replay.results(part, inputs, [replay.drawn(call) for call in part.draws])

    return Runner(part, next(entries), note).run if part.graph.operations else only_views


def _picked(graph: fx.Graph, whole: fx.Node, result: Any) -> list[tuple[Slot, fx.Node]]:
    """A node for each tensor in the result of another."""
    found = []
    is_nest = whole.op != "output" and slots_in(result)
    for path, leaf in tree_flatten_with_path(result)[0] if is_nest else ():
        if isinstance(leaf, Slot):
            node = whole
            for step in path:
                if isinstance(step, SequenceKey | MappingKey):
                    key = step.idx if isinstance(step, SequenceKey) else step.key
                    node = graph.call_function(operator.getitem, (node, key))
                else:
                    node = graph.call_function(getattr, (node, step.name))  # type: ignore[attr-defined]
            found.append((leaf, node))
    return found
