"""The cache key: a digest of everything that a library's bytes depend on.

It hashes the generator's files, not their output, so that a warm start need not render anything.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from convgen.compiler import paths
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain.tools import Toolchain

KEY_DIGITS = 24
_TOOL_DIGITS = 8


def key(spec: Spec, toolchain: Toolchain) -> str:
    """A library's name in the cache. This starts no process."""
    programs = sorted({word for tool in toolchain.tools for word in tool.command})
    return stem(spec) + _digest(_TOOL_DIGITS, toolchain, [*map(_identity, programs)])


def stem(spec: Spec) -> str:
    """How a library's name starts, whichever compiler built it."""
    system = (platform.system(), platform.machine(), _c_library())
    digest = _digest(KEY_DIGITS - _TOOL_DIGITS, _generator_digest(spec.target), spec, system)
    return f"{spec.name}-{digest}"


def _digest(digits: int, *parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:digits]


def generator_files(target: str) -> Iterator[Path]:
    """The files whose contents decide what is emitted for a target."""
    compiler, templates = paths.PACKAGE / "compiler", paths.templates()
    yield compiler / "stages.py"
    yield from (paths.PACKAGE / "runtime" / name for name in ("names.py", "relations.py"))
    yield from sorted((compiler / "emit").glob("*.py"))
    for folder in (compiler / "symbolic", compiler / "plan", compiler / "emit" / target):
        yield from sorted(folder.rglob("*.py"))
    for folder in (templates / "interface", templates / target):
        yield from sorted(path for path in folder.rglob("*") if path.is_file())


@cache
def _generator_digest(target: str) -> str:
    digest = hashlib.sha256()
    for path in generator_files(target):
        content = path.read_bytes()
        digest.update(os.fsencode(f"{path.name} {len(content)}\n") + content)
    return digest.hexdigest()


def _identity(word: str) -> tuple[str, int, int] | None:
    """What changes when a program is upgraded. Asking for its version would cost a process."""
    found = shutil.which(word)
    if not found:
        return None
    status = os.stat(found)
    return os.path.realpath(found), status.st_size, status.st_mtime_ns


def _c_library() -> str | None:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return None
