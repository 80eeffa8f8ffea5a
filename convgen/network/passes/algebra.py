"""Taking out work that differentiating one operation at a time leaves in a backward pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy

from convgen.network.ir.access import Access
from convgen.network.ir.elementwise import names_in
from convgen.network.ir.operations import MapReduce, Operation
from convgen.network.ir.tensors import Tensor

_TOTAL = sympy.Symbol("total", real=True)


def simplified(operations: Sequence[Operation]) -> list[Operation]:
    """The same results from fewer passes and sums."""
    return list(_with_shared_sums(_without_clearing(operations)))


def _with_shared_sums(operations: Sequence[Operation]) -> Iterator[Operation]:
    """A sum that is a multiple of an earlier one, as a mean's gradient is of its bias's."""
    writers = Counter(tensor for operation in operations for tensor in operation.writes)
    earlier: dict[Hashable, Tensor] = {}
    for operation in operations:
        is_settled = all(writers[t] <= 1 for t in (*operation.reads, *operation.writes))
        if not isinstance(operation, MapReduce) or operation.kind != "sum" or not is_settled:
            yield operation
            continue
        ((result, indexing),) = operation.results
        fixed = {
            name: tensor.whole
            for name, (tensor, own) in operation.operands.items()
            if own == indexing and tensor.size == result.size
        }
        varying = [it for it in operation.formula.free_symbols if it.name not in fixed]
        factor, term = operation.formula.as_independent(*varying, as_Add=False)
        key = term, indexing, *(operation.operands[name] for name in names_in(term))
        if key in earlier:
            operands = {name: fixed[name] for name in names_in(factor)}
            operands[_TOTAL.name] = earlier[key].whole
            yield MapReduce("store", factor * _TOTAL, operands, (result.whole,))
            continue
        if factor == 1 and not result.home:
            earlier[key] = result
        yield operation


def _without_clearing(operations: Sequence[Operation]) -> list[Operation]:
    """Where parts that tile a tensor are added to zeros, as in a split's gradient, store them."""
    result: list[Operation | None] = list(operations)
    drafts: dict[Tensor, tuple[int, dict[int, MapReduce]]] = {}
    for index, operation in enumerate(operations):
        for tensor in operation.reads:
            drafts.pop(tensor, None)
        found = [drafts.pop(tensor) for tensor in operation.writes if tensor in drafts]
        if not isinstance(operation, MapReduce):
            continue
        tensor = operation.writes[0]
        if operation.kind == "store" and operation.formula == 0 and operation.size == tensor.size:
            drafts[tensor] = index, {}
        elif operation.kind == "add" and found:
            clearing, parts = found[0]
            parts[index] = operation
            if sum(part.size for part in parts.values()) < tensor.size:
                drafts[tensor] = found[0]
            elif _tile(tensor, [part.results[0].access for part in parts.values()]):
                result[clearing] = None
                for place, part in parts.items():
                    result[place] = replace(part, kind="store")
    return list(filter(None, result))


def _tile(tensor: Tensor, parts: Sequence[Access]) -> bool:
    """Whether they meet each of its elements once."""
    if sum(part.size for part in parts) != tensor.size:
        return False
    met = np.zeros(tensor.size, bool)
    for part in parts:
        strides = [stride for _, stride in part.factors]
        np.ndarray(part.sizes, bool, met, part.offset, strides)[...] = True
    return bool(met.all())
