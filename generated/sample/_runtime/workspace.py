"""The scratch memory of CPU kernels: one buffer for each Python thread, kept between calls.

Fresh memory costs a page fault for each page, which is more than many passes take.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from _cffi_backend import FFI

#: A larger workspace grows with the images, so it is not worth holding on to.
KEPT_BYTES = 256 << 20

_ffi: Any = FFI()

#: An array's memory as C takes it. The pointer keeps the array alive.
pointer = _ffi.from_buffer


class Kept(threading.local):
    """The buffer that each thread last needed, as a pointer and a number of bytes."""

    buffer: tuple[Any, int] = (_ffi.NULL, 0)

    def reserve(self, size: int) -> tuple[Any, int]:
        """A pointer to at least `size` bytes, which live as long as it does, and their number."""
        if size <= self.buffer[1]:
            return self.buffer
        if size > KEPT_BYTES:
            return pointer(np.empty(size, np.uint8)), size
        self.buffer = Kept.buffer  # so that the old and the new are never held together
        self.buffer = (pointer(np.empty(size, np.uint8)), size)
        return self.buffer


kept = Kept()
