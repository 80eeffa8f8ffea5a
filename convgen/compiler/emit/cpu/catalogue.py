"""The list of CPU kernels. Each is the file `templates/cpu/kernels/<family>/<stem>.h.j2`."""

from __future__ import annotations

import math
from collections.abc import Callable

from convgen.compiler.emit.cpu.machine import Machine
from convgen.compiler.emit.cpu.needs import Needs
from convgen.compiler.plan.spec import LEAST_FFT_TAPS, MAX_TRANSFORM_DIMS, Spec

#: Passes that share their kernels, by what they compute; see `Variant.result`.
FAMILIES = {"data": ("g", "x"), "weight": ("w", "bias")}

_MAX_STRIP_TAPS = 49

#: Whether a library needs a kernel. It may say no only if the kernel's `applies` never says yes.
Needed = Callable[[Spec, Machine], bool]


def _always(spec: Spec, machine: Machine) -> bool:
    return True


def _several_taps(spec: Spec, machine: Machine) -> bool:
    return spec.taps > 1


def _spreads_windows(spec: Spec, machine: Machine) -> bool:
    return "x" in spec.results and _several_taps(spec, machine)


def _long_windows(spec: Spec, machine: Machine) -> bool:
    return "x" in spec.results and (spec.kernel_size is None or spec.kernel_size[-1] >= 4)


def _few_taps(spec: Spec, machine: Machine) -> bool:
    return math.prod(spec.kernel_size or ()) <= _MAX_STRIP_TAPS


def _groups_fit(spec: Spec, machine: Machine) -> bool:
    return machine.lanes >= 4 and _few_taps(spec, machine)


def _winograd(spec: Spec, machine: Machine) -> bool:
    wanted = spec.dims <= MAX_TRANSFORM_DIMS and spec.algorithm in ("auto", "winograd")
    return wanted and _several_taps(spec, machine)


def _fft(spec: Spec, machine: Machine) -> bool:
    taps = math.prod(spec.kernel_size) / math.prod(spec.stride or ()) if spec.kernel_size else None
    weighed = spec.algorithm == "auto" and spec.fft and (taps is None or taps >= LEAST_FFT_TAPS)
    possible = spec.dims <= MAX_TRANSFORM_DIMS and not machine.is_portable
    return possible and (weighed or spec.algorithm == "fft")


def _pairs(spec: Spec, machine: Machine) -> bool:
    return machine.pairing is not None


def _bias(spec: Spec, machine: Machine) -> bool:
    return "bias" in spec.results


#: The first of a family runs any problem.
KERNELS: dict[str, dict[str, Needed]] = {
    "data": {
        "dense": _always,
        "planar": _always,
        "patches": _spreads_windows,
        "col2im": _spreads_windows,
        "overlaps": _long_windows,
        "depthwise": _always,
        "stencil": _few_taps,
        "grouped": _groups_fit,
        "winograd": _winograd,
        "unpacked": _always,
        "fft": _fft,
    },
    "weight": {
        "bias": _bias,
        "dense": _always,
        "im2col": _several_taps,
        "planar": _always,
        "depthwise": _always,
        "stencil": _few_taps,
        "grouped": _groups_fit,
        "winograd": _winograd,
        "patches": _always,
        "paired": _pairs,
        "fft": _fft,
    },
}


#: Each of these files has a second kernel, in which each task packs its own part of the weight.
_STREAMING = {("data", "dense"), ("data", "winograd")}


def kernel_names(spec: Spec, family: str, machine: Machine) -> dict[str, list[str]]:
    """The C names of the kernels that a library's planner may choose, by their file's stem."""
    return {
        stem: [stem, f"{stem}_streaming"] if (family, stem) in _STREAMING else [stem]
        for stem, is_needed in KERNELS[family].items()
        if is_needed(spec, machine)
    }


def needs_of(spec: Spec, machine: Machine) -> Needs:
    """What a general library holds besides its kernels."""
    return Needs(guards=_winograd(spec, machine), pairs="bfloat16" in spec.kernel_dtypes)
