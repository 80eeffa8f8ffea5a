"""What all tables of C share: numbering their rows, and writing one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)

#: Fewer elements than this, times the work on each, are done sooner than a second thread starts.
WORTH_THREADS = 2**16


def number(table: dict[_Key, int], key: _Key) -> int:
    """The key's row, which is new if the table lacks it."""
    return table.setdefault(key, len(table))


def braces(*values: object) -> str:
    """A C initializer."""
    return "{" + ", ".join(str(int(v) if isinstance(v, bool) else v) for v in values) + "}"


@dataclass
class Runs(Generic[_Key]):
    """An array in C that holds runs of rows, and each distinct run once."""

    rows: list[_Key] = field(default_factory=list)
    _starts: dict[tuple[_Key, ...], int] = field(default_factory=dict)

    def start(self, run: list[_Key]) -> int:
        """Where the run begins."""
        if (key := tuple(run)) not in self._starts:
            self._starts[key] = len(self.rows)
            self.rows += run
        return self._starts[key]
