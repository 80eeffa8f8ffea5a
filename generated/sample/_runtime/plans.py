"""A checked call, ready to run on any arrays of the same shapes and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .arrays import Array, Device, Layout, Operand
from .steps import Step, copied


class Term(NamedTuple):
    """A step, and the places of its operands among the call's arrays. None is no array."""

    step: Step
    places: tuple[int | None, ...]


class Result(NamedTuple):
    """One result, as the sum of its terms."""

    layout: Layout
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Plan:
    """What a call does.

    `operands` pairs each array that is read with its place in the call, and `results` has None
    for each that is masked. `out` describes the caller's `out`, which comes last in the call.
    """

    operands: tuple[tuple[int, Operand], ...]
    results: tuple[Result | None, ...]
    out: Operand | None = None
    accumulate: bool = False

    def run(self, device: Device, arrays: Sequence[Array | None]) -> list[Array | None]:
        """Compute the results."""
        dense = list(arrays)
        for place, (layout, is_dense, _) in self.operands:
            if not (is_dense and device.aligned(dense[place])):
                dense[place] = copied(device, dense[place], layout)
        results: list[Array | None] = []
        for result in self.results:
            if result is None:
                results.append(None)
                continue
            layout, terms = result
            array = device.empty(layout) if self.out is None else self._stand_in(device, arrays[-1])
            for step, places in terms:
                given = [None if place is None else dense[place] for place in places]
                given.append(array)
                step.write(device, given)
            if self.out is not None and array is not arrays[-1]:
                device.assign(arrays[-1], array)
            results.append(array)
        return results

    def _stand_in(self, device: Device, out: Array) -> Array:
        """`out` if a kernel can write it, else an array to copy into it afterwards."""
        assert self.out is not None
        if self.out.dense and device.aligned(out):
            return out
        layout = self.out.layout
        return copied(device, out, layout) if self.accumulate else device.empty(layout)
