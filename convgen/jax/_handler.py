"""Building the C function that XLA calls, registering it, and telling it of each pass."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jax

from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cache_folder, cc, host, keys
from convgen.runtime.arrays import dtype_named
from convgen.runtime.kernel import Kernel
from convgen.runtime.names import variant_name

#: One handler serves all three. The names are for whoever reads a program or a profile.
TARGETS = {
    g: f"convgen_{variant_name(g, transposed=False)}" for g in ("forward", "input", "weight")
}

_SOURCES = Path(__file__).with_name("handler")
_SPEC = Spec("xla_handler", 1, openmp=False)


class _Pass(ctypes.Structure):
    """`struct pass` of handler/passes.h."""

    _fields_ = (
        ("key", ctypes.c_int64),
        ("function", ctypes.c_void_p),
        ("status_text", ctypes.c_void_p),
        ("problem", ctypes.c_void_p),
        ("item_size", ctypes.c_int64),
        ("elements", ctypes.c_int64 * 3),
        ("weight", ctypes.c_int64),
        ("weight_rows", ctypes.c_int64),
        ("workspace", ctypes.c_size_t),
        ("threads", ctypes.c_int),
        ("takes_bias", ctypes.c_int),
        ("wants_huge_pages", ctypes.c_int),
        ("calls", ctypes.c_int64),
        ("next", ctypes.c_void_p),
    )


@dataclass(frozen=True, eq=False)
class Counter:
    """How often the handler has run a pass. This also holds all that the handler points to."""

    record: _Pass
    held: object

    def read(self) -> int:
        """The count so far."""
        return int(self.record.calls)


@cache
def load() -> ctypes.CDLL:
    """The handler's library, from the kernel cache and known to XLA."""
    files = {path.name: path.read_text("utf-8") for path in sorted(_SOURCES.glob("*.[ch]"))}
    include = jax.ffi.include_dir()
    header = Path(include, "xla/ffi/api/c_api.h").read_text("utf-8")
    identity = ascii((files, header, platform.machine(), platform.libc_ver()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[: keys.KEY_DIGITS]

    def fill(drafts: Mapping[str, Path]) -> None:
        from convgen.compiler.emit.rendering import Unit
        from convgen.compiler.toolchain import builder

        (folder,) = drafts.values()
        builder.write_files(folder, files)
        unit = Unit("handler.c", ("-pthread", "-isystem", include))
        builder.build([builder.Job(folder, _SPEC.library, [unit], cc.toolchain(_SPEC))])

    (folder,) = cache_folder.ensure([f"{_SPEC.name}-{digest}"], fill)
    library = ctypes.CDLL(str(folder / _SPEC.library), os.RTLD_NOW | os.RTLD_NODELETE)
    for target in TARGETS.values():
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library.convgen_handle), "cpu")
    return library


def add(
    key: int, kernel: Kernel, elements: Sequence[int], weight: int, weight_rows: int
) -> tuple[str, Counter]:
    """Have the handler run `kernel` for `key`. Returns the kernel's name, and its counter.

    The other arguments are the fields of `struct pass`. Calls must not overlap.
    """
    library, ffi, threads = kernel.library, kernel.library.ffi, host.cores()
    run_team = ctypes.cast(load().convgen_run_team, ctypes.c_void_p).value
    problem = ffi.new(ffi.typeof(kernel.problem), kernel.problem[0])
    problem.run_team = ffi.cast(ffi.typeof(problem.run_team), run_team)
    plan = kernel.plan(threads)
    status_text = library.function("status_text")
    record = _Pass(
        key,
        *(int(ffi.cast("uintptr_t", it)) for it in (kernel.function, status_text, problem)),
        dtype_named(kernel.request.dtype).itemsize,
        tuple(elements),
        weight,
        weight_rows,
        plan.workspace,
        threads,
        kernel.request.grad == "forward",
        os.getenv("NUMPY_MADVISE_HUGEPAGE") != "0",
    )
    counter = Counter(record, (kernel, problem))
    # Never freed: XLA may still be running a program while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(counter))
    load().convgen_add_pass(ctypes.byref(record))
    return plan.kernel, counter
