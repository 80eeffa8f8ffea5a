"""Loop fusion: first each formula into those that read it, then statements into shared loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from convgen.network.ir import access, loops
from convgen.network.ir.loops import Fused, Loop, Statement, Term
from convgen.network.ir.operations import MapReduce, Operation, Routine, needed
from convgen.network.ir.tensors import Tensor, Use

#: A loop's operands and results. Far more would not stay in registers.
MAX_USES = 24
_MAX_TERM_USES = 16
_MAX_TERM_LENGTH = 64

#: A formula that several loops read is stored if it streams through more tensors than this.
_MAX_REPEATED_STREAMS = 2

#: Shorter loops cost little but their call, so they merge even if they share nothing.
_SHORT = 4096

#: How many steps back a statement looks for a loop. Its results live that much longer.
_REACH = 8

_Item = Statement | Routine


def fused(operations: Sequence[Operation], kept: Collection[Tensor], batch: int) -> list[Fused]:
    """The same results in fewer passes over memory. `kept` is read afterwards.

    `batch` is 1 unless the loops have to serve a smaller batch too.
    """
    items = needed(_inlined(needed(operations, kept), kept, batch), kept)
    return _without_dead_stores(_grouped(items, batch), kept)


def _inlined(operations: list[Operation], kept: Collection[Tensor], batch: int) -> list[_Item]:
    readers = Counter(tensor for operation in operations for tensor in set(operation.reads))
    writers = Counter(tensor for operation in operations for tensor in operation.writes)
    stored = {*kept, *(tensor for tensor, count in writers.items() if count > 1)}
    for operation in operations:
        if isinstance(operation, MapReduce):
            stored.update(use.tensor for use in operation.operands.values() if use.access.repeats)
        else:
            stored.update(operation.reads)

    formulas: dict[Tensor, Term] = {}  # each by the index of its tensor's elements
    items: list[_Item] = []
    for operation in operations:
        if not isinstance(operation, MapReduce):
            items.append(operation)
            continue
        term = _with_formulas(operation, formulas, batch)
        items.append(Statement(operation.kind, term, operation.results))
        tensor, indexing = operation.results[0]
        if operation.kind != "store" or tensor in stored or tensor.home or tensor.pinned:
            continue
        is_cheap = len(loops.streams(term.uses)) <= _MAX_REPEATED_STREAMS and not term.is_costly
        index = access.inverse(indexing, tensor.size)
        if index and (is_cheap or readers[tensor] == 1) and (formula := loops.at(term, index)):
            formulas[tensor] = formula
    return items


def _with_formulas(operation: MapReduce, formulas: dict[Tensor, Term], batch: int) -> Term:
    operands: dict[str, Term | Use] = dict(operation.operands)
    term = Term(operation.formula, tuple(operands.items()))
    for name, (tensor, indexing) in operation.operands.items():
        if tensor in formulas and (inner := loops.at(formulas[tensor], indexing)):
            wider = Term(operation.formula, tuple((operands | {name: inner}).items()))
            fits = len(wider.uses) <= _MAX_TERM_USES and wider.length <= _MAX_TERM_LENGTH
            if fits and loops.dimensions((*wider.uses, *operation.results), batch) is not None:
                term, operands[name] = wider, inner
    return term


def _grouped(items: list[_Item], batch: int) -> list[Fused]:
    steps: list[Fused] = []
    written: dict[Tensor, int] = {}
    read: dict[Tensor, int] = {}
    for item in items:
        place = len(steps)
        if isinstance(item, Statement):
            bounds = [written.get(tensor, 0) for tensor in item.reads + item.writes]
            bounds += [read.get(tensor, 0) for tensor in item.writes]
            for index in reversed(range(max(*bounds, place - _REACH), place)):
                if isinstance(loop := steps[index], Loop) and (wider := _joined(loop, item, batch)):
                    steps[index], place = wider, index
                    break
        if place == len(steps):
            steps.append(Loop((item,)) if isinstance(item, Statement) else item)
        written.update(dict.fromkeys(item.writes, place))
        read.update({tensor: max(place, read.get(tensor, 0)) for tensor in item.reads})
    return steps


def _joined(loop: Loop, statement: Statement, batch: int) -> Loop | None:
    """The loop with one more statement, if that is right and saves something."""
    if statement.results[0].access.size != loop.size:
        return None
    stores = (s for s in loop.statements if s.kind == "store")
    held = {s.results[0]: s.term for s in stores if not s.writes[0].pinned}
    if any(use.tensor in loop.writes and use not in held for use in statement.term.uses):
        return None
    if any(use.tensor in loop.writes + loop.reads for use in statement.results):
        return None
    if loop.size >= _SHORT and not loops.streams(statement.term.uses).intersection(loop.uses):
        return None
    if any(t.batched for t, _ in loop.uses) != any(t.batched for t, _ in statement.uses):
        return None
    term = statement.term.replaced(lambda use: held.get(use, use))
    wider = Loop((*loop.statements, Statement(statement.kind, term, statement.results)))
    moments = {s.results[0].access for s in wider.statements if s.kind == "moments"}
    if len(wider.uses) > MAX_USES or term.length > 4 * _MAX_TERM_LENGTH or len(moments) > 1:
        return None
    sizes = loops.dimensions(wider.uses, batch)
    if sizes is None:
        return None
    runs = ((loops.dimensions(uses, 1) or [1])[-1] for uses in (loop.uses, statement.uses))
    return wider if (sizes or [1])[-1] == min(runs) else None


def _without_dead_stores(steps: list[Fused], kept: Collection[Tensor]) -> list[Fused]:
    """Drop what was stored only for statements that have since joined the same loop."""
    live = {*kept, *(tensor for step in steps for tensor in step.reads)}
    pruned = [
        Loop(tuple(s for s in step.statements if any(t.home or t in live for t in s.writes)))
        if isinstance(step, Loop)
        else step
        for step in steps
    ]
    return [step for step in pruned if not isinstance(step, Loop) or step.statements]
