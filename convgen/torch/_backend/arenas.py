"""The scratch memory of compiled parts, which holds nothing from one pass to the next.

A usual arena is the kernels' workspace. One that is too large to be kept there would cost its page
faults in every pass. So it is kept here, and the system may take its pages back between passes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from convgen.runtime import pages, workspace

Pass = Callable[..., int]


def in_arena(run: Pass, size: int) -> Pass:
    """`run`, with a pointer to `size` bytes of the calling thread's as its first argument."""
    if size <= workspace.KEPT_BYTES:
        return lambda *rest: run(workspace.kept.reserve(size)[0], *rest)
    return partial(_shared.setdefault(None, _Large()).call, run, size)


class _Large(threading.local):
    """Each thread's largest arena."""

    array = np.empty(0, np.uint8)

    def call(self, run: Pass, size: int, *rest: Any) -> int:
        if self.array.size < size:
            self.array = np.empty(size, np.uint8)
        try:
            return run(workspace.pointer(self.array), *rest)
        finally:
            pages.allow_reclaiming(self.array.ctypes.data, size)


#: All parts share one, which goes with the last of them.
_shared: WeakValueDictionary[None, _Large] = WeakValueDictionary()
