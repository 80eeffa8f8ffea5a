"""Huge pages for the tensors that we return.

glibc maps a large tensor afresh each time, and faulting it in 4 KiB at a time takes longer than
most layers do. NumPy asks for huge pages for that reason, and PyTorch does not.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable
from functools import cache

LARGE = 4 << 20
_ADVICE, _UNNEEDED = (getattr(mmap, name, None) for name in ("MADV_HUGEPAGE", "MADV_FREE"))


def prefer_huge_pages(address: int, size: int) -> None:
    """Advise the system about a new array, if it is large. NumPy's switch turns this off too."""
    if size < LARGE or _ADVICE is None or os.getenv("NUMPY_MADVISE_HUGEPAGE") == "0":
        return
    _advise(address, size, _ADVICE)


def allow_reclaiming(address: int, size: int) -> None:
    """The system may take the pages if it runs short, until they are next written."""
    if _UNNEEDED is not None:
        _advise(address, size, _UNNEEDED)


def _advise(address: int, size: int, advice: int) -> None:
    """About the pages that lie wholly in an array."""
    skipped = -address % mmap.PAGESIZE
    _madvise()(address + skipped, max(size - skipped, 0) // mmap.PAGESIZE * mmap.PAGESIZE, advice)


@cache
def _madvise() -> Callable[[int, int, int], int]:
    function = ctypes.CDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function
