"""All that `convgen formulas --model` prints."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import TypeVar

import sympy

from convgen.compiler.symbolic.axis import equation
from convgen.inspection import notation, sections
from convgen.inspection.sections import Block, Claim, Heading, Verbatim
from convgen.network.frontends.onnx.stack.following import Stack
from convgen.network.frontends.onnx.stack.passing import Sizes, passing, value
from convgen.network.frontends.onnx.stack.tracks import Track
from convgen.network.ir.limits import shown

_LISTED = 8

_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True)
class StackReport:
    """A model's stack, at `sizes` on each axis that has one."""

    stack: Stack
    sizes: Sequence[int | None]

    def check(self) -> None:
        """Raise a `ValueError` if a layer would have no result at all."""
        for node, tracks in self.stack.layers:
            for track, size in zip(tracks, self.sizes, strict=True):
                if size and value(track.size, size) < 1:
                    runs = _in_words(passing(self.stack, track.origin, size)[0])
                    raise ValueError(
                        f"an input size of {size} leaves {node.title} no result on axis "
                        f"{track.origin}; the sizes that run are: {runs}"
                    )

    def data(self) -> dict[str, object]:
        """For JSON."""
        layers = [
            {"name": node.proto.name or node.outputs[0], "operator": node.operator}
            | {"expressions": _expressions(tracks), "values": self._values(tracks)}
            for node, tracks in self.stack.layers
        ]
        runs, exact = zip(*self._passing(), strict=True)
        return {
            "values": self._values(self.stack.last),
            "expressions": _expressions(self.stack.last),
            "sizes_that_run": list(map(asdict, runs)),
            "sizes_with_nothing_left_over": list(map(asdict, exact)),
            "remarks": list(self._remarks()),
            "layers": layers,
        }

    def blocks(self) -> Iterator[Block]:
        """The answer, the sizes that pass, and then each layer."""
        yield from sections.evaluated(self._values(self.stack.last))
        formulas = [_together(track.size) for track in self.stack.last]
        for formula, axes in _by_axes(formulas).items():
            yield Claim(equation(sympy.Symbol("output_size"), formula), axes)
        yield from self._remarks()
        yield Heading("The input sizes that pass")
        titles = "Every window fits, and skip connections agree", "And nothing is left over"
        for title, found in zip(titles, zip(*self._passing(), strict=True), strict=True):
            for sizes, axes in _by_axes(found).items():
                yield f"{title}: {_in_words(sizes)}. {axes}".strip()
        yield Heading("Layer by layer")
        yield (
            "A receptive field is the widest that a position has, far from the borders. What sees "
            "the whole input is not counted: global pooling, statistics and attention."
        )
        yield Verbatim(self._table())

    def _passing(self) -> list[tuple[Sizes, Sizes]]:
        return [passing(self.stack, axis, size) for axis, size in enumerate(self.sizes)]

    def _values(self, tracks: Sequence[Track]) -> dict[str, list[float]]:
        values: dict[str, list[float]] = {}
        if all(self.sizes):
            values["input_size"] = list(filter(None, self.sizes))
            values["output_size"] = [int(value(t.size, self.sizes[t.origin])) for t in tracks]
        values["receptive_field"] = [track.field for track in tracks]
        values["total_stride"] = [_number(track.stride) for track in tracks]
        return values

    def _remarks(self) -> Iterator[str]:
        """On each axis, the first skip connection that fails at the given size."""
        for axis, size in enumerate(self.sizes):
            own = (skip for skip in self.stack.skips if skip.origin == axis and size)
            if failed := next((skip for skip in own if value(skip.value, size)), None):
                gap = abs(int(value(failed.value, size)))
                yield (
                    f"An input size of {size} does not run: the branches that meet in "
                    f"{failed.node.title} differ by {gap} on axis {axis}."
                )

    def _table(self) -> list[str]:
        keys = [key for key in self._values(self.stack.last) if key != "input_size"]
        rows = [["layer", *keys, "output_size ="]]
        for node, tracks in self.stack.layers:
            values = self._values(tracks)
            formulas = dict.fromkeys(_expressions(tracks)["output_size"])
            numbers = ("x".join(map(str, values[key])) for key in keys)
            name = shown(node.proto.name or node.outputs[0])[1:-1]
            rows.append([name, *numbers, "; ".join(formulas)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _number(stride: Fraction) -> float:
    return int(stride) if stride.denominator == 1 else float(stride)


def _together(size: sympy.Expr) -> sympy.Expr:
    """With each floor's argument over one denominator."""
    return size.replace(
        sympy.floor, lambda inner: sympy.floor(sympy.together(inner), evaluate=False)
    )


def _expressions(tracks: Sequence[Track]) -> dict[str, list[str]]:
    return {
        "output_size": [notation.text(_together(track.size)) for track in tracks],
        "receptive_field": [str(track.field) for track in tracks],
        "total_stride": [str(track.stride) for track in tracks],
    }


def _by_axes(values: Sequence[_T]) -> dict[_T, str]:
    """Each distinct value, with words for the axes that have it unless all do."""
    if len(set(values)) == 1:
        return {values[0]: ""}
    axes = {v: [str(axis) for axis, other in enumerate(values) if other == v] for v in values}
    return {v: f"On axis {' and '.join(own)}." for v, own in axes.items()}


def _in_words(sizes: Sizes) -> str:
    if sizes.period == 1 and sizes.starts:
        parts = [f"any size from {sizes.starts[0]}"]
    else:
        parts = [f"{_listed(sizes.starts)}, plus any multiple of {sizes.period}"] * bool(
            sizes.starts
        )
    return "; and ".join([*parts, *[_listed(sizes.others)] * bool(sizes.others)]) or "none"


def _listed(sizes: Sequence[int]) -> str:
    if len(sizes) > 2 and sizes[-1] - sizes[0] == len(sizes) - 1:
        return f"{sizes[0]} to {sizes[-1]}"
    more = f" and {len(sizes) - _LISTED} more" if len(sizes) > _LISTED else ""
    return " or ".join(map(str, sizes[:_LISTED])) + more
