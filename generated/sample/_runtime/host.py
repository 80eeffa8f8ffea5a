"""NumPy arrays in the host's memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import ndarrays
from .arrays import Array, Form, Layout
from .device import Device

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

    accept = staticmethod(ndarrays.accept)
    empty = staticmethod(ndarrays.empty)
    claim = staticmethod(ndarrays.is_writable)
    pointer = staticmethod(ndarrays.pointer)
    overlap = staticmethod(ndarrays.overlap)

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
