"""What the switch was asked to take, and the kinds of layer that it leaves to PyTorch anyway."""

from __future__ import annotations

import math
import platform
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import torch

import convgen
from convgen.runtime.arguments import flag
from convgen.runtime.names import DTYPE_SUFFIXES
from convgen.runtime.problem import Problem

Dtypes = torch.dtype | str | Iterable[torch.dtype | str] | None
Passes = str | Iterable[str] | None

#: The gradients behind each name. The bias goes with the weight, since PyTorch computes the
#: weight's gradient whenever it is asked for the bias's.
_PASSES = {
    "forward": {"forward"},
    "input": {"input"},
    "weight": {"weight", "bias"},
    "backward": {"input", "weight", "bias"},
}

#: From this many channels on both sides of a group, a layer's time is in its matrix products.
_DENSE_CHANNELS = 16

#: Where strided depthwise layers crossed over on Zen 5: taps, and windows along the last axis.
_MANY_TAPS, _FEW_WINDOWS = 100, 20


class Setting(NamedTuple):
    """The arguments of `enable`, checked. `None` stands for all."""

    algorithm: str = "auto"
    dtypes: frozenset[str] | None = None
    grads: frozenset[str] | None = None
    cuda: bool = False

    @classmethod
    def of(cls, algorithm: str, dtypes: Dtypes, passes: Passes, cuda: bool) -> Setting:
        """Names a wrong argument now, and not in the first layer."""
        convgen.Conv(algorithm=algorithm)
        names = _chosen("passes", passes, _PASSES)
        grads = None if names is None else frozenset().union(*(_PASSES[name] for name in names))
        return cls(algorithm, _chosen("dtypes", dtypes, DTYPE_SUFFIXES), grads, flag("cuda", cuda))

    def takes(self, dtype: str) -> bool:
        """Whether layers of this dtype are enabled."""
        return self.dtypes is None or dtype in self.dtypes

    def exclusion(self, grad: str, dtype: str) -> str | None:
        """Why the caller keeps a pass from our kernels, if so."""
        if not self.takes(dtype):
            return "its dtype is not enabled"
        if self.grads is not None and grad not in self.grads:
            return "this pass is not enabled"
        return None


def _chosen(argument: str, given: Any, known: Iterable[str]) -> frozenset[str] | None:
    if given is None:
        return None
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = frozenset(str(value).removeprefix("torch.") for value in values)
    if not names or not names.issubset(known):
        raise ValueError(f"{argument}={given!r} must be one or more of {', '.join(known)}")
    return names


def pytorch_is_faster(problem: Problem, grad: str, dtype: str, last: bool) -> str | None:
    """Why "auto" leaves a pass to PyTorch, if it does. `last` says that the layer is channels-last.

    Nothing but the problem and the processor may count, so that a layer's bits are always the same.
    """
    narrowest = min(problem.in_channels, problem.out_channels) // problem.groups
    if reason := onednn_is_faster(dtype, narrowest):
        return reason
    reads_windows = grad == ("input" if problem.transposed else "forward")
    if (
        last
        and reads_windows
        and dtype == "float32"
        and _barely_slides(problem)
        and _has_onednn_on_x86()
    ):
        return "oneDNN is faster for large strided depthwise kernels, channels-last"
    return None


def onednn_is_faster(dtype: str, channels: int) -> str | None:
    """Why a layer with at least these channels on both sides of a group is left, if it is."""
    if dtype == "bfloat16" and channels >= _DENSE_CHANNELS and _has_unused_bfloat16():
        return "oneDNN has faster instructions for dense bfloat16 layers on this processor"
    return None


def _barely_slides(problem: Problem) -> bool:
    """Whether a depthwise layer has many taps, in blocks that are too short or slide too little."""
    if not problem.in_channels == problem.out_channels == problem.groups >= _DENSE_CHANNELS:
        return False
    windows = (problem.input_size if problem.transposed else problem.output_size)[-1]
    stride, large = problem.stride[-1], math.prod(problem.kernel_size) > _MANY_TAPS
    return problem.dims > 1 and large and (stride >= 4 or (stride > 1 and windows <= _FEW_WINDOWS))


@cache
def _has_onednn_on_x86() -> bool:
    available: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return available and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def _has_unused_bfloat16() -> bool:
    """Whether oneDNN multiplies bfloat16 with instructions that our kernels do without."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    if platform.machine().lower() in ("aarch64", "arm64"):
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    # Our kernels use the dot products of AMD's processors, which alone have SSE4a.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.cpu._is_avx512_bf16_supported() and not capabilities.get("sse4a", False)
