"""Pooling, padding and resizing as rows of a C table."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

from convgen.network.emit.rows import WORTH_THREADS, braces, number
from convgen.network.ir import taps
from convgen.network.ir.operations import Window

_AXES = 3

_KINDS = {"weigh": "WEIGH", "max": "PICK", "route": "ROUTE"}


@dataclass
class WindowTables:
    """`axes` numbers the distinct taps, and `routines` the kinds of window with their dtypes."""

    axes: dict[taps.Taps, int] = field(default_factory=dict)
    routines: dict[tuple[str, str], int] = field(default_factory=dict)

    def row(self, window: Window) -> str:
        """The initializer of its `window` in C."""
        axes = [taps.picked(1, [0])] * (_AXES - len(window.axes)) + list(window.axes)
        work = window.outer * window.inner * prod(axis.starts[-1] for axis in axes)
        names = (f"&axis_{number(self.axes, axis)}" for axis in axes)
        routine = number(self.routines, (_KINDS[window.kind], window.reads[0].dtype))
        flags = window.writes[0].batched, work > WORTH_THREADS
        return braces(routine, window.outer, window.inner, *flags, braces(*names))
