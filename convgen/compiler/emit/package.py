"""The files that make a library's sources a Python package, and rebuild it without Python."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from convgen.compiler import paths
from convgen.compiler.emit import manifest
from convgen.compiler.emit.build_files import build_files
from convgen.compiler.emit.rendering import Sources, render
from convgen.compiler.plan.spec import GRADS, Spec
from convgen.compiler.toolchain.tools import Toolchain

_RUNTIME_FOLDER = "_runtime"


def package(spec: Spec, library: Sources, toolchain: Toolchain) -> Sources:
    """A whole module: the library's sources and everything around them."""
    command = build_command(spec)
    source = "gpu" if spec.target == "cuda" else "sources"
    stacks = {"float16", "bfloat16"} & set(spec.dtypes)
    python = {
        **runtime_files("functional", source, *["stacking"] * bool(stacks)),
        "__init__.py": render("python/__init__.py.j2", spec, command=command, source=source),
        "grad.py": _source("grad.py").replace("from .runtime.", f"from .{_RUNTIME_FOLDER}."),
    }
    return wrapped(spec, library, toolchain, command, python)


def wrapped(
    spec: Spec,
    library: Sources,
    toolchain: Toolchain,
    command: str,
    python: Mapping[str, str],
    *,
    data: Mapping[str, bytes] | None = None,
    description: str | None = None,
) -> Sources:
    """A library and its Python files, with what builds and installs them. `data` has others."""
    description = description or f"{spec.dims}-D convolution passes"
    files = {
        **library.files,
        **python,
        "pyproject.toml": render("python/pyproject.toml.j2", spec, description=description),
        "hatch_build.py": render("python/hatch_build.py.j2", spec),
        **build_files(spec, library, toolchain, command),
    }
    files[manifest.FILE] = manifest.listing(spec, files, data or {})
    return Sources(files, library.units)


def build_command(spec: Spec) -> str:
    """The command that generates a module, with no flag that it can do without."""
    grads = [grad for grad in GRADS if any(variant.grad == grad for variant in spec.variants)]
    kinds = {variant.transposed for variant in spec.variants}
    values = {
        "--dims": str(spec.dims),
        "--target": spec.target != "cpu" and spec.target,
        "--name": spec.name,
        "--dtype": spec.dtypes != ("float32",) and " ".join(spec.dtypes),
        "--grad": len(grads) < len(GRADS) and " ".join(grads),
        "--transposed": kinds == {True},
        "--no-transposed": kinds == {False},
        "--kernel-size": "x".join(map(str, spec.kernel_size or ())),
        "--stride": "x".join(map(str, spec.stride or ())),
        "--dilation": "x".join(map(str, spec.dilation or ())),
        "--algorithm": spec.algorithm != "auto" and spec.algorithm,
        "--isa": " ".join(spec.isas),
        "--arch": " ".join(spec.archs),
        "--no-openmp": spec.target == "cpu" and not spec.openmp,
        "--emulate": spec.emulate,
        "--tf32": spec.tf32,
    }
    flags = (
        flag if value is True else f"{flag} {value}" for flag, value in values.items() if value
    )
    return " ".join(("convgen build", *flags))


def _source(name: str) -> str:
    return (paths.PACKAGE / name).read_text(encoding="utf-8")


def runtime_files(*modules: str) -> dict[str, str]:
    """Copies of some modules of `convgen.runtime`, and of all that they import at their tops.

    What a function imports is optional, and has to be named.
    """
    root = paths.PACKAGE / "runtime"
    texts = {root / "__init__.py": '"""The part of the runtime that this module uses."""\n'}
    waiting = [root / name.replace(".", "/") for name in modules]
    while waiting:
        module = waiting.pop()
        path = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
        if path in texts or not path.exists():  # then it names a function of its package
            continue
        texts[path] = path.read_text(encoding="utf-8")
        waiting.append(path.parent)
        for node in ast.parse(texts[path]).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                names = [node.module] if node.module else [each.name for each in node.names]
                waiting += [path.parents[node.level - 1] / name for name in names]
    return {f"{_RUNTIME_FOLDER}/{path.relative_to(root)}": text for path, text in texts.items()}
