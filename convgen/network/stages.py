"""The stages that take a network to C, in order.

    lower          frontends/            a model            -> a graph of the IR
    autodiff       passes/autodiff       the forward pass   -> its backward pass
    rematerialise  passes/rematerialise  what that reads    -> what is saved, and what is recomputed
    pack           passes/packing        weights            -> panels, made once a pass
    fuse           passes/fuse           formulas and sums  -> loops
    tile           passes/tiling         loops and layers   -> groups that run a tile at a time
    plan memory    passes/memory         lifetimes          -> offsets
    emit           emit/                 steps              -> C

Memory is planned as part of emission, which knows how much workspace each kernel needs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import sympy

from convgen.network.ir.graph import Graph
from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Fused
from convgen.network.ir.operations import MapReduce, Operation, Step, needed
from convgen.network.ir.tensors import Tensor
from convgen.network.ir.verifier import verify
from convgen.network.passes import algebra, autodiff, fuse, packing, rematerialise, tiling

#: The steps of `"take"`, `"compute"`, `"give"` and `"backward"`, in that order.
Schedule = Mapping[str, Sequence[Fused | FusionGroup]]

#: Is shown each stage's name and what it made.
Observer = Callable[[str, Mapping[str, Sequence[Step]]], None]


def reached(graph: Graph) -> set[Tensor]:
    """Those of the graph's `gradients` that a seed reaches, by their source. The rest are zero."""
    written = {tensor for operation in autodiff.derive(graph) for tensor in operation.writes}
    return {source for source, target in graph.gradients.items() if target in written}


def scheduled(graph: Graph, observe: Observer | None = None) -> Schedule:
    """Run the passes, and verify what each makes."""

    def done(stage: str, parts: Mapping[str, Sequence[Step]]) -> None:
        verify(stage, [step for part in parts.values() for step in part])
        if observe:
            observe(stage, parts)

    parts = {"take": graph.take, "compute": graph.compute, "give": graph.give}
    done("lower", parts)
    parts["backward"] = _with_zeros(graph, algebra.simplified(needed(autodiff.derive(graph))))
    done("autodiff", parts)
    parts["backward"] = rematerialise.rematerialised(graph.compute, parts["backward"])
    done("rematerialise", parts)
    parts = {name: list(packing.packed(part)) for name, part in parts.items()}
    done("pack", parts)

    batch = 1 if graph.is_fixed else graph.batch
    loops: dict[str, list[Fused]] = {name: [] for name in parts}
    groups: dict[str, list[Fused | FusionGroup]] = {name: [] for name in parts}
    later: set[Tensor] = set()
    for name in reversed(parts):
        loops[name] = fuse.fused(parts[name], later, batch)
        groups[name] = tiling.tiled(loops[name], later, batch)
        later.update(tensor for step in loops[name] for tensor in step.reads)
    done("fuse", loops)
    done("tile", groups)
    return groups


def _with_zeros(graph: Graph, backward: list[Operation]) -> list[Operation]:
    """A caller's array for a gradient that nothing reaches is cleared. A module's stays zero."""
    written = {tensor for operation in backward for tensor in operation.writes}
    blank = (t for t in graph.gradients.values() if t not in written and not t.accumulates)
    return backward + [MapReduce("store", sympy.Integer(0), {}, (t.whole,)) for t in blank]
