"""The usual plan, with as little Python as can be: one CPU kernel a result, on dense arrays.

For a small layer the general `Plan.run` takes longer than the kernels do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .arguments import Shape
from .arrays import Array, Layout
from .host import HOST
from .library import Kernel
from .plans import Plan
from .steps import Real

#: A call's pointers are those of its arrays, then the null pointer, then the result's.
_NULL, _RESULT = -2, -1


class _Launch(NamedTuple):
    kernel: Kernel
    pick: Callable[[list[Any]], Sequence[Any]]
    layout: Layout
    threads: int | None


@dataclass(frozen=True)
class Shortcut:
    """Runs a plan on NumPy arrays. `operands` pairs each one's place with its memory order."""

    operands: tuple[tuple[int, Shape | None], ...]
    launches: tuple[_Launch | None, ...]
    has_out: bool
    ffi: Any
    elements: Any

    def run(self, arrays: Sequence[Array]) -> list[Array | None] | None:
        """The results, or None if these arrays need the general way after all."""
        if self.has_out and not _is_free(arrays[-1], arrays[:-1]):
            return None
        from_buffer, elements = self.ffi.from_buffer, self.elements
        pointers = [self.ffi.NULL] * (len(arrays) + 2)
        for place, axes in self.operands:
            array = arrays[place]
            if not array.flags.aligned:
                return None
            pointers[place] = from_buffer(elements, array.transpose(axes) if axes else array)
        results: list[Array | None] = []
        for launch in self.launches:
            result = None
            if launch is not None:
                kernel, pick, layout, threads = launch
                result = arrays[-1] if self.has_out else HOST.empty(layout)
                axes = layout.axes
                pointers[_RESULT] = from_buffer(
                    elements, result.transpose(axes) if axes else result
                )
                kernel.run(pick(pointers), threads)
            results.append(result)
        return results


def shortcut(plan: Plan) -> Shortcut | None:
    """The shortcut of a CPU plan, if it has one."""
    launches: list[_Launch | None] = [None] * len(plan.results)
    kernel = None
    for index, result in enumerate(plan.results):
        if result is not None:
            (step, places), *more = result.terms
            if more or not isinstance(step, Real):
                return None
            kernel = step.kernel
            pick = itemgetter(*(_NULL if place is None else place for place in places), _RESULT)
            launches[index] = _Launch(kernel, pick, result.layout, step.threads)
    arrays = [plan.out, *(operand for _, operand in plan.operands)]
    if kernel is None or not all(array.dense for array in arrays if array):
        return None
    operands = tuple((place, operand.layout.axes) for place, operand in plan.operands)
    has_out = plan.out is not None
    return Shortcut(operands, tuple(launches), has_out, kernel.library.ffi, kernel.elements)


def _is_free(out: Array, operands: Sequence[Array | None]) -> bool:
    """Whether a kernel may write `out`. Dense arrays overlap exactly when their bounds do."""
    for operand in operands:
        if operand is not None and np.may_share_memory(out, operand):
            return False
    return bool(out.flags.behaved)
