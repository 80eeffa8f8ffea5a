"""Generated modules on disk: their names, and putting one in place whole or not at all."""

from __future__ import annotations

import json
import keyword
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from convgen.compiler import stages
from convgen.compiler.emit import manifest
from convgen.compiler.plan.isa import ISAS, PORTABLE, SIMD128
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import builder, cc, host
from convgen.compiler.toolchain.tools import OBJECT_FOLDER

if TYPE_CHECKING:
    from convgen.compiler.emit.layers import KnownLayer

_NAME = re.compile(r"[A-Za-z](?:[A-Za-z0-9_]{0,62}[A-Za-z0-9])?")

#: What a module imports, or is used with.
_PACKAGES = frozenset(
    {"cffi", "convgen", "cupy", "jinja2", "ml_dtypes", "numpy", "pycparser", "sympy", "torch"}
)

#: With `-I` and `-L`, a module's header or library would hide the system's.
_C_NAMES = frozenset(
    {"c", "m", "dl", "rt", "gcc", "gomp", "omp", "pthread", "cuda", "cudart", "features"}
    | {"float", "limits", "stdbool", "stddef", "stdint", "stdio", "stdlib", "unistd"}
    # These prefix names in the sources,
    | {"find_saved", "has", "load_with", "make", "tell", "tile", "transposed"}
    | {"f", "r", "w", "x"}  # and these the macros of <unistd.h>, such as R_OK
)


def build(
    spec: Spec, out: Path, *, source_only: bool = False, progress: builder.Progress | None = None
) -> Path:
    """Generate the module `out/<spec.name>`, and return that folder.

    An earlier module there is replaced, but files that were added to it are kept.
    """
    from convgen.compiler.emit.package import package

    destination(spec.name, out)
    stages.toolchain(spec, generic=source_only)  # a missing compiler is reported at once
    rendered = stages.render(spec) if source_only else stages.render_for_host([spec])[0]
    if rendered.spec != spec:
        stages.warn_serial()
    toolchain = stages.toolchain(rendered.spec, generic=source_only)
    sources = package(rendered.spec, rendered.sources, toolchain)
    whole = stages.Rendered(rendered.spec, sources)
    return install(whole, out, source_only=source_only, progress=progress)


def build_layers(
    spec: Spec,
    layers: Sequence[KnownLayer],
    out: Path,
    *,
    source_only: bool = False,
    progress: builder.Progress | None = None,
) -> Path:
    """`build` for known layers. Of `spec`'s variants only the passes count, and no geometry."""
    from convgen.compiler.emit.layers import functions_of, module

    destination(spec.name, out)
    functions = functions_of(spec, layers)
    if spec.target == "cpu" and spec.openmp and not source_only and not cc.has_openmp(cc.find()):
        stages.warn_serial()
        spec = replace(spec, openmp=False)
    toolchain = stages.toolchain(spec, generic=source_only)
    frozen = stages.freeze(spec, [function.frozen for function in functions])
    whole = stages.Rendered(spec, module(spec, functions, frozen, toolchain))
    return install(whole, out, source_only=source_only, progress=progress)


def install(
    module: stages.Rendered,
    out: Path,
    *,
    source_only: bool = False,
    progress: builder.Progress | None = None,
    data: Mapping[str, bytes] | None = None,
) -> Path:
    """Compile a whole module and put it in its folder under `out`, with the files of `data`."""
    spec, sources, data = module.spec, module.sources, data or {}
    folder = destination(spec.name, out)
    files = manifest.all_files(spec, [*sources.files, *data])
    if folder.exists():
        _added_files(folder, files)  # refuse before the long part

    with tempfile.TemporaryDirectory(prefix="convgen-") as temporary:
        draft = Path(temporary)
        for name, content in data.items():
            (draft / name).write_bytes(content)
        if source_only:
            builder.write_files(draft, sources.files)
        else:
            stages.compile_into({draft: module}, progress, static=spec.target != "wasm")
        _publish(draft, destination(spec.name, out), files)
    return folder


def destination(name: str, out: Path) -> Path:
    """The absolute folder of a module. Raises `ValueError` unless we may write one there."""
    if reason := objection(name):
        raise ValueError(f"--name is {name!r}, but {reason}; a name such as my_conv works")
    out = Path(os.path.realpath(out))
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise ValueError(f"--out is {str(out)!r}, but {str(nearest)!r} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"--out is {str(out)!r}, but you may not write to {str(nearest)!r}")
    folder = out / name
    if os.path.lexists(folder) and _generated_files(folder) is None:
        raise ValueError(
            f"{str(folder)!r} exists and is not a folder that convgen wrote; "
            "move it away, or choose another --name or --out"
        )
    return folder


def isas(names: Sequence[str], source_only: bool) -> tuple[str, ...]:
    """The instruction sets to build for: `names`, or without any all that the compiler has."""
    wanted = {ISAS[name].architecture for name in names} - {PORTABLE.architecture}
    if SIMD128.name in names:
        raise ValueError(f"--isa {SIMD128.name} is WebAssembly's; use --model and --target wasm")
    if len(wanted) > 1:
        raise ValueError(f"--isa mixes architectures ({', '.join(names)}); build a module for each")
    if source_only:
        return tuple(names or (isa.name for isa in host.isas_of(host.architecture())))
    compiler = cc.find()
    architecture = cc.architecture(compiler)
    if wanted - {architecture}:
        raise ValueError(
            f"--isa {names[0]} is for {wanted.pop()}, but {compiler[0]} builds for {architecture}; "
            "set CC to a cross-compiler, or use --source-only"
        )
    return tuple(names or (isa.name for isa in host.isas_of(architecture)))


def objection(name: str) -> str | None:
    """Why a module cannot have this name, if it cannot."""
    if not _NAME.fullmatch(name):
        return (
            "it must be up to 64 ASCII letters, digits and underscores, "
            "start with a letter and not end with an underscore"
        )
    if keyword.iskeyword(name):
        return "that is a Python keyword"
    if name in sys.stdlib_module_names or name in _PACKAGES:
        return "it would hide the Python module of that name"
    if name.lower() in _C_NAMES:
        return "it would collide with a C header, library or function"
    return None


def _generated_files(folder: Path) -> frozenset[str] | None:
    """What convgen wrote in `folder`, or `None` if the folder is somebody else's."""
    if folder.is_symlink() or not folder.is_dir():
        return None
    if not any(folder.iterdir()):
        return frozenset()
    try:
        fields = json.loads((folder / manifest.FILE).read_bytes())
        return frozenset(fields["files"]) if fields["generator"] == "convgen" else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _added_files(folder: Path, new_files: Collection[str]) -> list[Path]:
    """What a user put into an earlier module. Raises `ValueError` if a new file needs its place."""
    generated = _generated_files(folder) or frozenset()
    our_folders = {str(parent) for name in generated for parent in Path(name).parents}
    needed = {str(path) for name in new_files for path in (Path(name), *Path(name).parents)}
    added = []

    def visit(current: Path) -> None:
        for path in current.iterdir():
            name = str(path.relative_to(folder))
            is_folder = path.is_dir() and not path.is_symlink()
            if is_folder and (name in our_folders or name == OBJECT_FOLDER):
                visit(path)
            elif (name in generated and not is_folder) or _is_by_product(name):
                continue
            elif name in needed:
                raise ValueError(f"{str(path)!r} is not convgen's, but is in its way; move it")
            else:
                added.append(Path(name))

    visit(folder)
    return added


def _is_by_product(name: str) -> bool:
    """Whether Python or the module's Makefile made it."""
    path = Path(name)
    return path.name == "__pycache__" or (str(path.parent), path.suffix) == (OBJECT_FOLDER, ".o")


def _publish(draft: Path, folder: Path, new_files: Collection[str]) -> None:
    """Assemble the module beside its place, where a rename cannot fail half way."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        new, old = Path(temporary, "new"), Path(temporary, "old")
        new.mkdir()
        mode = new.stat().st_mode  # the user's default, where the draft's is private
        shutil.copytree(draft, new, dirs_exist_ok=True)
        new.chmod(mode)
        try:
            if folder.exists():
                for name in _added_files(folder, new_files):
                    _copy(folder / name, new / name)
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
