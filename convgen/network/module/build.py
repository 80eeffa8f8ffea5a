"""A network's module: its library, its Python face and its first weights, in one folder."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convgen.compiler import modules, paths, stages
from convgen.compiler.emit.package import runtime_files, wrapped
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc, host
from convgen.compiler.toolchain.builder import Progress
from convgen.network.ir.network import Network
from convgen.network.module.runtime import INITIAL
from convgen.network.module.sources import Compiled, compiled
from convgen.network.module.state import initial_file
from convgen.network.stages import Observer

#: Unless told otherwise, a module can use this machine's cores, and at least this many.
_LEAST_THREADS = 8


def build(
    program: Network,
    spec: Spec,
    out: Path,
    *,
    threads: int | None = None,
    source_only: bool = False,
    progress: Progress | None = None,
    observe: Observer | None = None,
) -> Compiled:
    """Generate the module `out/<spec.name>`."""
    if spec.openmp and not source_only and not cc.has_openmp(cc.find()):
        stages.warn_serial()
        spec = replace(spec, openmp=False)
    threads = (threads or max(_LEAST_THREADS, host.cores())) if spec.openmp else 1
    command = _command(program, spec, threads)
    made = compiled(program, spec, threads, observe)
    face = (paths.PACKAGE / "network" / "module" / "runtime.py").read_text(encoding="utf-8")
    python = {
        "__init__.py": render("network/module/__init__.py.j2", spec, command=command),
        "_network.py": face.replace("from convgen.runtime", "from ._runtime"),
        **runtime_files("library", "threads"),
    }
    toolchain = stages.toolchain(spec, generic=source_only)
    about = "A network's training passes"
    whole = wrapped(
        spec, made.sources, toolchain, command, python, data=[INITIAL], description=about
    )
    data = {INITIAL: initial_file(program.state)}
    module = stages.Rendered(spec, whole)
    modules.install(module, out, source_only=source_only, progress=progress, data=data)
    return made


def _command(program: Network, spec: Spec, threads: int) -> str:
    """What makes the module again. The user's own text is left out, since it goes into comments."""
    is_partial = any(weight.role == "frozen" for weight in program.state.weights)
    words = [
        f"convgen build --model FILE --name {spec.name}",
        *(
            f"--input-shape {','.join(map(str, port.shape))}"
            for port in program.inputs
            if port.shape
        ),
        "--train PATTERN..." * is_partial,
        "--input-grad" * program.input_grad,
        f"--algorithm {spec.algorithm}" * (spec.algorithm != "auto"),
        f"--isa {' '.join(spec.isas)}",
        f"--threads {threads}" if spec.openmp else "--no-openmp",
    ]
    return " ".join(filter(None, words))
