"""The scratch memory of CPU kernels: one buffer for each Python thread, kept between calls.

Fresh memory costs a page fault for each page, which is more than many passes take.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from _cffi_backend import FFI

#: A larger workspace grows with the images, so it is not worth holding on to.
_KEPT_BYTES = 256 << 20

_ffi: Any = FFI()


class _Kept(threading.local):
    buffer: tuple[Any, int] = (_ffi.NULL, 0)


kept = _Kept()


def reserve(size: int) -> tuple[Any, int]:
    """A pointer to at least `size` bytes, which live as long as it does, and their number."""
    if size <= kept.buffer[1]:
        return kept.buffer
    if size > _KEPT_BYTES:
        return _ffi.from_buffer(np.empty(size, np.uint8)), size
    kept.buffer = _Kept.buffer  # so that the old and the new are never held together
    kept.buffer = (_ffi.from_buffer(np.empty(size, np.uint8)), size)
    return kept.buffer
