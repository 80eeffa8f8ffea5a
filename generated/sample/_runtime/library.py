"""The loader of every kind of module: general, for known layers, or a network."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from _cffi_backend import FFI

from . import interrupts, threads, workspace

#: The header's declarations, already parsed. Without it they are parsed when a library opens.
PARSED_DECLARATIONS = "_declarations.py"

HOMEBREW_LIBOMP = ("/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")

_T = TypeVar("_T")
_ffi: Any = FFI()


class Library:
    """The shared library in `folder`, described by the manifest and the header beside it.

    It is the file that is there now, even if this process has loaded an earlier one of that name.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()
        self.manifest: dict[str, Any] = json.loads((self.folder / "manifest.json").read_bytes())
        self.name: str = self.manifest["name"]
        self.ffi: Any = _declarations(self.folder, self.name)
        self.file = self.folder / f"lib{self.name}.so"
        opened, self._openmp = _open(self.file)
        self.symbols: Any = self.ffi.dlopen(_ffi.cast("void *", opened._handle))
        self.on_gpu: bool = self.manifest["target"] == "cuda"
        self.constant = cache(self._constant)

    def __repr__(self) -> str:
        return f"Library({str(self.folder)!r})"

    @cached_property
    def default_threads(self) -> Callable[[], int]:
        """A function that tells how many threads a count of 0 means on the thread that calls it."""
        return self._openmp.omp_get_max_threads if self.manifest["openmp"] else lambda: 1

    def _constant(self, name: str) -> int:
        """One of the header's enumerators, such as "reflect" or "bad_workspace"."""
        return int(getattr(self.symbols, f"{self.name}_{name}".upper()))

    def function(self, name: str) -> Any:
        """One of the header's functions, by its name without the module's prefix."""
        return getattr(self.symbols, f"{self.name}_{name}")

    def untyped(self, name: str) -> Any:
        """`function`, for one that returns a status, but taking pointers of any type."""
        function = self.function(name)
        kinds = self.ffi.typeof(function).args
        spelled = ", ".join("void *" if it.kind == "pointer" else it.cname for it in kinds)
        return _ffi.cast(f"int (*)({spelled})", function)

    def status_text(self, status: int) -> str:
        """What a status means."""
        return self.text(self.function("status_text")(status))

    def text(self, pointer: Any) -> str:
        """A C string of the library's."""
        return str(self.ffi.string(pointer).decode()) if pointer else ""

    def run_long(self, call: Callable[[int, workspace.Kept, Any], _T], count: int | None) -> _T:
        """Make a call that Ctrl-C should stop, on `count` threads, even in a forked process.

        `call` gets the thread count to pass on, a workspace, and the C function `should_stop`,
        which may be the null pointer. If a signal's handler raises, so does this.
        """
        cut_off = threads.is_cut_off()
        if not interrupts.reach_this_thread():
            return call(1 if cut_off else count or 0, workspace.kept, _ffi.NULL)
        if cut_off:  # the stand-in has a default of its own
            count = count or self.default_threads()
        stop, results = interrupts.should_stop(), []
        stand_in = threads.stand_in() if cut_off and count != 1 else None
        interrupts.run(lambda kept: results.append(call(count or 0, kept, stop)), stand_in)
        return results[0]


def parse_declarations(header: str) -> str:
    """The text of the file `PARSED_DECLARATIONS`, which saves each process from parsing C."""
    import tempfile

    from cffi import recompiler

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, PARSED_DECLARATIONS)
        recompiler.make_py_source(_parse(header), path.stem, str(path))
        return path.read_text(encoding="utf-8")


def _parse(header: str) -> Any:
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(re.split(r"/\* Declarations (?:begin|end)\. \*/", header)[1])
    return ffi


def _declarations(folder: Path, name: str) -> Any:
    parsed = folder / PARSED_DECLARATIONS
    if not parsed.exists():
        return _parse((folder / f"{name}.h").read_text(encoding="utf-8"))
    namespace: dict[str, Any] = {}
    exec(parsed.read_bytes(), namespace)
    return namespace["ffi"]


def _open(path: Path) -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """The library, and one through which its OpenMP runtime is reached."""
    if not path.exists():
        raise ImportError(f"{path} has not been built: run make in {path.parent}")
    try:
        # clang's code for OpenMP calls functions with this prefix, and gcc's does not.
        is_unlinked = sys.platform == "darwin" and b"__kmpc_" in path.read_bytes()
        runtime = _libomp() if is_unlinked else None
        library = _load(path)
        return library, runtime or library
    except OSError as error:
        missing = re.search(r"lib(gomp|omp|iomp5)\b", str(error))
        if missing is None:
            raise ImportError(f"cannot load {path}: {error}") from error
        raise ImportError(
            f"{path.name} needs the OpenMP runtime {missing[0]}: install it (libgomp1 or libomp5 "
            f"on Debian, libomp in Homebrew), or build the module with --no-openmp. {error}"
        ) from error


def _libomp() -> ctypes.CDLL:
    """The runtime that Apple's clang left unlinked. PyTorch's comes first: two would abort."""
    from importlib.util import find_spec

    torch = find_spec("torch")
    homes = [*((torch and torch.submodule_search_locations) or ()), sys.prefix, *HOMEBREW_LIBOMP]
    found = next(filter(os.path.exists, (f"{home}/lib/libomp.dylib" for home in homes)), None)
    return ctypes.CDLL(found or "libomp.dylib", os.RTLD_GLOBAL)


def _load(path: Path) -> ctypes.CDLL:
    # Unloading a library would take the OpenMP runtime from under its parked threads.
    mode = os.RTLD_LOCAL | os.RTLD_NODELETE
    if not _is_loaded(path):
        return ctypes.CDLL(str(path), mode)
    # dlopen answers a path that it knows without looking at the file, which may have been
    # rebuilt. Under a new path it looks, and loads the file only if it is another one.
    import tempfile

    with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
        link = Path(folder, path.name)
        link.symlink_to(path)
        return ctypes.CDLL(str(link), mode)


def _is_loaded(path: Path) -> bool:
    try:
        ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
