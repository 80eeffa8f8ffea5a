"""OpenMP's threads in a forked process.

libgomp keeps a team for each thread that has called it. A fork copies the calling thread without
its team, which it would wait for for ever, and nothing tells whether there was one. A new thread
has none and starts its own. So the copied thread never leads a team, and a new one stands in.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from queue import SimpleQueue

#: The bit of a Linux process's flags that says it has forked and not run a new program since.
_FORKED_WITHOUT_EXEC = 0x40


def _inherited_openmp() -> bool:
    """Whether a fork that came before this import may have cut off OpenMP's threads."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if not flags & _FORKED_WITHOUT_EXEC:
            return False
        return b"libgomp" in Path("/proc/self/maps").read_bytes()
    except (OSError, ValueError, IndexError):
        return False


#: The system's number for the thread that a fork has copied. On Linux it is the process's own.
cut_off_thread = os.getpid() if _inherited_openmp() else None


def is_cut_off() -> bool:
    """Whether this thread may have lost a team, and so must run kernels alone."""
    return cut_off_thread is not None and cut_off_thread == threading.get_native_id()


class StandIn:
    """A thread that makes calls for one that is cut off."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        threading.Thread(target=self._serve, name="convgen", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._calls.get()()

    def run(self, call: Callable[[], None], interrupted: Callable[[BaseException], None]) -> None:
        """Wait for `call` to end, since it uses the caller's arrays, whatever handlers raise."""
        outcome: list[BaseException | None] = []
        ended: SimpleQueue[None] = SimpleQueue()

        def report() -> None:
            try:
                call()
                outcome.append(None)
            except BaseException as error:
                outcome.append(error)
            ended.put(None)

        self._calls.put(report)
        while not outcome:
            try:
                ended.get()
            except BaseException as error:
                interrupted(error)
        if outcome[0] is not None:
            raise outcome[0]


@cache
def stand_in() -> StandIn:
    """This process's stand-in."""
    return StandIn()


def _note_fork() -> None:
    global cut_off_thread
    cut_off_thread = threading.get_native_id()
    stand_in.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
