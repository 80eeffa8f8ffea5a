"""Python's signal handlers, run in the middle of a long pass so that Ctrl-C stops it.

The pass calls back ten times a second, and Python runs its pending handlers on entering any
function. If one raises, the pass stops and its caller gets the exception. If not, it goes on.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from _cffi_backend import FFI

from . import threads
from .workspace import Kept

#: What handlers have raised during the pass that is running.
_raised: list[BaseException] = []

#: The workspaces that no pass is using. A handler may itself convolve, and then needs another.
_idle: list[Kept] = []


def reach_this_thread() -> bool:
    """Whether this is the thread that runs signal handlers."""
    return threading.get_ident() == threading.main_thread().ident


@cache
def should_stop() -> Any:
    """The C function for a problem's field of that name."""
    ffi: Any = FFI()

    def remember(kind: object, error: BaseException, traceback: object) -> None:
        _raised.append(error)

    try:
        return ffi.callback("int (void *)", lambda _: bool(_raised), error=1, onerror=remember)
    except MemoryError:  # the system forbids making code at run time, so passes run to their end
        return ffi.NULL


def run(call: Callable[[Kept], None], stand_in: threads.StandIn | None = None) -> None:
    """Call a pass that asks `should_stop`, on this thread or on its stand-in."""
    kept = _idle.pop() if _idle else Kept()
    try:
        if stand_in is None:
            call(kept)
        else:
            stand_in.run(partial(call, kept), _raised.append)
    finally:
        _idle.append(kept)
        if _raised:
            first, _raised[:] = _raised[0], ()
            raise first from None
