"""The results of a check: one JSON object a line, on disk as soon as it is known."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import Any

#: Has `stage`, `case` and `status`, and whatever the case measured.
Record = dict[str, Any]

FAULTS = ("failed", "crashed", "hung")
STATUSES = ("passed", *FAULTS, "skipped", "unfinished")

#: A child's record follows this, on a line that other output may have begun.
_MARK = "\x1econvgen-record "
_START = b'{"stage": '


def announce(record: Record) -> None:
    """Hand a record to the parent process."""
    print(_MARK + json.dumps(record), flush=True)


def announced(line: str) -> Record | None:
    """The record in a line of a child's output, if there is one."""
    _, found, text = line.partition(_MARK)
    return dict(json.loads(text)) if found else None


class Journal:
    """Appends to `path`, which must be new or hold the records of earlier checks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.records: list[Record] = []
        self._lock = threading.Lock()
        with path.open("a+b") as file:
            file.seek(0)
            if file.read(len(_START)) not in (b"", _START):
                raise ValueError(f"{path} holds something else than results: name another --output")

    def add(self, stage: str, record: Record) -> None:
        """Any thread may call this."""
        record = {"stage": stage, **record}
        with self._lock, self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
            self.records.append(record)
