"""`convgen doctor`: what this machine has, and how to mend what it lacks."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

import typer

from convgen.cli.cache import summary
from convgen.compiler.toolchain import cache_folder, host
from convgen.compiler.toolchain.tools import ToolchainError

_COLOURS = {"ok": "green", "optional": None, "warning": "yellow", "error": "red"}


@dataclass(frozen=True)
class _Finding:
    text: str
    state: str = "ok"


def doctor() -> None:
    """Check the compiler, OpenMP, the instruction set and the cache."""
    host.require_supported_system()
    checks = {
        "Compiler": _compiler,
        "OpenMP": _openmp,
        "Instruction set": _instruction_set,
        "Cache": _cache,
        "CUDA compiler": _cuda,
        "PyTorch": _pytorch,
    }
    findings = {title: _run(check) for title, check in checks.items()}
    for title, finding in findings.items():
        state = typer.style(f"{finding.state:9}", fg=_COLOURS[finding.state])
        typer.echo(f"{title:16} {state} {finding.text}")
    if any(finding.state == "error" for finding in findings.values()):
        raise typer.Exit(2)


def _run(check: Callable[[], _Finding]) -> _Finding:
    try:
        return check()
    except (ToolchainError, ValueError, OSError) as error:
        return _Finding(str(error), "error")


def _compiler() -> _Finding:
    from convgen.compiler.toolchain import cc

    command = cc.find()
    if not cc.works(command):
        return _Finding(f"{shlex.join(command)} cannot build C. {cc.INSTALL_COMPILER}", "error")
    return _Finding(f"{shlex.join(command)}: {cc.version(command) or 'of unknown version'}")


def _openmp() -> _Finding:
    from convgen.compiler.toolchain import cc

    if _run(_compiler).state != "ok":
        return _Finding("unknown until there is a compiler", "warning")
    if not cc.has_openmp(cc.find()):
        return _Finding(f"missing, so kernels use one thread. {cc.INSTALL_OPENMP}", "warning")
    setting = os.environ.get("OMP_NUM_THREADS")
    return _Finding(f"cores: {host.cores()}" + (f", OMP_NUM_THREADS={setting}" if setting else ""))


def _instruction_set() -> _Finding:
    runnable = ", ".join(isa.name for isa in host.runnable_isas())
    return _Finding(f"{host.best_isa().name} (this {host.architecture()} runs {runnable})")


def _cache() -> _Finding:
    store = cache_folder.configured()
    root = typer.format_filename(store.root)
    try:
        cache_folder.prepare(store.root)
        tempfile.TemporaryFile(dir=store.root).close()
    except OSError as error:
        return _Finding(f"{root}: {error.strerror or error}. {cache_folder.ADVICE}", "warning")
    return _Finding(f"{root}: {summary(store.entries())}")


def _cuda() -> _Finding:
    from convgen.compiler.toolchain import nvcc

    try:
        return _Finding(nvcc.find()[0])
    except ToolchainError as error:
        return _Finding(str(error), "optional")


def _pytorch() -> _Finding:
    try:
        return _Finding(metadata.version("torch"))
    except metadata.PackageNotFoundError:
        return _Finding(
            "only convgen.torch and `convgen bench` need it: pip install torch", "optional"
        )
