"""Computing a forward result again in the backward pass, instead of keeping it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from convgen.network.program import Noise, Operation, Sweep, Tensor, renamed, writers


def recomputed(forward: Sequence[Operation], backward: Sequence[Operation]) -> list[Operation]:
    """The backward pass, with each repeated operation just before what first reads it."""
    makers = {
        tensor: found[0]
        for tensor, found in writers(forward).items()
        if len(found) == 1 and _is_elementwise(found[0])
    }
    read = dict.fromkeys(tensor for operation in backward for tensor in operation.reads)
    broadcast = {
        use.tensor
        for operation in (*forward, *backward)
        if isinstance(operation, Sweep)
        for use in operation.operands.values()
        if use.access.repeats
    }
    makers = {tensor: maker for tensor, maker in makers.items() if tensor not in broadcast}
    stored = {t for step in forward if not isinstance(step, Sweep) for t in step.reads}
    there = {tensor for tensor in read if tensor not in makers} | broadcast
    for tensor in [tensor for tensor in makers if tensor in read]:
        missing = _missing([tensor], makers, there)
        extra = sum(t.size for t in missing if t not in makers and not t.home)
        if extra > tensor.size or (extra == tensor.size and tensor in stored):
            del makers[tensor]
            there.add(tensor)
        else:
            there.update(missing)

    copies: dict[Tensor, Tensor] = {}
    order = {operation: index for index, operation in enumerate(forward)}
    result = []
    for operation in backward:
        wanted = [t for t in _missing(operation.reads, makers, copies) if t in makers]
        for maker in sorted({makers[tensor] for tensor in wanted}, key=order.__getitem__):
            copies.update({tensor: tensor.like() for tensor in maker.writes})
            result.append(renamed(maker, copies))
        result.append(renamed(operation, copies))
    return result


def _is_elementwise(operation: Operation) -> bool:
    is_store = isinstance(operation, Sweep) and operation.kind == "store"
    return is_store or isinstance(operation, Noise)


def _missing(
    wanted: Iterable[Tensor], makers: dict[Tensor, Operation], there: Iterable[Tensor]
) -> set[Tensor]:
    """`wanted` and what `makers` need for it, short of what is `there`."""
    found, stack = set(), list(wanted)
    while stack:
        tensor = stack.pop()
        if tensor not in found and tensor not in there:
            found.add(tensor)
            stack += makers[tensor].reads if tensor in makers else ()
    return found
