"""NumPy arrays in the host's memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, Layout
from .library import Kernel

#: A result of this size starts on a cache line. Below it, aligning costs more than it saves.
_ALIGNED_BYTES = 1 << 14
_CACHE_LINE = 64

#: An array below this size is allocated without asking how much memory there is.
_MODEST_BYTES = 1 << 28
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

#: How many candidate solutions NumPy may try when it decides whether two views overlap.
_OVERLAP_WORK = 100_000


class Host:
    """The `arrays.Device` of NumPy arrays."""

    target = "cpu"

    def wrap(self, name: str, value: Any) -> Array:
        """The caller's argument `name` as a NumPy array."""
        if isinstance(value, np.ndarray):
            if hasattr(value, "filled"):
                raise TypeError(f"{name} is a masked array: pass {name}.filled(0) instead")
            return np.asarray(value)
        if name == "out" or not hasattr(value, "__array__"):
            raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
        return np.asarray(value)

    def unwrap(self, array: Array) -> Any:
        """The array itself."""
        return array

    def require(self, name: str, layout: Layout) -> None:
        """Refuse an array larger than memory, which the system might grant and then not back."""
        if layout.nbytes > _MODEST_BYTES and layout.nbytes > (memory := memory_limit()):
            raise MemoryError(
                f"{name} of shape {layout.shape} needs {layout.nbytes / 2**30:,.1f} GiB, "
                f"but there are {memory / 2**30:,.1f} GiB of memory"
            )

    def empty(self, layout: Layout) -> Array:
        """A new array."""
        if layout.nbytes < _ALIGNED_BYTES:
            if layout.axes is None:
                return np.empty(layout.shape, layout.dtype)
            return np.ndarray(layout.shape, layout.dtype, None, 0, layout.strides)
        memory = np.empty(layout.nbytes + _CACHE_LINE, np.uint8)
        offset = -memory.ctypes.data % _CACHE_LINE
        return np.ndarray(layout.shape, layout.dtype, memory, offset, layout.strides)

    def aligned(self, array: Array) -> bool:
        """Whether the array's address suits its element type."""
        return bool(array.flags.aligned)

    def writable(self, array: Array) -> bool:
        """Whether the array may be written."""
        return bool(array.flags.writeable)

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays share memory."""
        try:
            return np.shares_memory(first, second, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        """Copy `source`, or zero if it is None."""
        if source is None:
            destination.fill(0)
        elif negate:
            np.negative(source, out=destination)
        else:
            np.copyto(destination, source)

    def launch(
        self,
        kernel: Kernel,
        arrays: Sequence[Array | None],
        layouts: Sequence[Layout],
        threads: int | None,
    ) -> None:
        """Run a kernel on dense arrays."""
        kernel.run(self.pointers(kernel, arrays, layouts), threads)

    def pointers(
        self, kernel: Kernel, arrays: Sequence[Array | None], layouts: Sequence[Layout]
    ) -> list[Any]:
        """Pointers that keep their arrays alive. The buffer protocol insists on C order."""
        ffi, elements = kernel.library.ffi, kernel.elements
        pointers = []
        for index, array in enumerate(arrays):
            if array is None:
                pointers.append(ffi.NULL)
            elif (axes := layouts[index].axes) is None:
                pointers.append(ffi.from_buffer(elements, array))
            else:
                pointers.append(ffi.from_buffer(elements, array.transpose(axes)))
        return pointers

    def synchronize(self) -> None:
        """Nothing: a launch returns when its kernel has finished."""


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
