"""Which folder the kernel cache is in, and the private one that stands in when it is unusable."""

from __future__ import annotations

import atexit
import functools
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from convgen.compiler.toolchain.cache import Cache, Fill
from convgen.compiler.toolchain.permissions import exposed_folder

ADVICE = "Set CONVGEN_CACHE_DIR to a folder that only you can write."

_DEFAULT_LIMIT_MIB = 1024


def configured() -> Cache:
    """The cache that `CONVGEN_CACHE_DIR` and `CONVGEN_CACHE_SIZE` describe. It may not exist."""
    folder = os.environ.get("CONVGEN_CACHE_DIR")
    if not folder:
        import platformdirs

        folder = platformdirs.user_cache_dir("convgen")
    return Cache(Path(os.path.realpath(os.path.expanduser(folder))), _limit())


def prepare(root: Path) -> None:
    """Make the folder, and raise `OSError` unless it is safe and possible to load code from it."""
    for folder in reversed((root, *root.parents)):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    if exposed := exposed_folder(root):
        raise OSError(f"other users can write to {exposed}")
    if os.statvfs(root).f_flag & getattr(os, "ST_NOEXEC", 0):
        raise OSError("its file system is mounted noexec")


def find(stem: str) -> Path | None:
    """`Cache.find` on the configured cache, if it is safe to load from."""
    cache = configured()
    try:
        prepare(cache.root)
        return cache.find(stem)
    except OSError:
        return None


def ensure(keys: Sequence[str], fill: Fill) -> list[Path]:
    """`Cache.ensure` on the configured cache or, failing that, on a temporary one."""
    cache = configured()
    try:
        prepare(cache.root)
        if cache.root not in _unwritable or all(map(cache.has, keys)):
            return cache.ensure(keys, fill)
    except OSError as error:
        if cache.root not in _unwritable:
            _unwritable.add(cache.root)
            warnings.warn(
                f"convgen cannot use the cache folder {cache.root}: {error.strerror or error}. "
                "Kernels go to a temporary folder, so every process compiles them again. " + ADVICE,
                RuntimeWarning,
                stacklevel=2,
            )
    spare = _temporary_folder()
    prepare(spare)
    return Cache(spare, cache.limit).ensure(keys, fill)


#: Folders that have failed once, so that neither the warning nor a doomed build is repeated.
_unwritable: set[Path] = set()


@functools.cache
def _temporary_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="convgen-")).resolve()
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child shares its parent's folder
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _limit() -> int:
    setting = os.environ.get("CONVGEN_CACHE_SIZE") or str(_DEFAULT_LIMIT_MIB)
    try:
        mebibytes = float(setting)
    except ValueError:
        mebibytes = math.nan
    if not 0 <= mebibytes < math.inf:
        raise ValueError(f"CONVGEN_CACHE_SIZE is {setting!r}; give a number of MiB, such as 500")
    return int(mebibytes * 2**20)
