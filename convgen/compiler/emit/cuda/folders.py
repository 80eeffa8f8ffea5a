"""The CUDA templates that are rendered a folder at a time."""

from __future__ import annotations

from collections.abc import Iterable

from convgen.compiler import paths
from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import gpus


def folder(
    spec: Spec, name: str, files: Iterable[str] | None = None, **values: object
) -> dict[str, str]:
    """Those `files` of `templates/cuda/<name>`, or all of them, by their path in a module."""
    if files is None:
        files = [path.stem for path in (paths.templates() / "cuda" / name).glob("*.j2")]
    return {
        f"src/{name}/{file}": render(f"cuda/{name}/{file}.j2", spec, machine=machine, **values)
        for file in sorted(files)
    }


def emulator(spec: Spec) -> Sources:
    """What a host compiler needs beside the kernels. It plays `spec`'s newest architecture."""
    files = folder(spec, "emulator", architecture=_newest(spec))
    return Sources(files, tuple(Unit(path) for path in files if path.endswith(".cpp")))


def target(spec: Spec) -> str:
    """What a plan says that it is for."""
    return f"emulated sm_{_newest(spec)}" if spec.emulate else " ".join(spec.archs)


def _newest(spec: Spec) -> int:
    return max(map(gpus.number, spec.archs), default=80)
