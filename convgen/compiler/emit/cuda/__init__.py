"""The CUDA target: kernels, their launcher, and the emulator that runs both on the host."""

from __future__ import annotations

from convgen.compiler.emit.cuda.catalogue import SUPPORT, catalogue
from convgen.compiler.emit.cuda.folders import emulator, folder, target
from convgen.compiler.emit.cuda.frozen import freeze
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.runtime.names import DTYPE_SUFFIXES

__all__ = ["emulator", "freeze", "kernels"]


def kernels(spec: Spec) -> Sources:
    """The sources that define form.h's functions for a GPU, or for the emulator.

    >>> sources = kernels(Spec("conv3d_cuda", dims=3, target="cuda"))
    >>> "src/kernels/dense.cuh" in sources.files
    True
    """
    catalogues = {dtype: catalogue(spec, dtype) for dtype in spec.kernel_dtypes}
    files = folder(spec, "kernels", tensor_cores=True) | folder(spec, "plan")
    files |= folder(spec, "launch", ["queue.h", "run.h"])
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
        target=target(spec),
    )
    sources = Sources(files, tuple(Unit(path) for path in files if path.endswith(".cu")))
    return sources + emulator(spec) if spec.emulate else sources
