"""A network's module: its library, its Python face and its first weights, in one folder."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from convgen.compiler import modules, paths, stages
from convgen.compiler.emit import manifest
from convgen.compiler.emit.package import runtime_files, wrapped
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc, host
from convgen.compiler.toolchain.builder import Progress
from convgen.network.ir.network import Network
from convgen.network.module import wasm
from convgen.network.module.options import Options
from convgen.network.module.python.network import INITIAL
from convgen.network.module.report import report as report_lines
from convgen.network.module.sources import compiled
from convgen.network.module.state import has_run, initial_file
from convgen.network.stages import Observer

__all__ = ["Options", "build"]

#: Unless told otherwise, a module can use this machine's cores, and at least this many.
_LEAST_THREADS = 8


def build(
    program: Network,
    options: Options,
    *,
    progress: Progress | None = None,
    observe: Observer | None = None,
    report: Callable[[str], object] | None = None,
) -> Path:
    """Generate a network's module, and return its folder. `report` is told each line of one."""
    spec, source_only, threads = options.spec, options.source_only, options.threads
    _keep_saved_state(options.folder / INITIAL)
    if spec.openmp and not source_only and not cc.has_openmp(cc.find()):
        stages.warn_serial()
        spec = replace(spec, openmp=False)
    is_native = spec.target == "cpu"
    threads = (threads or max(_LEAST_THREADS, host.cores())) if is_native else 1
    command = _command(program, spec, threads)
    # WebAssembly is one more instruction set to the kernels.
    made = compiled(program, replace(spec, target="cpu"), threads, observe, has_files=is_native)
    toolchain = stages.toolchain(spec, generic=source_only)
    data = {INITIAL: initial_file(made.network.state)}
    if is_native:
        python = _python(spec, command, program.fixed_by)
        about = "A network's training passes" if program.trains else "A network's forward pass"
        whole = wrapped(
            spec, made.sources, toolchain, command, python, data=data, description=about
        )
    else:
        whole = wasm.package(spec, made, toolchain, command, data)
    module = stages.Rendered(spec, whole)
    out = options.folder.parent
    folder = modules.install(module, out, source_only=source_only, progress=progress, data=data)
    importlib.invalidate_caches()  # or this process may remember that there was no such module
    if report:
        for line in report_lines(made, None if source_only else folder / spec.library):
            report(line)
    return folder


def _keep_saved_state(path: Path) -> None:
    """Refuse to overwrite what a user saved in the place of the model's own weights."""
    if not path.is_file():
        return
    data = path.read_bytes()
    written = json.loads(path.with_name(manifest.FILE).read_bytes()).get("digests", {})
    if manifest.digest(data) != written[path.name] if path.name in written else has_run(data):
        raise ValueError(
            f"{str(path)!r} has been saved over since the last build, and this one would replace "
            "it; move it elsewhere or delete it"
        )


def _python(spec: Spec, command: str, fixed_by: str) -> dict[str, str]:
    """The package's Python files."""
    cause = ascii(fixed_by or "an operator counts or mixes the samples")
    face = render("network/module/__init__.py.j2", spec, command=command, fixed_by=cause)
    files = {"__init__.py": face}
    for path in sorted((paths.PACKAGE / "network" / "module" / "python").glob("*.py")):
        text = path.read_text(encoding="utf-8")
        files[f"_network/{path.name}"] = text.replace("from convgen.runtime", "from .._runtime")
    return files | runtime_files("library", "ndarrays")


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
        "--train PATTERN..." * is_partial if program.trains else "--inference",
        "--input-grad" * program.input_grad,
        f"--algorithm {spec.algorithm}" * (spec.algorithm != "auto"),
    ]
    native = [f"--isa {' '.join(spec.isas)} --threads {threads}", "--no-openmp" * (not spec.openmp)]
    words += native if spec.target == "cpu" else [f"--target {spec.target}"]
    return " ".join(filter(None, words))
