"""Which stretches of a graph's nodes are compiled, and which stay with PyTorch.

Nothing is reordered, so random draws and changes in place keep their turns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from convgen.network.frontends.torch.parts import Part, lowered
from convgen.network.frontends.torch.recording import Call, Slot, slots_in
from convgen.network.ir.builder import Constants
from convgen.torch._backend.tracing import Traced, is_transparent
from convgen.torch._setting import onednn_is_faster

#: With fewer operators and no convolution, a call into C costs more than it saves.
_LEAST_OPERATORS = 4

Group = list[Traced]


@dataclass(frozen=True)
class Partition:
    """The `parts`, each by its last node, and their constants. PyTorch runs what is not plain.

    Those that are `left` could have been compiled.
    """

    parts: dict[Traced, Part]
    constants: Constants
    left: set[Traced]


def partitioned(nodes: Sequence[Traced]) -> Partition:
    """Turn nodes foreign until all the others can be lowered."""
    left: set[Traced] = set()

    def leave(own: Traced, reason: str) -> None:
        own.kind, own.reason = "foreign", reason
        left.add(own)

    for own in nodes:
        if own.kind == "plain" and (reason := next(filter(None, map(_slower, own.calls)), None)):
            leave(own, reason)
    owners = {call: own for own in nodes for call in own.calls}
    while True:
        runs, constants, parts = list(_runs(nodes)), Constants(), {}
        groups = list(_cut_where_exposed(runs, nodes))
        failures: dict[Call, str] = {}
        for group, results in zip(groups, _results(groups, nodes), strict=True):
            calls = [call for own in group for call in own.calls]
            made = lowered(calls, results, {s for own in group for s in own.tracked}, constants)
            if isinstance(made, Part):
                parts[group[-1]] = made
            else:
                failures |= made
        for call, reason in reversed(failures.items()):
            owners[call].kind, owners[call].reason = "foreign", f"{call.name}: {reason}"
        small = [] if failures else [own for run in runs if _is_small(run) for own in run]
        for own in small:
            leave(own, "too few operators in a row to gain from compiling")
        if not failures and not small:
            return Partition(parts, constants, left)


def _slower(call: Call) -> str | None:
    """Why PyTorch runs a dense bfloat16 layer better on this processor, if it does."""
    if call.name not in ("convolution", "mm", "addmm", "bmm", "baddbmm"):
        return None
    weight = call.given.get("weight") or call.operands[-1]
    if weight.dtype != torch.bfloat16 or not weight.is_plain:
        return None
    sides = weight.shape[-2:]
    if call.name == "convolution":
        sides = weight.shape[0] // call.given["groups"], weight.shape[1]
    return onednn_is_faster("bfloat16", min(sides))


def _runs(nodes: Sequence[Traced]) -> Iterator[Group]:
    """The nodes that make calls, between one foreign node and the next. The last is the output."""
    run: Group = []
    for own in nodes:
        if own.kind == "plain" and own.calls:
            run.append(own)
        elif own.kind == "foreign" and run:
            yield run
            run = []


def _is_small(run: Group) -> bool:
    names = [call.name for own in run for call in own.calls if not call.is_view]
    return "convolution" not in names and len(names) < _LEAST_OPERATORS


def _taken_by(own: Traced, results: dict[torch.fx.Node, Traced]) -> list[Slot]:
    return slots_in([results[operand].result for operand in own.node.all_input_nodes])


def _cut_where_exposed(runs: Sequence[Group], nodes: Sequence[Traced]) -> Iterator[Group]:
    """End a part before it uses a tensor whose gradient the user can ask for.

    That is one that the graph returns, or gives to a hook. Its gradient would lack this use.
    """
    by_node = {own.node: own for own in nodes}
    roots: dict[Slot, Slot] = {}
    last_write: dict[Slot, Traced] = {}
    for own in nodes:
        for call in own.calls:
            if call.is_view and call.name != "detach":
                root = roots.get(call.operands[0], call.operands[0])
                roots.update(dict.fromkeys(slots_in(call.results), root))
            elif not call.is_view:
                last_write.update({roots.get(slot, slot): own for slot in slots_in(call.results)})
    opaque = (own for own in nodes if own.kind == "foreign" and not _only_computes(own))
    exposed = {roots.get(slot, slot) for own in opaque for slot in _taken_by(own, by_node)}
    for run in runs:
        group: Group = []
        for own in run:
            used = (roots.get(s, s) for call in own.calls if not call.is_view for s in call.tracked)
            if any(root in exposed and last_write.get(root) in group for root in used):
                yield group
                group = []
            group.append(own)
        yield group


def _only_computes(own: Traced) -> bool:
    is_function = own.name == "autograd_function_apply" or own.name == "tag_activation_checkpoint"
    return is_function or (is_transparent(own.node) and own.result is not None)


def _results(groups: Sequence[Group], nodes: Sequence[Traced]) -> list[list[Slot]]:
    """For each group, the tensors that it makes and that something else takes."""
    by_node = {own.node: own for own in nodes}
    grouped = {own: number for number, group in enumerate(groups) for own in group}
    makers: dict[Slot, int | None] = {}
    results: list[dict[Slot, None]] = [{} for _ in groups]
    for own in nodes:
        number = grouped.get(own)
        taken = [slot for call in own.calls for slot in call.operands]
        for slot in taken if own.kind == "plain" else _taken_by(own, by_node):
            if (maker := makers.get(slot)) not in (None, number):
                results[maker][slot] = None
        for slot in slots_in([own.result, *(call.results for call in own.calls)]):
            makers.setdefault(slot, number)
    return [list(slots) for slots in results]
