"""The stages of the compiler, in order.

    derive     symbolic/     the one relation   -> sizes, tap ranges, phases, transforms
    plan       plan/         a Spec             -> the kernels and tiles that it needs
    emit       emit/         relations, plans   -> C or CUDA text, by way of templates/
    compile    toolchain/    text               -> lib<name>.so, in a module or the cache
    load       ../runtime/   that folder        -> a Library to call

The first three are imported only when something has to be built, so a warm start is quick.
"""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from convgen.compiler.emit import manifest
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cache_folder, cc, host, keys, wasm
from convgen.compiler.toolchain.tools import Toolchain, ToolchainError
from convgen.runtime.library import PARSED_DECLARATIONS, Library, parse_declarations

if TYPE_CHECKING:
    from convgen.compiler.emit.rendering import Sources
    from convgen.compiler.plan.passes import Frozen, Pass
    from convgen.compiler.toolchain.builder import Progress


@dataclass(frozen=True)
class Rendered:
    """A library as text. `spec` is the one asked for, less OpenMP if the compiler has none."""

    spec: Spec
    sources: Sources


def toolchain(spec: Spec, *, generic: bool = False) -> Toolchain:
    """The commands that build `spec`: here, or if `generic` on a machine we know nothing of."""
    if spec.target == "cuda":
        from convgen.compiler.toolchain import nvcc

        return nvcc.toolchain(spec, generic=generic)
    if spec.target == "wasm":
        return wasm.toolchain(generic=generic)
    return cc.toolchain(spec, generic=generic)


def render(spec: Spec) -> Rendered:
    """Derive, schedule and render: the target's kernels, then the interface that they share."""
    from convgen.compiler.emit.interface import interface

    if spec.target == "cuda":
        from convgen.compiler.emit.cuda import kernels
    else:
        from convgen.compiler.emit.cpu import kernels
    return Rendered(spec, kernels(spec) + interface(spec))


def freeze(spec: Spec, passes: Sequence[Pass]) -> Frozen:
    """Plan passes that are known in full, and render just what their plans need."""
    frozen: Frozen = import_module(f"convgen.compiler.emit.{spec.target}").freeze(spec, passes)
    return frozen


def render_for_host(specs: Sequence[Spec]) -> list[Rendered]:
    """`render`, as serial code if this machine's compiler turns out to lack OpenMP."""
    from concurrent.futures import ThreadPoolExecutor

    if not any(map(_is_threaded, specs)):
        return [render(spec) for spec in specs]
    with ThreadPoolExecutor(1) as pool:  # rendering leaves a core free, so the probe costs nothing
        has_openmp = pool.submit(cc.has_openmp, cc.find())
        rendered = [render(spec) for spec in specs]
    if has_openmp.result():
        return rendered
    return [render(replace(spec, openmp=False) if _is_threaded(spec) else spec) for spec in specs]


def compile_into(
    folders: Mapping[Path, Rendered], progress: Progress | None = None, *, static: bool = False
) -> None:
    """Write each library's sources to its folder, and compile them all. `static` adds archives."""
    from concurrent.futures import ThreadPoolExecutor

    from convgen.compiler.toolchain import builder

    jobs = []
    for folder, rendered in folders.items():
        spec, sources = rendered.spec, rendered.sources
        builder.write_files(folder, {manifest.FILE: manifest.manifest(spec), **sources.files})
        archive = spec.archive if static else None
        jobs.append(builder.Job(folder, spec.library, sources.units, toolchain(spec), archive))
    with ThreadPoolExecutor(1) as pool:
        native = {folder: it.spec for folder, it in folders.items() if it.spec.target != "wasm"}
        parsed = [pool.submit(_parse_header, folder, spec) for folder, spec in native.items()]
        builder.build(jobs, progress)
    for future in parsed:
        future.result()


def cached(specs: Sequence[Spec]) -> list[Path]:
    """Each library's folder in the cache, built if it is missing.

    A CPU spec that names no instruction set gets this processor's best. Only a missing
    library needs a compiler.
    """
    specs = [_with_isa(spec) for spec in specs]
    try:
        names = [keys.key(spec, toolchain(spec)) for spec in specs]
    except ToolchainError:
        # Where the compiler is gone, as in a slim container, what any compiler built will do.
        found = [folder for spec in specs if (folder := cache_folder.find(keys.stem(spec)))]
        if len(found) < len(specs):
            raise
        return found
    by_name = dict(zip(names, specs, strict=True))

    def fill(drafts: Mapping[str, Path]) -> None:
        missing = [by_name[name] for name in drafts]
        _announce(missing)
        compile_into(dict(zip(drafts.values(), render_for_host(missing), strict=True)))

    folders = cache_folder.ensure(names, fill)
    for spec, folder in zip(specs, folders, strict=True):
        if _is_threaded(spec) and not json.loads((folder / manifest.FILE).read_bytes())["openmp"]:
            warn_serial()
    return folders


def load(specs: Sequence[Spec]) -> list[Library]:
    """Each library, from the cache and ready to call."""
    return [Library(folder) for folder in cached(specs)]


def warn_serial() -> None:
    """Say, once a process, that the compiler has no OpenMP."""
    _warn_serial(cc.find())


def _parse_header(folder: Path, spec: Spec) -> None:
    """Parse the C declarations once, while the compilers run, instead of at every start."""
    header = (folder / f"{spec.name}.h").read_text(encoding="utf-8")
    (folder / PARSED_DECLARATIONS).write_text(parse_declarations(header), encoding="utf-8")


def _is_threaded(spec: Spec) -> bool:
    return spec.target == "cpu" and spec.openmp


def _with_isa(spec: Spec) -> Spec:
    if spec.target != "cpu" or spec.isas:
        return spec
    return replace(spec, isas=(host.best_isa().name,))


def _announce(specs: Sequence[Spec]) -> None:
    if os.environ.get("CONVGEN_QUIET", "") in ("", "0") and sys.stderr:
        kinds = dict.fromkeys(f"{spec.dims}-D {', '.join(spec.dtypes)}" for spec in specs)
        message = f"convgen: compiling {' and '.join(kinds)} kernels; later runs reuse them"
        print(message, file=sys.stderr, flush=True)


@cache
def _warn_serial(command: tuple[str, ...]) -> None:
    warnings.warn(
        f"{command[0]} has no OpenMP, so convgen's kernels use one thread. {cc.INSTALL_OPENMP}",
        RuntimeWarning,
        stacklevel=2,
    )
