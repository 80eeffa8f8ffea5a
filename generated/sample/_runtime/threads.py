"""How many threads a call may use."""

from __future__ import annotations

import os
from pathlib import Path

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


_forked = _inherited_openmp()


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def count(asked: int | None) -> int:
    """The count to pass to C, where 0 is OpenMP's default.

    A forked child gets one: its OpenMP runtime would wait for ever for its parent's threads.
    """
    return 1 if _forked else asked or 0
