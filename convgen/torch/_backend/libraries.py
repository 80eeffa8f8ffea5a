"""The compiled parts of one variant as a library in the kernel cache."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from convgen.compiler import paths, stages
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cache_folder, cc, host, keys
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.network.frontends.torch.parts import Part
from convgen.network.frontends.torch.recording import spelled
from convgen.network.ir.builder import Constants
from convgen.runtime.library import Library
from convgen.torch._backend.arenas import in_arena

_NEEDS = "parts.json"


@dataclass(frozen=True)
class Entry:
    """One part. `run` takes the rest of the C function's arguments.

    The backward pass `reads` some of the inputs and draws.
    """

    run: Callable[..., int]
    saved_bytes: int
    reads: Sequence[int]


def loaded(parts: Sequence[Part], constants: Constants) -> list[Entry]:
    """Each part, ready to call. They are compiled unless the cache has them."""
    if not parts:
        return []
    spec, threads = Spec("graph", 1, isas=(host.best_isa().name,)), torch.get_num_threads()
    digest = hashlib.sha256(ascii((_generator_digest(), torch.__version__, threads)).encode())
    for part in parts:
        digest.update("\n".join(spelled(part.calls, part.inputs, part.roots)).encode())
    for array in constants.data:
        digest.update(array.tobytes())
    named = replace(spec, name=f"graph_{digest.hexdigest()[:32]}")

    def fill(drafts: Mapping[str, Path]) -> None:
        _build(parts, constants, spec, threads, *drafts.values())

    try:
        key = keys.key(named, stages.toolchain(spec))
    except ToolchainError:
        # Where the compiler is gone, as in a slim container, what any compiler built will do.
        if not (folder := cache_folder.find(keys.stem(named))):
            raise
    else:
        (folder,) = cache_folder.ensure([key], fill)
    library = Library(folder)
    if not library.manifest["openmp"]:
        stages.warn_serial()
    needs, run = json.loads((folder / _NEEDS).read_bytes()), library.function("pass")
    return [
        Entry(partial(in_arena(run, arena_bytes), number), *others)
        for number, (arena_bytes, *others) in enumerate(needs)
    ]


def _build(
    parts: Sequence[Part], constants: Constants, spec: Spec, threads: int, folder: Path
) -> None:
    from convgen.compiler.emit.rendering import Sources, Unit, render
    from convgen.network.emit.library import library
    from convgen.network.passes.memory import LINE
    from convgen.network.stages import scheduled

    with _Progress(sum(len(part.calls) for part in parts)) as progress:
        if not cc.has_openmp(cc.find()):
            spec, threads = replace(spec, openmp=False), 1
        schedules = {f"part_{number}": scheduled(part.graph) for number, part in enumerate(parts)}
        steps = library(schedules, constants, spec, threads, saves=True)
        needs = [
            (
                steps.arena_bytes + LINE,
                steps.saved_bytes[name],
                _read_by(schedule["backward"], part),
            )
            for part, (name, schedule) in zip(parts, schedules.items(), strict=True)
        ]
        entry = "src/network/entry.c"
        files = {
            entry: render("network/backend/entry.c.j2", spec, parts=list(schedules)),
            f"{spec.name}.h": render("network/backend/public.h.j2", spec),
            _NEEDS: json.dumps(needs),
        }
        sources = steps.sources + Sources(files, (Unit(entry),))
        stages.compile_into({folder: stages.Rendered(spec, sources)}, progress)


def _read_by(backward: Sequence[Any], part: Part) -> list[int]:
    homes = (tensor.home for step in backward for tensor in step.reads if tensor.home)
    read, given = (
        {at for space, at in homes if space == "arguments"},
        len(part.inputs) + len(part.draws),
    )
    if read.intersection(range(given, given + len(part.roots))):
        raise RuntimeError("its backward pass reads a result, which the caller may have changed")
    return sorted(read.intersection(range(given)))


@cache
def _generator_digest() -> str:
    """Of the network compiler's files. The key has those of the kernels' generator too."""
    network, digest = paths.PACKAGE / "network", hashlib.sha256(Path(__file__).read_bytes())
    for path in sorted([*network.rglob("*.py"), *(paths.templates() / "network").rglob("*.j2")]):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


class _Progress:
    """One line on the standard error, which a terminal sees counting up."""

    def __init__(self, operators: int) -> None:
        self._text = f"convgen: compiling a graph of {operators} operators; later runs reuse it"
        self._is_shown = os.environ.get("CONVGEN_QUIET", "") in ("", "0") and bool(sys.stderr)
        self._counts = self._is_shown and sys.stderr.isatty()

    def __enter__(self) -> _Progress:
        if self._is_shown:
            print(self._text, end="" if self._counts else "\n", file=sys.stderr, flush=True)
        return self

    def __call__(self, done: int, total: int, _: str) -> None:
        if self._counts:
            print(f"\r{self._text} ({done}/{total})", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._counts:
            print(file=sys.stderr)
