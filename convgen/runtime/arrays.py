"""Element types, memory orders, and what the runtime asks of arrays and their device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from .arguments import Shape

if TYPE_CHECKING:
    from .library import Kernel

#: A NumPy array, or a device's object that behaves like one in these: `shape`, `strides` (in
#: bytes), `dtype` (NumPy's), and the views `real`, `imag`, `[slices]` and `reshape(shape)`.
Array = Any
DType = np.dtype[Any]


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


@dataclass(frozen=True)
class Layout:
    """A dense array. `axes` lists its axes from slowest to fastest, or is None for C order."""

    shape: Shape
    dtype: DType
    axes: Shape | None
    strides: Shape
    nbytes: int

    @property
    def last(self) -> bool:
        """Whether it is channels-last."""
        return self.axes is not None

    @classmethod
    def of(cls, shape: Shape, dtype: DType, dims: int, last: bool) -> Layout:
        """The layout of an array whose channel axis is followed by `dims` spatial axes."""
        axes = list(range(len(shape)))
        if last:
            axes.append(axes.pop(-dims - 1))
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(axes):
            strides[axis] = step
            step *= max(shape[axis], 1)
        nbytes = math.prod(shape) * dtype.itemsize
        return cls(shape, dtype, tuple(axes) if last else None, tuple(strides), nbytes)

    def has_strides(self, strides: Shape) -> bool:
        """Whether an array with these strides is laid out so."""
        return self.nbytes == 0 or all(
            size == 1 or own == given
            for size, own, given in zip(self.shape, self.strides, strides, strict=True)
        )


class Operand(NamedTuple):
    """How a kernel sees one of the caller's arrays."""

    layout: Layout
    #: Whether the array is in that layout already. If not, the kernel sees a copy.
    dense: bool
    #: Whether a result that takes this array's order is channels-last.
    last: bool


def read_order(array: Array, dtype: DType, dims: int) -> Operand:
    """Read an array's memory order from its strides."""
    shape, strides = tuple(array.shape), tuple(array.strides)
    native = array.dtype == dtype
    first = Layout.of(shape, dtype, dims, last=False)
    if first.has_strides(strides):
        return Operand(first, native, last=False)
    if len(shape) <= dims:
        return Operand(first, dense=False, last=False)
    last = Layout.of(shape, dtype, dims, last=True)
    if last.has_strides(strides):
        return Operand(last, native, last=True)
    # Any other view is copied, and into the order that is nearer since that is far quicker.
    nearer_last = shape[-dims - 1] > 1 and 0 < abs(strides[-dims - 1]) < abs(strides[-1])
    return Operand(last if nearer_last else first, dense=False, last=False)


def overlaps_itself(array: Array) -> bool:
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


class Device(Protocol):
    """Where one call's arrays live. `host.Host` is the model of it."""

    #: "cpu" or "cuda": which libraries run here.
    target: str

    def wrap(self, name: str, value: Any) -> Array:
        """The caller's argument `name` as an `Array`, without a copy."""

    def unwrap(self, array: Array) -> Any:
        """An array from `empty` as the kind of array that the caller gave."""

    def require(self, name: str, layout: Layout) -> None:
        """Raise MemoryError if an array like this can never be allocated."""

    def empty(self, layout: Layout) -> Array:
        """A new array."""

    def aligned(self, array: Array) -> bool:
        """Whether the array's address suits its element type."""

    def writable(self, array: Array) -> bool:
        """Whether the array may be written."""

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays share memory."""

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        """Copy `source`, broadcast and negated if asked, between any strides. None is zero."""

    def launch(
        self,
        kernel: Kernel,
        arrays: Sequence[Array | None],
        layouts: Sequence[Layout],
        threads: int | None,
    ) -> None:
        """Run a kernel on dense arrays, in the order that its C function takes them."""

    def synchronize(self) -> None:
        """Wait for what was launched."""
