"""All that one `convgen formulas` prints."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from convgen.compiler.symbolic.calls import Values
from convgen.compiler.symbolic.fourier import MAX_RADIX, RADICES, Butterfly, butterfly
from convgen.compiler.symbolic.modes import SOURCES
from convgen.compiler.symbolic.winograd import POINTS, Transform, toom_cook
from convgen.inspection import data, loops, sections, writers
from convgen.inspection.drawing import draw_windows
from convgen.inspection.variant import Derived
from convgen.runtime import arguments

_WRITERS = {"text": writers.text, "latex": writers.latex, "markdown": writers.markdown}
_DRAWN = ("input_size", "output_size", "kernel_size", "stride", "dilation")

#: Unless a tile is asked for, show one with this many products.
_PRODUCTS = 6


@dataclass(frozen=True)
class Picture:
    """The windows of one axis."""

    axis: int
    drawing: str


@dataclass(frozen=True)
class Report:
    """What was asked of a variant. JSON always holds all of the variant itself."""

    derived: Derived
    values: Values
    picture: Picture | None = None
    transforms: Sequence[Transform] = ()
    butterflies: Sequence[Butterfly] = ()
    modes: Sequence[str] = ()
    shows_pass: bool = True
    everything: bool = False

    def written(self, format: str) -> str:
        """As `"text"`, `"latex"`, `"markdown"`, `"json"` or `"c"`."""
        if arguments.choice("--format", format, (*_WRITERS, "json", "c")) != "c":
            return written(format, self._blocks, self._data)
        if self.picture or self.transforms or self.butterflies or self.modes or self.everything:
            raise ValueError(
                "--format c prints the direct sum, padded with zeros, and nothing else: leave out "
                "--draw, --winograd, --fft, --padding-mode and --all"
            )
        return loops.functions(self.derived, self.values)

    def _blocks(self) -> Iterator[sections.Block]:
        """What was asked for comes first, and then how it follows."""
        if self.values:
            yield from sections.evaluated(self.values)
        if self.picture:
            yield from sections.windows(self.picture.axis, self.picture.drawing)
        for transform in self.transforms:
            yield from sections.winograd(transform)
        for fly in self.butterflies:
            yield from sections.fft(fly)
        if self.shows_pass or self.everything:
            yield from sections.variant(self.derived, self.values, self.everything)
        if modes := self.modes or (SOURCES if self.everything else ()):
            yield from sections.padding_modes(modes, self.derived.transposed)
        if self.everything:
            yield from sections.conditions(self.derived)

    def _data(self) -> dict[str, object]:
        whole = data.variant(self.derived, self.values) | {"values": self.values}
        if self.picture:
            lines = self.picture.drawing.splitlines()
            whole["windows"] = {"axis": self.picture.axis, "drawing": lines}
        if self.transforms:
            whole["winograd"] = [data.winograd(transform) for transform in self.transforms]
        if self.butterflies:
            whole["fft"] = [data.fft(fly) for fly in self.butterflies]
        return whole


def written(
    format: str, blocks: Callable[[], Iterator[sections.Block]], data: Callable[[], object]
) -> str:
    """The `data` as JSON, or the `blocks` in any other format."""
    if format == "json":
        return json.dumps(data(), indent=2)
    if format not in _WRITERS:
        raise ValueError(f"--format is {format!r}; choose from {', '.join(_WRITERS)}, json")
    return _WRITERS[format](blocks())


def picture(derived: Derived, values: Values, axis: int) -> Picture:
    """Draw `axis` of the layer that `values` describe."""
    if not 0 <= axis < derived.dims:
        raise ValueError(f"--axis is {axis}; choose from 0 to {derived.dims - 1}")
    if not values:
        raise ValueError("--draw needs --input-size and --kernel-size")
    numbers = (values[name][axis] for name in (*_DRAWN, "pad_before", "pad_after"))
    return Picture(axis, draw_windows(*numbers, transposed=derived.transposed))


def transforms(kernel_size: Sequence[int], tile: int | None) -> tuple[Transform, ...]:
    """A transform for each distinct number of taps, with `tile` outputs."""
    if tile is not None and not 1 <= tile <= max(POINTS):
        raise ValueError(f"--tile is {tile}; choose from 1 to {max(POINTS)}")
    sizes = dict.fromkeys(kernel_size)
    return tuple(
        toom_cook(max(2, _PRODUCTS - taps + 1) if tile is None else tile, taps) for taps in sizes
    )


def butterflies(radix: int | None) -> tuple[Butterfly, ...]:
    """The butterfly of one radix, or all those that the kernels use."""
    if radix is not None and not 2 <= radix <= MAX_RADIX:
        raise ValueError(f"--radix is {radix}; choose from 2 to {MAX_RADIX}")
    return tuple(map(butterfly, (*RADICES, MAX_RADIX) if radix is None else (radix,)))
