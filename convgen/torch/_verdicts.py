"""The outcomes of races, kept beside the library that ran them and so dropped with it.

Processes only append to the file, and a race's first line holds. So two that race at once, and
every later one, make the same choice and give the same bits.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from convgen.torch._race import Verdict

FILE = "races.txt"


def recalled(folder: Path, race: object, run: Callable[[], Verdict]) -> Verdict:
    """The verdict on a race, whose `repr` says all that it depends on. `run` gives a new one."""
    path, key = folder / FILE, hashlib.sha256(ascii(race).encode()).hexdigest()[:32]
    if known := _read(path, key):
        return known
    verdict = run()
    with suppress(OSError), open(path, "ab", opener=_private) as file:  # a cache may be read-only
        file.write(f"\n{key} {json.dumps(verdict)}".encode())
    return _read(path, key) or verdict


def _private(path: str, flags: int) -> int:
    """The cache distrusts an entry that holds a file which others can write."""
    return os.open(path, flags, 0o644)


def _read(path: Path, key: str) -> Verdict | None:
    with suppress(OSError):
        for rest in path.read_bytes().split(f"\n{key} ".encode())[1:]:
            with suppress(ValueError, TypeError):  # a line that was cut short
                speed, fault = json.loads(rest.partition(b"\n")[0])
                return Verdict(float(speed), str(fault))
    return None
