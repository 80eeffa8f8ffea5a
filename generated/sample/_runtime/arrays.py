"""Element types and memory orders."""

from __future__ import annotations

from functools import cache, lru_cache
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from .arguments import Shape

#: An array of NumPy, PyTorch or CuPy. All have `shape` and the views `real`, `imag`, `[slices]`
#: and `reshape(shape)`; for anything else its `Device` is asked.
Array = Any
DType = np.dtype[Any]


@cache
def dtype_named(name: str) -> DType:
    """NumPy's dtype for one of `names.REAL_DTYPES`."""
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise ImportError("bfloat16 needs ml_dtypes: pip install ml_dtypes") from error
    bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


@cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy takes microseconds to work out."""
    return dtype.name


class Form(NamedTuple):
    """An array without its memory. `strides` are in bytes."""

    shape: Shape
    strides: Shape
    dtype: DType

    @property
    def span(self) -> int:
        """A distance from the first element that no byte of the array lies beyond."""
        return sum(map(abs, map(mul, self.shape, self.strides))) + self.dtype.itemsize


class Layout(NamedTuple):
    """A dense array. `axes` lists its axes from slowest to fastest, or is None for C order.

    `strides` are in bytes, and `steps` in elements.
    """

    shape: Shape
    dtype: DType
    axes: Shape | None
    strides: Shape
    steps: Shape
    nbytes: int

    @property
    def last(self) -> bool:
        """Whether it is channels-last."""
        return self.axes is not None

    @staticmethod
    @lru_cache(maxsize=256)
    def of(shape: Shape, dtype: DType, dims: int, last: bool) -> Layout:
        """The layout of an array whose channel axis is followed by `dims` spatial axes."""
        axes = list(range(len(shape)))
        if last:
            axes.append(axes.pop(-dims - 1))
        strides, steps, step, size = axes[:], axes[:], 1, dtype.itemsize
        for axis in reversed(axes):
            strides[axis], steps[axis] = step * size, step
            step *= shape[axis] or 1
        order, nbytes = tuple(axes) if last else None, 0 if 0 in shape else step * size
        return Layout(shape, dtype, order, tuple(strides), tuple(steps), nbytes)

    def has_strides(self, strides: Shape) -> bool:
        """Whether an array with these strides is laid out so."""
        if strides == self.strides or self.nbytes == 0:
            return True
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or own == given for size, own, given in axes)


class Operand(NamedTuple):
    """How a kernel sees one of the caller's arrays."""

    layout: Layout
    #: Whether the array is in that layout already. If not, the kernel sees a copy.
    dense: bool
    #: Whether a result that takes this array's order is channels-last.
    last: bool


def read_order(form: Form, dtype: DType, dims: int, prefer_last: bool = False) -> Operand:
    """Read an array's memory order from its strides. `prefer_last` decides where both fit."""
    shape, strides, own = form
    if len(shape) <= dims:
        layout = Layout.of(shape, dtype, dims, False)
        return Operand(layout, own == dtype and layout.has_strides(strides), False)
    for last in (prefer_last, not prefer_last):
        layout = Layout.of(shape, dtype, dims, last)
        if layout.has_strides(strides):
            return Operand(layout, own == dtype, last)
    # Any other view is copied, and into the order that is nearer since that is far quicker.
    nearer_last = shape[-dims - 1] > 1 and 0 < abs(strides[-dims - 1]) < abs(strides[-1])
    return Operand(Layout.of(shape, dtype, dims, nearer_last or prefer_last), False, False)


def check_not_broadcast(out: Form) -> None:
    """Refuse to write an array of this form if its elements share memory."""
    if _overlaps_itself(out):
        raise ValueError(
            f"out has strides {out.strides}, so its elements overlap each other: "
            "pass an array in which each element has its own memory"
        )


def _overlaps_itself(array: Form) -> bool:
    """Whether two of an array's elements share memory, as those of a broadcast view do."""
    if 0 in array.shape:
        return False
    pairs = zip(array.strides, array.shape, strict=True)
    axes = sorted((abs(stride), size) for stride, size in pairs if size > 1)
    span = itemsize = array.dtype.itemsize
    for stride, size in axes:
        if stride < itemsize:
            return True
        if stride < span:
            # Interleaved axes: rare enough to settle by listing every offset.
            offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in axes)))
            return bool((np.diff(np.sort(offsets, axis=None)) < itemsize).any())
        span += stride * (size - 1)
    return False
