"""Between XLA's arrays and the kernels' own, in operations that XLA folds, fuses or drops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import lax

from convgen.jax._readings import OUT, Factor, Reading
from convgen.runtime.arguments import Shape

_T = TypeVar("_T")


def operand(reading: Reading, array: int, value: jax.Array) -> jax.Array:
    """`lhs` or `rhs` as the kernel reads it."""
    if array in reading.reverse:
        value = lax.rev(value, reading.convolution.specs[array][2:])
    if array == reading.x:
        cuts = [(-axis.crop[0], -axis.crop[1], axis.spread - 1) for axis in reading.axes]
        value = _pad(reading, array, value, cuts)
    return _reorder(reading, array, value, reading.convolution.factors(array), reading.order(array))


def kernel_shape(reading: Reading, array: int) -> Shape:
    """The shape of an array that the kernel reads or writes.

    One that is in the right order keeps its shape, so XLA has no reshape to fuse or to copy.
    """
    own, order = reading.convolution.factors(array), reading.order(array)
    if _moves(reading, array, own, order):
        return _shape(reading, array, order)
    return _own_shape(reading, array)


def result(reading: Reading, value: jax.Array) -> jax.Array:
    """What the kernel wrote, as the convolution's result: the adjoint of `operand`."""
    convolution = reading.convolution
    value = _reorder(reading, OUT, value, reading.order(OUT), convolution.factors(OUT))
    value = value.reshape(_own_shape(reading, OUT))
    if reading.x == OUT:
        value = _pad(reading, OUT, value, [(*axis.crop, 0) for axis in reading.axes])
        steps = _by_axis(reading, OUT, [axis.spread for axis in reading.axes], 1)
        value = lax.slice(value, [0] * value.ndim, value.shape, steps)
    if OUT in reading.reverse:
        value = lax.rev(value, convolution.specs[OUT][2:])
    return value


def _by_axis(reading: Reading, array: int, spatial: Sequence[_T], other: _T) -> list[_T]:
    """One value for each axis of an array, from those of its spatial axes."""
    spec = reading.convolution.specs[array]
    found = dict(zip(spec[2:], spatial, strict=True))
    return [found.get(axis, other) for axis in range(len(spec))]


def _pad(
    reading: Reading, array: int, value: jax.Array, widths: Sequence[tuple[int, int, int]]
) -> jax.Array:
    if not any(map(any, widths)):
        return value
    return lax.pad(value, np.zeros((), value.dtype), _by_axis(reading, array, widths, (0, 0, 0)))


def _shape(reading: Reading, array: int, factors: Sequence[Factor]) -> Shape:
    convolution = reading.convolution
    cut = tuple(axis.x_size for axis in reading.axes)
    sizes = cut if array == reading.x else convolution.sizes(array)
    return tuple(sizes[f] if isinstance(f, int) else convolution.count(f) for f in factors)


def _own_shape(reading: Reading, array: int) -> Shape:
    """XLA's shape of an array, but with the spatial sizes that the kernel sees."""
    convolution = reading.convolution
    sizes = _by_axis(reading, array, _shape(reading, array, range(convolution.dims)), 0)
    return tuple(cut or size for cut, size in zip(sizes, convolution.shapes[array], strict=True))


def _moves(reading: Reading, array: int, old: Sequence[Factor], new: Sequence[Factor]) -> bool:
    long = {f for f, size in zip(old, _shape(reading, array, old), strict=True) if size > 1}
    return [f for f in old if f in long] != [f for f in new if f in long]


def _reorder(
    reading: Reading, array: int, value: jax.Array, old: Sequence[Factor], new: Sequence[Factor]
) -> jax.Array:
    if not _moves(reading, array, old, new):
        return value
    return value.reshape(_shape(reading, array, old)).transpose([old.index(f) for f in new])
