"""Locks that let one process build an entry while the others wait for it.

They only save work: entries appear by rename, so the cache is right without them. Each is one
byte of an empty file, held by the operating system, which lets go when its holder dies.
"""

from __future__ import annotations

import os
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

#: A holder may have been suspended. After this many seconds we build for ourselves.
_PATIENCE = 120.0

# Such locks belong to the process, and closing the file drops them all, so threads take turns.
_turn = threading.RLock()


def _reset_turn() -> None:
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_turn)


@dataclass(frozen=True)
class Locks:
    """An open lock file. What is taken stays taken until it is closed."""

    descriptor: int

    def take(self, key: str) -> bool:
        """Take a key's lock if no other process holds it."""
        import fcntl

        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(key))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self, key: str) -> None:
        """Give a key's lock back early."""
        import fcntl

        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, _byte(key))

    def wait_for(self, keys: list[str]) -> None:
        """Take all the keys' locks, or go on without those that cannot be had."""
        deadline = time.monotonic() + _PATIENCE
        try:
            for key in sorted(keys):
                while not self.take(key) and time.monotonic() < deadline:
                    time.sleep(0.02)
        except OSError:
            return  # some network file systems have no locks


def _byte(key: str) -> int:
    return zlib.crc32(key.encode()) >> 1


@contextmanager
def opened(path: Path) -> Iterator[Locks]:
    """Open the lock file at `path`, making it if need be."""
    with _turn:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            yield Locks(descriptor)
        finally:
            os.close(descriptor)
