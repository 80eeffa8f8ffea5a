"""One entry of a layer file: a convolution with its shapes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from convgen.runtime import relations
from convgen.runtime.arguments import Shape
from convgen.runtime.layer import checked
from convgen.runtime.problem import Problem, resolve

#: A group with at most this many channels on one side cannot fill a vector with them.
_THIN_CHANNELS = 8


@dataclass(frozen=True)
class Layer:
    """A convolution with the arguments of `Conv`, each given per axis and in numbers."""

    name: str
    family: str
    input: Shape
    weight: Shape
    stride: Shape
    padding: tuple[int | tuple[int, int], ...]
    dilation: Shape
    output_padding: Shape
    groups: int = 1
    transposed: bool = False
    padding_mode: str = "zeros"

    @property
    def dims(self) -> int:
        """The number of spatial axes."""
        return len(self.weight) - 2

    @property
    def widths(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after each axis."""
        return tuple((each, each) if isinstance(each, int) else each for each in self.padding)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that make a `Conv` of this layer."""
        return {
            "stride": self.stride,
            "padding": self.padding,
            "dilation": self.dilation,
            "groups": self.groups,
            "transposed": self.transposed,
            "output_padding": self.output_padding if self.transposed else None,
            "padding_mode": self.padding_mode,
        }

    @property
    def output(self) -> Shape:
        """The shape of the output and of its gradient."""
        return self.problem.output_shape

    @property
    def problem(self) -> Problem:
        """The layer and its shapes, resolved to numbers."""
        return self._resolved(None)

    @property
    def multiplications(self) -> int:
        """What one pass costs a direct kernel that spends nothing on a padding of zeros."""
        x, g = (self.output, self.input) if self.transposed else (self.input, self.output)
        if self.padding_mode != "zeros":
            return g[0] * math.prod(g[2:]) * math.prod(self.weight)
        before = [width for width, _ in self.widths]
        axes = zip(x[2:], g[2:], self.weight[2:], self.stride, self.dilation, before, strict=True)
        pairs = math.prod(_pairs_inside(*axis) for axis in axes)
        return self.input[0] * self.weight[0] * self.weight[1] * pairs

    def with_batch(self, batch: int) -> Layer:
        """The same layer with another batch size."""
        return replace(self, input=(batch, *self.input[1:]))

    def with_padding(self, padding: Any, output_size: Shape | None = None) -> Layer:
        """The same layer with any padding that `Conv` takes, which names what is wrong with it."""
        extra = self.output_padding if any(self.output_padding) else None
        problem = self._resolved(output_size, padding=padding, output_padding=extra)
        pairs = zip(problem.pad_before, problem.pad_after, strict=True)
        widths = tuple(before if before == after else (before, after) for before, after in pairs)
        return replace(self, padding=widths, output_padding=problem.output_padding)

    def _resolved(self, output_size: Shape | None, **changes: Any) -> Problem:
        options = checked(**self.arguments | changes, algorithm="auto", threads=None)
        return resolve(options, self.input, self.weight, output_size=output_size)


def _pairs_inside(x_size: int, g_size: int, taps: int, *geometry: int) -> int:
    """How many pairs of a window and a tap miss the padding, along one axis."""
    pairs = 0
    for tap in range(taps):
        first = max(relations.first_output(0, tap, *geometry), 0)
        last = min(relations.last_output(x_size - 1, tap, *geometry), g_size - 1)
        pairs += max(last - first + 1, 0)
    return pairs


def family_of(layer: Layer) -> str:
    """The family of a layer that does not state one."""
    if layer.groups > 1 and layer.groups == layer.input[1]:
        return "depthwise"
    if min(layer.weight[0] // layer.groups, layer.weight[1]) <= _THIN_CHANNELS:
        return "thin"
    if layer.transposed:
        return "transposed"
    unit_steps = {*layer.stride, *layer.dilation} == {1}
    return "dense-3" if unit_steps and set(layer.weight[2:]) == {3} and layer.dims > 1 else "dense"
