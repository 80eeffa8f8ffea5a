"""The private parts of PyTorch that the switch relies on, and a test that they still hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

_F = TypeVar("_F", bound=Callable[..., Any])
_private: Any = torch._C

_GEOMETRY = "stride padding dilation transposed output_padding groups"
_FLAGS = "benchmark deterministic cudnn_enabled allow_tf32"
_ARGUMENTS = {
    "_convolution": f"input weight bias {_GEOMETRY} {_FLAGS}",
    "convolution_backward": f"grad_output input weight bias_sizes {_GEOMETRY} output_mask",
    "_convolution_double_backward": f"ggI ggW ggb gO weight self {_GEOMETRY} output_mask",
}


class Geometry(NamedTuple):
    """The arguments that PyTorch's convolution operators share. A list of one serves all axes."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class Flags(NamedTuple):
    """cuDNN's settings, as `aten::_convolution` takes them."""

    benchmark: bool
    deterministic: bool
    enabled: bool
    allow_tf32: bool


def cudnn_flags() -> Flags:
    """The settings in `torch.backends.cudnn`, but quicker, and by either interface for TF32."""
    return Flags(
        _private._get_cudnn_benchmark(),
        _private._get_cudnn_deterministic() or _private._get_deterministic_algorithms(),
        _private._get_cudnn_enabled(),
        _private._get_fp32_precision_getter("cuda", "conv") == "tf32",
    )


def result_format(
    input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
) -> torch.memory_format:
    """The memory format that PyTorch would give its results. Raises for what it would refuse."""
    backend = _private._select_conv_backend(input, weight, bias, *geometry)
    if weight.ndim == 3:
        # PyTorch runs 1-D layers as images of height one, on a contiguous input.
        input, weight = input.contiguous().unsqueeze(2), weight.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(input, weight, backend)


def uses_onednn() -> bool:
    """`torch.backends.mkldnn.enabled`, on which the results' format depends, but quicker."""
    return bool(_private._get_mkldnn_enabled())


def stock_kernel(operator: str, key: str, device: str = "CPU") -> Callable[..., Any]:
    """The kernel that an operator has now, to fall back on once it is overridden."""
    kernel = torch.library.get_kernel(f"aten::{operator}", key)
    keys = _private.DispatchKeySet(getattr(_private.DispatchKey, device))
    return lambda *arguments: kernel.call_boxed(keys, *arguments)


def _keys(*names: str) -> int:
    """The bits of a set of dispatch keys."""
    sets = (_private.DispatchKeySet(getattr(_private.DispatchKey, name)) for name in names)
    return reduce(or_, (int(each.raw_repr()) for each in sets))


_BEYOND_CPU, _BEYOND_CUDA = (
    ~_keys(device, f"Autograd{device}", f"Autocast{device}", "ADInplaceOrView", "BackendSelect")
    for device in ("CPU", "CUDA")
)


def is_plain(first: Any, second: Any, third: Any) -> bool:
    """Whether these are ordinary tensors of one kind of device, which only autograd follows.

    Every subclass, lazy view, mode, tracer and transform shows as a dispatch key. The third may be
    None.
    """
    tensors = (first, second) if third is None else (first, second, third)
    if is_compiling() or forward_ad._current_level >= 0 or has_torch_function(tensors):
        return False
    keys = _private._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            return False
        keys |= _private._dispatch_keys(tensor).raw_repr()
    return not (keys & _BEYOND_CPU and keys & _BEYOND_CUDA)


def hidden_from_dynamo(function: _F) -> _F:
    """Stop torch.compile from tracing a kernel that eager code reaches inside a compiled region.

    `torch.compiler.disable` does the same, but imports the compiler and wraps every call.
    """
    with suppress(AttributeError, TypeError):  # tracing it costs time, but changes no result
        frames = _private._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(function.__code__, skip)
    return function


def constant_to_dynamo(function: _F) -> _F:
    """`torch.compiler.assume_constant_result`, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@cache
def difference() -> str | None:
    """How this PyTorch differs from what the switch needs, if it does."""
    try:
        return _first_difference()
    except Exception as error:  # Private parts promise nothing, not even how they fail.
        return f"{type(error).__name__}: {error}"


def _first_difference() -> str | None:
    for operator, expected in _ARGUMENTS.items():
        arguments = getattr(torch.ops.aten, operator).default._schema.arguments
        if [argument.name for argument in arguments] != expected.split():
            return f"aten::{operator} takes other arguments"
    uses_onednn()
    cudnn_flags()
    convolution = stock_kernel("_convolution", "CPU")
    geometry = Geometry([1], [0], [1], False, [0], 1)
    weight = torch.ones(2, 2, 2, 2, dtype=torch.float32, device="cpu")
    for layout in (torch.contiguous_format, torch.channels_last):
        image = weight.new_ones(2, 2, 3, 3).contiguous(memory_format=layout)
        result = convolution(image, weight, None, *geometry, False, False, False, False)
        if not result.is_contiguous(memory_format=result_format(image, weight, None, geometry)):
            return "its results have another memory format than it announces"
    return None
