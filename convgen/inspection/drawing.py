"""A picture of one axis's windows, in text. Needs no SymPy."""

from __future__ import annotations

from dataclasses import dataclass

from convgen.runtime import relations

#: A longer axis shows this many positions at each end, and this many windows.
_END_POSITIONS = 10
_END_WINDOWS = 5


@dataclass(frozen=True)
class _Axis:
    size: int
    windows: int
    kernel_size: int
    stride: int
    dilation: int
    pad_before: int

    def position(self, window: int, tap: int) -> int:
        return relations.input_position(window, tap, self.stride, self.dilation, self.pad_before)

    def tap_on(self, i: int, window: int) -> int | None:
        tap = relations.last_tap(i, window, self.stride, self.dilation, self.pad_before)
        return tap if 0 <= tap < self.kernel_size and self.position(window, tap) == i else None

    def readers(self, i: int) -> int:
        """How many windows read position `i`."""
        geometry = (self.stride, self.dilation, self.pad_before)
        first = max(0, relations.first_tap(i, self.windows - 1, *geometry))
        last = min(self.kernel_size - 1, relations.last_tap(i, 0, *geometry))
        period = relations.tap_period(self.stride, self.dilation)
        taps = range(first, last + 1)
        met = next((k for k in taps[:period] if relations.phase(i, k, *geometry) == 0), None)
        return 0 if met is None else len(range(met, taps.stop, period))

    def kind(self, i: int) -> str:
        if not 0 <= i < self.size:
            return "p"
        if i > self.position(self.windows - 1, self.kernel_size - 1):
            return "L"
        return ("-", "x", "S")[min(self.readers(i), 2)]


_KINDS = {"p": "padding", "x": "read once", "S": "shared", "-": "skipped", "L": "left over"}


def draw_windows(
    input_size: int,
    output_size: int,
    kernel_size: int,
    stride: int,
    dilation: int,
    pad_before: int,
    pad_after: int,
    *,
    transposed: bool = False,
) -> str:
    """One row for each window, showing its taps under the positions that they meet.

    The sizes are the layer's own. A transposed layer's windows lie on its output, and its
    padding is cropped. The middle of a long axis is left out.

    >>> print(draw_windows(5, 2, 3, 2, 1, 1, 0))
    input     -1 0 1 2 3 4
               p x S x x L
    output 0   0 1 2
    output 1       0 1 2
    numbers are taps; p padding, x read once, S shared, L left over
    """
    size, windows = (output_size, input_size) if transposed else (input_size, output_size)
    across, down = ("output", "input") if transposed else ("input", "output")
    axis = _Axis(size, windows, kernel_size, stride, dilation, pad_before)
    positions = _ends(range(-pad_before, size + pad_after), _END_POSITIONS)
    kinds = [".." if i is None else axis.kind(i) for i in positions]
    rows = [[across, *(".." if i is None else str(i) for i in positions)], ["", *kinds]]
    for window in _ends(range(windows), _END_WINDOWS):
        if window is None:
            rows.append([".."] + [""] * len(positions))
        else:
            taps = (None if i is None else axis.tap_on(i, window) for i in positions)
            rows.append([f"{down} {window}", *("" if k is None else str(k) for k in taps)])
    names = _KINDS | ({"p": "cropped", "x": "written once"} if transposed else {})
    legend = ", ".join(f"{mark} {name}" for mark, name in names.items() if mark in kinds)
    return "\n".join([*_aligned(rows), f"numbers are taps; {legend}"])


def _ends(values: range, count: int) -> list[int | None]:
    """All the values, or `count` from each end with `None` between them."""
    if len(values) <= 2 * count + 1:
        return list(values)
    return [*values[:count], None, *values[-count:]]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        body = " ".join(cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"{label.ljust(widths[0])}  {body}".rstrip())
    return lines
