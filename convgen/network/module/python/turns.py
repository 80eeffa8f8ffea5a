"""One call at a time on a network, whatever threads, forks and signal handlers do."""

from __future__ import annotations

import os
import threading
import weakref

#: A fork holds this while it waits for its turns, so that busy threads cannot overtake it for ever.
_gate = threading.RLock()
_all: weakref.WeakSet[Turns] = weakref.WeakSet()
_forking: list[Turns] = []


class Turns:
    """A lock that a fork waits for, so that the child gets a whole network and can use it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _gate:
            _all.add(self)

    def next(self) -> threading.RLock:
        """The lock, for a call that changes the network. One that only reads just takes it."""
        if self.lock._is_owned():  # type: ignore[attr-defined]
            raise RuntimeError(
                "a signal handler has interrupted this network, and may only save it"
            )
        with _gate:
            return self.lock


def _before_fork() -> None:
    _gate.acquire()
    for turns in list(_all):
        turns.lock.acquire()
        _forking.append(turns)


def _after_fork() -> None:
    while _forking:
        _forking.pop().lock.release()
    _gate.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
