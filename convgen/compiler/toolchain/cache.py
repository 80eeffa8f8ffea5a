"""The kernel cache: a folder of built libraries, each named by its key.

An entry is built in a draft folder, sealed with checksums and renamed into place, so it is either
whole or absent. The folder may hold a user's files too; only names of our own form are touched.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from convgen.compiler.toolchain.keys import KEY_DIGITS
from convgen.compiler.toolchain.permissions import others_can_write

_KEY = rf"\w+-[0-9a-f]{{{KEY_DIGITS}}}"
_ENTRY = re.compile(rf"({_KEY})\.kernels")
_DRAFT = re.compile(rf"({_KEY})\.building-\w+")
_LOCKS = "convgen.locks"
_SEAL = "checksums.json"

#: A lock's holder may have been suspended. After this many seconds we build for ourselves.
_PATIENCE = 120.0

#: Builds a library in each folder, given by key.
Fill = Callable[[Mapping[str, Path]], None]


@dataclass(frozen=True)
class Entry:
    """A cached library: its folder, its bytes on disk, and when it was last loaded."""

    key: str
    folder: Path
    size: int
    used: float


@dataclass(frozen=True)
class Cache:
    """The cache in `root`, which is kept under `limit` bytes."""

    root: Path
    limit: int

    def folder(self, key: str) -> Path:
        """Where an entry is, or will be."""
        return self.root / f"{key}.kernels"

    def has(self, key: str) -> bool:
        """Whether an entry is there, undamaged and ours alone. That counts as using it."""
        if not _is_intact(self.folder(key)):
            return False
        with suppress(OSError):
            os.utime(self.folder(key))
        return True

    def find(self, stem: str) -> Path | None:
        """The sound entry that was used last, of those whose keys start with `stem`."""
        for entry in reversed(self.entries()):
            if entry.key.startswith(stem) and self.has(entry.key):
                return entry.folder
        return None

    def ensure(self, keys: Sequence[str], fill: Fill) -> list[Path]:
        """The entries' folders. Those that are missing are built by one call of `fill`."""
        missing = [key for key in dict.fromkeys(keys) if not self.has(key)]
        if missing:
            self._remove_abandoned_drafts()
            with ExitStack() as held:
                for key in sorted(missing):
                    self._lock(key, held, _PATIENCE)
                self._add([key for key in missing if not self.has(key)], fill)
            self._trim(keep=keys)
        return [self.folder(key) for key in keys]

    def entries(self) -> list[Entry]:
        """Every entry, the least recently used first."""
        found = []
        for key, folder in self._named(_ENTRY):
            with suppress(FileNotFoundError):  # another process may be trimming
                size = sum(path.lstat().st_size for path in folder.rglob("*"))
                found.append(Entry(key, folder, size, folder.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.used)

    def clear(self) -> list[Entry]:
        """Remove every entry, and what killed builds left. Returns the entries."""
        entries = self.entries()
        for entry in entries:
            self._remove(entry.key)
        self._remove_abandoned_drafts()
        return entries

    def _add(self, keys: Sequence[str], fill: Fill) -> None:
        if not keys:
            return
        drafts: dict[str, Path] = {}
        try:
            for key in keys:
                drafts[key] = self._new_draft(key)
            fill(drafts)
            for key, draft in drafts.items():
                _seal(draft)
                self._publish(key, draft)
        finally:
            for draft in drafts.values():
                shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, key: str, draft: Path) -> None:
        if self.folder(key).exists() and not self.has(key):
            self._remove(key)
        try:
            draft.rename(self.folder(key))
        except OSError:
            if not self.has(key):  # otherwise another process was first, with the same bytes
                raise

    def _remove(self, key: str) -> None:
        """Rename before deleting, so that nobody finds half an entry."""
        doomed = self.root / f"{key}.building-{os.urandom(8).hex()}"
        with suppress(FileNotFoundError):
            self.folder(key).rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)

    def _trim(self, keep: Collection[str]) -> None:
        entries = self.entries()
        excess = sum(entry.size for entry in entries) - self.limit
        for entry in entries:
            if excess > 0 and entry.key not in keep:
                self._remove(entry.key)
                excess -= entry.size

    def _remove_abandoned_drafts(self) -> None:
        """A draft whose lock nobody holds was left by a build that was killed."""
        for key, draft in self._named(_DRAFT):
            with ExitStack() as held:
                if self._lock(key, held, 0):
                    shutil.rmtree(draft, ignore_errors=True)

    def _lock(self, key: str, held: ExitStack, seconds: float) -> bool:
        """Whether a key's lock was had. Locks only save work, since entries appear by rename."""
        from filelock import FileLock

        with suppress(OSError):  # a timeout, or a network file system that has no locks
            (self.root / _LOCKS).mkdir(mode=0o700, exist_ok=True)
            held.enter_context(FileLock(self.root / _LOCKS / key, timeout=seconds))
            return True
        return False

    def _new_draft(self, key: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{key}.building-", dir=self.root))

    def _named(self, pattern: re.Pattern[str]) -> list[tuple[str, Path]]:
        if not self.root.is_dir():
            return []
        return [
            (match[1], path)
            for path in self.root.iterdir()
            if (match := pattern.fullmatch(path.name)) and path.is_dir() and not path.is_symlink()
        ]


def _checksums(folder: Path) -> dict[str, str]:
    """Of the files that loading reads, which are those at the top. Sources are only for people."""
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.iterdir()
        if path.is_file()
        and path.suffix in ("", ".so", ".h", ".json", ".py")
        and path.name != _SEAL
    }


def _seal(folder: Path) -> None:
    (folder / _SEAL).write_text(json.dumps(_checksums(folder)))
    for path in folder.iterdir():
        path.chmod(path.stat().st_mode & ~0o022)


def _is_intact(folder: Path) -> bool:
    try:
        if any(others_can_write(path.lstat()) for path in (folder, *folder.iterdir())):
            return False
        return bool(json.loads((folder / _SEAL).read_bytes()) == _checksums(folder))
    except (OSError, ValueError):
        return False
