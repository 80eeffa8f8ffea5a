"""The libraries behind `convgen.Conv`: built into the cache when a pass first needs them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from convgen.compiler import stages
from convgen.compiler.plan.spec import (
    ALL_VARIANTS,
    LEAST_FFT_TAPS,
    MAX_TRANSFORM_DIMS,
    Spec,
    Variant,
)
from convgen.compiler.toolchain.tools import NoCompilerError
from convgen.runtime import tuning
from convgen.runtime.device import Device, on_gpu
from convgen.runtime.kernel import Kernel, Request
from convgen.runtime.library import Library
from convgen.runtime.names import DTYPE_SUFFIXES, REAL_DTYPES
from convgen.runtime.sources import Source

#: Passes that share kernels share a library. The keys are values of `Variant.result`.
_FAMILIES = {"g": "data", "x": "data", "w": "weight", "bias": "weight"}

#: A pass of fewer multiplications gains too little from the FFT to wait for its kernels.
_LEAST_FFT_WORK = 1 << 22


@cache
def spec_for(target: str, dims: int, dtype: str, variant: Variant, tf32: bool = False) -> Spec:
    """The library that holds a pass. It suits any geometry, so new layers compile nothing."""
    family, real = _FAMILIES[variant.result], REAL_DTYPES[dtype]
    tf32 = tf32 and (target, real) == ("cuda", "float32")
    return Spec(
        f"conv{dims}d_{target}_{family}_{'tf32' if tf32 else DTYPE_SUFFIXES[real]}",
        dims,
        target,
        (real,),
        tuple(other for other in ALL_VARIANTS if _FAMILIES[other.result] == family),
        tf32=tf32,
        fft=False,
    )


def every_spec(target: str, dims: int, dtype: str) -> list[Spec]:
    """All the libraries that passes of one rank and dtype may ask for on this machine."""
    specs = [spec_for(target, dims, dtype, v, tf32) for v in ALL_VARIANTS for tf32 in (False, True)]
    if target == "cuda":
        return [replace(spec, archs=_gpu_archs()) for spec in dict.fromkeys(specs)]
    specs = list(dict.fromkeys(specs))
    return specs + [with_fft(spec) for spec in specs if dims <= MAX_TRANSFORM_DIMS]


def with_fft(spec: Spec) -> Spec:
    """The same library with the FFT kernels, which only large kernels wait for."""
    return replace(spec, name=f"{spec.name}_fft", fft=True)


def may_take_fft(request: Request) -> bool:
    """Whether the FFT could be the kernel of a request on the CPU."""
    problem = request.problem
    if problem.dims > MAX_TRANSFORM_DIMS or request.algorithm not in ("auto", "tune"):
        return request.algorithm == "fft"
    positions = math.prod(problem.input_size if problem.transposed else problem.output_size)
    work = problem.batch * positions * math.prod(problem.weight_shape)
    taps = math.prod(problem.kernel_size) / math.prod(problem.stride)
    return taps >= LEAST_FFT_TAPS and work >= _LEAST_FFT_WORK


def _gpu_archs() -> tuple[str, ...]:
    from convgen.compiler.toolchain import nvcc

    return nvcc.present_archs()


class OnDemand(Source):
    """Every library there can be. CUDA ones are built for this machine's GPUs only."""

    def __init__(self) -> None:
        self._loaded: dict[str, Library] = {}

    def _for_machine(self, spec: Spec) -> Spec:
        return replace(spec, archs=_gpu_archs()) if spec.target == "cuda" else spec

    def libraries(
        self,
        target: str,
        dims: int,
        dtype: str,
        transposed: bool,
        grads: Sequence[str],
        tf32: bool = False,
    ) -> Mapping[str, Library]:
        """The library of each of `grads`. Those that are missing are built side by side."""
        specs = {
            grad: spec_for(target, dims, dtype, Variant(grad, transposed), tf32) for grad in grads
        }
        return dict(zip(specs, self._load(list(specs.values())), strict=True))

    def _load(self, specs: Sequence[Spec]) -> list[Library]:
        missing = {spec.name: spec for spec in specs if spec.name not in self._loaded}
        if missing:
            # Threads that race here meet in the cache, as processes do.
            built = stages.load([self._for_machine(spec) for spec in missing.values()])
            self._loaded.update(zip(missing, built, strict=True))
        return [self._loaded[spec.name] for spec in specs]

    def _with_fft(self, library: Library, request: Request) -> Library:
        variant = Variant(request.grad, request.problem.transposed)
        spec = with_fft(spec_for("cpu", request.problem.dims, request.dtype, variant))
        # Without a compiler, "auto" does without. A compiler that fails is reported.
        with contextlib.suppress(*() if request.algorithm == "fft" else (NoCompilerError,)):
            (library,) = self._load([spec])
        return library

    def kernel(
        self, library: Library, request: Request, device: Device, threads: int | None
    ) -> Kernel:
        """The kernel that the planner chooses, or with "tune" the one that is quickest."""
        if device.target == "cpu" and may_take_fft(request):
            library = self._with_fft(library, request)
        if request.algorithm == "tune":
            request = tuning.quickest(library, request, device, threads)
        return Kernel(library, request, threads)

    def device(self, values: Mapping[str, Any], workspace: Any) -> Device:
        """A GPU's if any of the arrays is on one, and else the host's."""
        if not any(map(on_gpu, values.values())):
            return super().device(values, workspace)
        from convgen.runtime import gpu

        return gpu.device(values, workspace, emulate=False)
