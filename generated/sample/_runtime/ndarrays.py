"""The checks and copies that every kind of module makes of its callers' NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from _cffi_backend import FFI

from .arrays import Array, Layout

#: A result of this size starts on a cache line. Below it, aligning costs more than it saves.
_ALIGNED_BYTES = 1 << 14
_CACHE_LINE = 64

#: How many candidate solutions NumPy may try when it decides whether two views overlap.
_OVERLAP_WORK = 100_000

_ffi: Any = FFI()


def accept(name: str, value: Any) -> Array:
    """The argument `name` as a plain array. What is called "out" must be one, to be written."""
    if isinstance(value, np.ndarray):
        if hasattr(value, "filled"):
            raise TypeError(f"{name} is a masked array: pass {name}.filled(0) instead")
    elif name == "out" or not hasattr(value, "__array__"):
        raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
    return np.asarray(value)


def check(name: str, array: Array, shape: Sequence[int], dtype: Any, owner: str) -> None:
    """Raise unless an array has the shape and dtype that `owner`, such as "the module", needs."""
    for what, own, given in (("shape", tuple(shape), array.shape), ("dtype", dtype, array.dtype)):
        if own != given:
            raise ValueError(f"{name} has the {what} {given}, but {owner} was built for {own}")


def empty(layout: Layout) -> Array:
    """A new array."""
    if layout.nbytes < _ALIGNED_BYTES:
        if layout.axes is None:
            return np.empty(layout.shape, layout.dtype)
        return np.ndarray(layout.shape, layout.dtype, None, 0, layout.strides)
    memory = np.empty(layout.nbytes + _CACHE_LINE, np.uint8)
    offset = -int(_ffi.cast("intptr_t", _ffi.from_buffer(memory))) % _CACHE_LINE
    return np.ndarray(layout.shape, layout.dtype, memory, offset, layout.strides)


def dense(array: Array, layout: Layout) -> Array:
    """The array itself if it is aligned and has this layout's strides, else a copy that does."""
    if array.flags.aligned and layout.has_strides(array.strides):
        return array
    copy = empty(layout)
    np.copyto(copy, array)
    return copy


def pointer(array: Array, layout: Layout) -> Any:
    """The C pointer to an array in that layout, which it keeps alive. None if it is misaligned."""
    if not array.flags.aligned:
        return None
    # The buffer protocol insists on C order.
    return _ffi.from_buffer(array if layout.axes is None else array.transpose(layout.axes))


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays share memory."""
    try:
        return np.shares_memory(first, second, _OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_writable(array: Array) -> bool:
    """Whether an array may be written."""
    return bool(array.flags.writeable)


def check_out(
    arrays: Mapping[str, Array | None], overlap: Any = overlap, claim: Any = is_writable
) -> None:
    """Refuse a call's "out" if it is read-only or shares memory with another of its arrays.

    A device of other arrays than NumPy's gives its own two tests.
    """
    out = arrays["out"]
    for name, array in arrays.items():
        if name != "out" and array is not None and overlap(out, array):
            raise ValueError(f"out overlaps {name}: pass an array with memory of its own")
    if not claim(out):
        raise ValueError("out is read-only: pass a writable array, or leave out as None")
