"""A network that never has a backward pass: nothing trains, and nothing is copied to be kept."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from convgen.network.ir.graph import Graph
from convgen.network.ir.network import Network, digest, is_copy
from convgen.network.ir.operations import Convolution, MapReduce, renamed
from convgen.network.ir.tensors import Tensor


def forward_only(network: Network) -> Network:
    """The network with its `"inference"` graph as one part, which the passes fuse as a whole."""
    weights = tuple(
        replace(weight, role="frozen") if weight.role == "trained" else weight
        for weight in network.state.weights
    )
    state = replace(network.state, weights=weights, trained_size=0, trained_hash=digest([]))
    graph = network.graphs["inference"]
    names = _in_callers_arrays(graph)
    operations = [renamed(operation, names) for operation in graph.operations]
    operations = [it for it in operations if not (is_copy(it) and it.reads == it.writes)]
    graph = replace(graph, take=[], compute=operations, give=[], seeds={}, gradients={})
    return replace(network, graphs={"inference": graph}, state=state, input_grad=False)


def _in_callers_arrays(graph: Graph) -> dict[Tensor, Tensor]:
    """The tensors that are mere copies of an input or an output, each with that."""
    writes = Counter(tensor for operation in graph.operations for tensor in operation.writes)
    # A convolution may touch the samples that a smaller batch lacks, so it needs room of its own.
    layers = (it for it in graph.operations if isinstance(it, Convolution) and not graph.is_fixed)
    padded = {tensor for layer in layers for tensor in layer.arrays.values() if tensor.batched}
    names: dict[Tensor, Tensor] = {}
    for operation in graph.operations:
        if not isinstance(operation, MapReduce) or not is_copy(operation):
            continue
        source, target = uses = (*operation.operands.values(), *operation.results)
        if all(use.is_whole for use in uses) and source.tensor.dtype == target.tensor.dtype:
            for own, given in ((target.tensor, source.tensor), (source.tensor, target.tensor)):
                is_callers = given.home and given.home.space == "arguments"
                if is_callers and not own.home and writes[own] == 1 and own not in padded:
                    names.setdefault(own, given)
    return names
