"""A pass as its kernels see it: padded with zeros only, and with each array's steps worked out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.catalogue import Core
from convgen.compiler.plan.passes import Axis, Form
from convgen.runtime import relations

_BYTES = {"float": 4, "double": 8, "Half": 2, "Bfloat": 2}


def ceil_div(number: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-number // divisor)


def round_up(number: int, unit: int) -> int:
    """The least multiple of `unit` that is not below `number`."""
    return ceil_div(number, unit) * unit


@dataclass(frozen=True)
class Array:
    """A dense array `(outer, channels, *sizes)`."""

    outer: int
    channels: int
    sizes: tuple[int, ...]
    last: bool

    @property
    def points(self) -> int:
        """The elements of one channel."""
        return prod(self.sizes)

    @property
    def size(self) -> int:
        """All the elements."""
        return self.outer * self.channels * self.points

    @property
    def channel_step(self) -> int:
        """From an element to the same one of the next channel."""
        return 1 if self.last else self.points

    @property
    def steps(self) -> tuple[int, ...]:
        """Of each index, in elements."""
        inner = self.channels if self.last else 1
        spatial = (inner * prod(self.sizes[a + 1 :]) for a in range(len(self.sizes)))
        return (self.channels * self.points, self.channel_step, *spatial)


@dataclass(frozen=True)
class Job:
    """One pass. With a padding mode other than zeros, `x` and `axes` are of a padded copy."""

    form: Form
    core: Core

    @property
    def element_bytes(self) -> int:
        """Of the arrays' type."""
        return _BYTES[self.core.element]

    @property
    def sum_bytes(self) -> int:
        """Of the summing type."""
        return max(self.element_bytes, 4)

    @property
    def run(self) -> int:
        """The elements of one vector."""
        return 16 // self.element_bytes

    @property
    def copies(self) -> bool:
        """Whether x has padding that is not zeros."""
        padded = any(axis.pad_before or axis.pad_after for axis in self.form.axes)
        return padded and self.form.padding_mode != "zeros" and self.form.result != "bias"

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The form's, less any stride or dilation that never comes into play."""
        return tuple(map(self._plain, self.form.axes))

    def _plain(self, axis: Axis) -> Axis:
        padded = relations.padded_size(axis.x_size, axis.pad_before, axis.pad_after)
        if self.copies:
            axis = replace(axis, x_size=padded, pad_before=0, pad_after=0)
        dilation = axis.dilation if axis.taps > 1 else 1
        return replace(axis, stride=min(axis.stride, padded), dilation=dilation)

    def _image(self, channels: int, sizes: list[int], last: bool) -> Array:
        channels *= self.form.groups
        only_one_order = 1 in (channels, prod(sizes))
        return Array(
            self.form.batch, channels, tuple(sizes), channels > 1 if only_one_order else last
        )

    @cached_property
    def x(self) -> Array:
        """The array under the windows."""
        return self._image(self.form.x_channels, [a.x_size for a in self.axes], self.form.x_last)

    @cached_property
    def unpadded_x(self) -> Array:
        """The caller's x."""
        return replace(self.x, sizes=tuple(axis.x_size for axis in self.form.axes))

    @cached_property
    def g(self) -> Array:
        """The array with an element for each window."""
        return self._image(self.form.g_channels, [a.g_size for a in self.axes], self.form.g_last)

    @cached_property
    def w(self) -> Array:
        """The weight."""
        taps = tuple(axis.taps for axis in self.axes)
        return Array(self.g.channels, self.form.x_channels, taps, self.form.w_last)

    @property
    def backward(self) -> bool:
        """Whether the result is x, so that the windows are read the other way round."""
        return self.form.result == "x"

    @property
    def source(self) -> Array:
        """The operand that the taps slide over."""
        return self.g if self.backward else self.x

    @property
    def image(self) -> Array:
        """The other one of x and g."""
        return self.x if self.backward else self.g

    @property
    def source_channels(self) -> int:
        """Of one group."""
        return self.source.channels // self.form.groups

    @property
    def image_channels(self) -> int:
        """Of one group."""
        return self.image.channels // self.form.groups

    @property
    def sums(self) -> int:
        """How many the pass computes."""
        sizes = {"w": self.w.size, "bias": self.g.channels}
        return sizes.get(self.form.result, self.image.size)

    @property
    def wide(self) -> bool:
        """Whether offsets or positions, with room for a tile's excess, need 64 bits."""
        spans = (a.pad_before + a.x_size + a.pad_after for a in self.axes)
        return max(self.x.size, self.g.size, self.w.size * 128, 4 * max(spans)) >= 2**31

    def misses(self, axis: Axis) -> bool:
        """Whether some window reaches into the padding of this axis."""
        geometry = (axis.stride, axis.dilation, axis.pad_before)
        end = relations.input_position(axis.g_size - 1, axis.taps - 1, *geometry)
        return axis.pad_before > 0 or end >= axis.x_size

    def parts(self, units: int, wanted: int) -> tuple[int, int]:
        """Split a sum of `units` into at most `wanted` parts: their number and their length."""
        room = machine.PARTS_BYTES // (self.sums * self.sum_bytes)
        length = ceil_div(units, max(1, min(wanted, machine.MOST_PARTS, room)))
        return ceil_div(units, length), length
