"""Computing a forward result again in the backward pass, instead of keeping it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from convgen.network.ir.elementwise import OPERATORS
from convgen.network.ir.operations import (
    Contraction,
    MapReduce,
    MatMul,
    Operation,
    Random,
    renamed,
    writers,
)
from convgen.network.ir.tensors import Tensor

#: Products are repeated too, until no more than this share of what an eager framework keeps is
#: kept, or until one repeat of each adds this share to the multiplications.
_MEMORY_SHARE, _WORK_SHARE = 0.42, 0.03

#: Each product that is considered takes a walk through the whole graph.
_MOST_TRIED = 16

Makers = dict[Tensor, Operation]


def rematerialised(forward: Sequence[Operation], backward: Sequence[Operation]) -> list[Operation]:
    """The backward pass, with each repeated operation just before what first reads it."""
    makers = _repeated(forward, backward)
    copies: dict[Tensor, Tensor] = {}
    order = {operation: index for index, operation in enumerate(forward)}
    stored, result = _stored(forward), []
    for operation in backward:
        wanted = [t for t in _missing(operation.reads, makers, copies) if t in makers]
        for maker in sorted({makers[tensor] for tensor in wanted}, key=order.__getitem__):
            copies.update({tensor: tensor.like() for tensor in maker.writes})
            result.append(renamed(maker, copies))
        result.append(renamed(operation, copies))
        # A chain of residual sums repeats several products at once. Their results would crowd the
        # arena until their own turns, so only what a layer reads stays.
        if sum(isinstance(makers[tensor], Contraction) for tensor in wanted) > 1:
            copies = {t: copy for t, copy in copies.items() if t in stored or t not in wanted}
    return result


def _repeated(forward: Sequence[Operation], backward: Sequence[Operation]) -> Makers:
    """What is not kept: whatever is elementwise, and the results of the cheapest products."""
    made = writers(forward)
    read = {tensor for operation in backward for tensor in operation.reads if tensor in made}
    maps = [operation for operation in (*forward, *backward) if isinstance(operation, MapReduce)]
    fixed = {t for step in maps for t, indexing in step.operands.values() if indexing.repeats}
    fixed |= {tensor for tensor in made if tensor.pinned}
    single = {t: found[0] for t, found in made.items() if len(found) == 1 and t not in fixed}
    stored = _stored(forward)

    def settled(products: Container[Operation]) -> tuple[Makers, int]:
        makers = {t: op for t, op in single.items() if _is_cheap(op) or op in products}
        there = read - makers.keys() | fixed
        for tensor in [tensor for tensor in makers if tensor in read]:
            missing = _missing([tensor], makers, there)
            extra = sum(t.size for t in missing if t not in makers and not t.home)
            if extra > tensor.size or (extra == tensor.size and tensor in stored):
                del makers[tensor]
                missing = {tensor}
            there |= missing
        return makers, sum(t.size for t in there if t in made and t not in makers)

    # A framework keeps all that a gradient reads, but a ReLU's result stands in for its operand.
    in_place = {t for step in maps if step.formula == OPERATORS["Relu"] for t in step.reads}
    goal = _MEMORY_SHARE * sum(tensor.size for tensor in read - in_place)
    spare = _WORK_SHARE * sum(
        op.multiplications for op in (*forward, *backward) if isinstance(op, Contraction)
    )
    products = [
        op for op in single.values() if isinstance(op, Contraction) and op.multiplications <= spare
    ]
    chosen: list[Operation] = []
    makers, kept = settled(chosen)
    for product in sorted(products, key=lambda op: op.multiplications / op.writes[0].size)[
        :_MOST_TRIED
    ]:
        if kept > goal and product.multiplications <= spare:
            other, less = settled([*chosen, product])
            if less < kept:
                makers, kept, spare = other, less, spare - product.multiplications
                chosen.append(product)
    return makers


def _stored(forward: Sequence[Operation]) -> set[Tensor]:
    """What has to lie in memory, since something other than a loop reads it."""
    return {t for step in forward if not isinstance(step, MapReduce) for t in step.reads}


def _is_cheap(operation: Operation) -> bool:
    """Whether it is elementwise, or like attention's scores is larger than all that makes it."""
    if isinstance(operation, MatMul) and not operation.arrays["w"].home:
        return operation.writes[0].size > sum(tensor.size for tensor in operation.reads)
    is_store = isinstance(operation, MapReduce) and operation.kind == "store"
    return is_store or isinstance(operation, Random)


def _missing(
    wanted: Iterable[Tensor], makers: Mapping[Tensor, Operation], there: Container[Tensor]
) -> set[Tensor]:
    """`wanted` and what `makers` need for it, short of what is `there`."""
    found, stack = set(), list(wanted)
    while stack:
        tensor = stack.pop()
        if tensor not in found and tensor not in there:
            found.add(tensor)
            stack += makers[tensor].reads if tensor in makers else ()
    return found
