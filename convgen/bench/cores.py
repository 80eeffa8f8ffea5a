"""A model of a compiled network's step on more cores than this machine has.

One thread runs every task of a team of that size, and times it. A parallel region then counts as
its longest share, plus a barrier. Shared caches and memory bandwidth are not modelled.
"""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from convgen.bench.networks import COMPILED
from convgen.bench.results import Settings
from convgen.bench.routes import Workload, build_module
from convgen.compiler.emit.rendering import Unit
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import builder, cc

HEADING = "model            one core, ms  modelled, ms  barriers  speed-up"

#: About what libgomp takes to start 16 spinning threads and to join them.
BARRIER_SECONDS = 2e-6

_ROUNDS = 5

#: Threads take their next task with this builtin, so that is where one task ends.
_HOOK = """void task_taken(void);
#define __atomic_fetch_add(...) (task_taken(), __atomic_fetch_add(__VA_ARGS__))
"""


@dataclass(frozen=True)
class Row:
    """One model's forward and backward pass."""

    model: str
    alone_seconds: float
    seconds: float
    barriers: int

    @property
    def ratio(self) -> float:
        """The modelled speed-up over one core."""
        return self.alone_seconds / self.seconds

    def __str__(self) -> str:
        return (
            f"{self.model:15}  {self.alone_seconds * 1e3:12.4g}  {self.seconds * 1e3:12.4g}"
            f"  {self.barriers:8}  {self.ratio:7.1f}x"
        )


def measure(name: str, cores: int, settings: Settings, batch_size: int | None) -> Row:
    """The least of a few rounds, for one core and for `cores` in turns."""
    work = Workload.of(COMPILED[name], batch_size, settings.dtype)
    ffi: Any = cffi.FFI()
    ffi.cdef(
        "size_t state_bytes(void), arena_bytes(void);"
        "double step_seconds(void *, void *, const char *, void *, void *, void *, int, long *);"
    )
    with tempfile.TemporaryDirectory(prefix="convgen-bench-") as out:
        folder = Path(out, "net")
        build_module(work, settings, folder, "--threads", str(cores), "--source-only")
        library = ffi.dlopen(str(_compiled(folder)))
        memory = [
            np.zeros(size, np.uint8) for size in (library.state_bytes(), library.arena_bytes())
        ]
        arrays = [work.batch.numpy(), work.grad_output.numpy().copy(), work.grad_output.numpy()]
        weights, barriers = bytes(folder / "initial.state"), ffi.new("long *")
        arguments = *map(ffi.from_buffer, memory), weights, *map(ffi.from_buffer, arrays)
        times = [
            [library.step_seconds(*arguments, threads, barriers) for threads in (1, cores)]
            for _ in range(_ROUNDS)
        ]
    alone, shared = np.min(times, axis=0)
    if min(alone, shared) < 0:
        raise ValueError(f"a step of {name} failed with status {-min(alone, shared):.0f}")
    return Row(name, alone, shared + barriers[0] * BARRIER_SECONDS, barriers[0])


def _compiled(folder: Path) -> Path:
    team = Path(__file__).with_name("team.c").read_text()
    builder.write_files(folder, {"team.c": team, "hook.h": _HOOK})
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*.c"))
    spec = Spec("team", 1, openmp=False)
    units = [Unit(path, ("-include", "hook.h")) for path in paths]
    builder.build([builder.Job(folder, spec.library, units, cc.toolchain(spec))])
    return folder / spec.library
