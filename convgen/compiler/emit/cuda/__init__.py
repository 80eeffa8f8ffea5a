"""The CUDA target: kernels, their launcher, and the emulator that runs both on the host."""

from __future__ import annotations

from convgen.compiler import paths
from convgen.compiler.emit.cuda.catalogue import SUPPORT, catalogue
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import gpus
from convgen.runtime.names import DTYPE_SUFFIXES

__all__ = ["emulator", "kernels"]


def kernels(spec: Spec) -> Sources:
    """The sources that define form.h's functions for a GPU, or for the emulator.

    >>> sources = kernels(Spec("conv3d_cuda", dims=3, target="cuda"))
    >>> "src/kernels/dense.cuh" in sources.files
    True
    """
    catalogues = {dtype: catalogue(spec, dtype) for dtype in spec.kernel_dtypes}
    files = _folder(spec, "kernels") | _folder(spec, "plan") | _folder(spec, "launch")
    for dtype, listed in catalogues.items():
        header = f"src/kernels_{DTYPE_SUFFIXES[dtype]}.cuh"
        files[header] = render("cuda/kernels.cuh.j2", spec, dtype=dtype, units=listed.units)
        for path, members in listed.units.items():
            files[path] = render("cuda/unit.cu.j2", spec, dtype=dtype, kernels=members)
    files["src/launcher.cu"] = render(
        "cuda/launcher.cu.j2",
        spec,
        catalogues=catalogues,
        support_roles=list(SUPPORT),
        target=f"emulated sm_{_newest(spec)}" if spec.emulate else " ".join(spec.archs),
    )
    sources = Sources(files, tuple(Unit(path) for path in files if path.endswith(".cu")))
    return sources + emulator(spec) if spec.emulate else sources


def emulator(spec: Spec) -> Sources:
    """What a host compiler needs beside the kernels. It plays `spec`'s newest architecture."""
    files = _folder(spec, "emulator", architecture=_newest(spec))
    return Sources(files, tuple(Unit(path) for path in files if path.endswith(".cpp")))


def _newest(spec: Spec) -> int:
    return max(map(gpus.number, spec.archs), default=80)


def _folder(spec: Spec, folder: str, **values: object) -> dict[str, str]:
    templates = sorted((paths.templates() / "cuda" / folder).glob("*.j2"))
    return {
        f"src/{folder}/{template.stem}": render(f"cuda/{folder}/{template.name}", spec, **values)
        for template in templates
    }
