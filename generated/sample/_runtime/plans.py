"""A checked call as data, the executor that runs it, and the cache that keeps it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from .arrays import Array, Layout, Operand
from .device import NULL, Device
from .steps import Real, Step, copied

#: Behind a call's arrays the executor keeps two more: one that is absent, and the result.
ABSENT, RESULT = -2, -1


def slots(most: int) -> Any:
    """A cache whose caller makes the values: it gives the same list for equal keys.

    The list is empty at first. Threads that race to fill it do no harm, if all read entry 0.
    """

    @lru_cache(maxsize=most)
    def slot(*key: Hashable) -> list[Any]:
        return []

    return slot


#: Every plan of this process. A key holds all that its maker looked at.
slot = slots(2048)


class Addend(NamedTuple):
    """A step, and what picks its operands and `RESULT` from the call's arrays."""

    step: Step
    pick: Callable[[Sequence[Any]], Sequence[Any]]


class Sum(NamedTuple):
    """One result. Its first addend writes it, and the others add to it."""

    layout: Layout
    addends: tuple[Addend, ...]


@dataclass(slots=True)
class CallPlan:
    """What a call does, on any arrays of the same forms.

    `names` are those of the call's arrays. `operands` pairs each that is read with its place, and
    `results` has None for each that is masked. `workspace` is the most bytes that a kernel needs
    on a GPU. `out` describes the caller's `out`, which comes last in the call.
    """

    names: tuple[str, ...]
    operands: tuple[tuple[int, Operand], ...]
    results: tuple[Sum | None, ...]
    workspace: int
    out: Operand | None = None
    accumulate: bool = False

    def run(self, device: Device, given: Sequence[Array | None]) -> list[Array | None]:
        """Compute the results. For a small layer this takes longer than the kernels do."""
        if self.out is not None:
            device.check_out(self.names, given)
        launch, pointer = device.launcher(self.workspace), device.pointer
        arrays = [*given, None, None]
        pointers = [NULL] * len(arrays)
        for place, (layout, dense, _) in self.operands:
            found = pointer(arrays[place], layout) if dense else None
            if found is None:
                arrays[place] = copied(device, arrays[place], layout)
                found = pointer(arrays[place], layout)
            pointers[place] = found
        results: list[Array | None] = []
        for result in self.results:
            array = None
            if result is not None:
                layout, addends = result
                array = (
                    device.empty(layout) if self.out is None else self._target(device, given[-1])
                )
                arrays[RESULT], pointers[RESULT] = array, pointer(array, layout)
                for step, pick in addends:
                    if type(step) is Real:
                        launch(step.kernel, pick(pointers), step.threads)
                    else:
                        step.write(device, launch, pick(arrays))
            results.append(array)
        if self.out is not None and results[0] is not given[-1]:
            device.assign(given[-1], results[0])
            results[0] = given[-1]
        return results

    def _target(self, device: Device, out: Array) -> Array:
        """`out` if a kernel can write it, else an array to copy into it afterwards."""
        assert self.out is not None
        layout, dense, _ = self.out
        if dense and device.pointer(out, layout) is not None:
            return out
        return copied(device, out, layout) if self.accumulate else device.empty(layout)
