"""NumPy arrays in the host's memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, Form, Layout
from .device import Device, ffi, views_overlap

#: A result of this size starts on a cache line. Below it, aligning costs more than it saves.
_ALIGNED_BYTES = 1 << 14
_CACHE_LINE = 64

#: An array below this size is allocated without asking how much memory there is.
_MODEST_BYTES = 1 << 28
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def key(values: Sequence[Any]) -> tuple[Any, ...] | None:
    """`sources.key` of NumPy's arrays."""
    found: list[Any] = []
    for value in values:
        if type(value) is np.ndarray:
            found += value.shape, value.strides, value.dtype
        elif value is None:
            found.append(None)
        else:
            return None
    return tuple(found)


class Host(Device):
    """The device of NumPy arrays."""

    def accept(self, name: str, value: Any) -> Array:
        if isinstance(value, np.ndarray):
            if hasattr(value, "filled"):
                raise TypeError(f"{name} is a masked array: pass {name}.filled(0) instead")
            return np.asarray(value)
        if name == "out" or not hasattr(value, "__array__"):
            raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
        return np.asarray(value)

    def form(self, array: Array) -> Form:
        return Form(array.shape, array.strides, array.dtype)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def require(self, name: str, layout: Layout) -> None:
        if layout.nbytes > _MODEST_BYTES and layout.nbytes > (memory := memory_limit()):
            raise MemoryError(
                f"{name} of shape {layout.shape} needs {layout.nbytes / 2**30:,.1f} GiB, "
                f"but there are {memory / 2**30:,.1f} GiB of memory"
            )

    def empty(self, layout: Layout) -> Array:
        if layout.nbytes < _ALIGNED_BYTES:
            if layout.axes is None:
                return np.empty(layout.shape, layout.dtype)
            return np.ndarray(layout.shape, layout.dtype, None, 0, layout.strides)
        memory = np.empty(layout.nbytes + _CACHE_LINE, np.uint8)
        offset = -int(ffi.cast("intptr_t", ffi.from_buffer(memory))) % _CACHE_LINE
        return np.ndarray(layout.shape, layout.dtype, memory, offset, layout.strides)

    def claim(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def pointer(self, array: Array, layout: Layout) -> Any:
        """The pointer keeps its array alive. The buffer protocol insists on C order."""
        if not array.flags.aligned:
            return None
        return ffi.from_buffer(array if layout.axes is None else array.transpose(layout.axes))

    def overlap(self, first: Array, second: Array) -> bool:
        return views_overlap(first, second)

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        if source is None:
            destination.fill(0)
        elif negate:
            np.negative(source, out=destination)
        else:
            np.copyto(destination, source)


HOST = Host()


def memory_limit() -> int:
    """The bytes of memory that this process may use: the machine's, or its container's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _MEMORY_LIMITS:
        try:
            limits.append(int(Path(path).read_bytes()))
        except (OSError, ValueError):
            continue
    return min(limits)
