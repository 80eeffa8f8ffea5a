"""PyTorch's tensors. PyTorch is used only if the caller imported it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .arrays import Array, DType, Form, Layout, dtype_named, name_of
from .device import POINTER, Device, ffi
from .host import HOST
from .names import REAL_DTYPES
from .pages import LARGE, prefer_huge_pages


def is_tensor(value: object) -> bool:
    """Whether `value` is a PyTorch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def dtype_name(tensor: Any) -> str:
    """A tensor's element type as NumPy spells it."""
    return str(tensor.dtype).removeprefix("torch.")


def has_history(tensor: Any) -> bool:
    """Whether autograd or a `torch.func` transform is following this tensor."""
    torch = sys.modules["torch"]
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_tracing() -> bool:
    """Whether `torch.jit.trace` or `make_fx` is recording. Neither sees a call into C."""
    private = sys.modules["torch"]._C
    if private._get_tracing_state() is not None:
        return True
    return bool(
        private._len_torch_dispatch_stack()
        and private._get_dispatch_mode(private._TorchDispatchModeKey.PROXY) is not None
    )


def is_compiling() -> bool:
    """Whether `torch.compile` is reading this code, and not running it."""
    # Calls on NumPy arrays ask too, and must work beside a PyTorch of any age.
    compiler: Any = getattr(sys.modules.get("torch"), "compiler", None)
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def needs_operator(tensor: Any) -> bool:
    """Whether only an operator of PyTorch's can use this tensor, and its address cannot."""
    torch = sys.modules["torch"]
    return bool(
        is_compiling()
        or has_history(tensor)
        or is_tracing()
        or tensor.is_meta
        or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or tensor._is_zerotensor()
    )


def check_dense(name: str, tensor: Any) -> None:
    """Refuse a sparse or nested tensor."""
    if is_compiling():  # which forbids asking in a backward method; the operator checks later
        return
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, but has layout {tensor.layout}")


def key(values: Sequence[Any]) -> tuple[Any, ...] | None:
    """`sources.key` of tensors.

    A tensor's dispatch keys tell all that is unusual about it, such as a lazy conjugation or a
    transform's wrapper. Those that `accept` refuses or changes never get into the cache.
    """
    torch = sys.modules["torch"]
    private = torch._C
    if (
        is_compiling()
        or private._is_tracing()
        or private._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return None
    found: list[Any] = []
    keys_of, recording = private._dispatch_keys, torch.is_grad_enabled()
    try:
        for value in values:
            if value is None:
                found.append(None)
            elif recording and value.requires_grad:
                return None
            else:
                kind = type(value), keys_of(value).raw_repr(), value.get_device()
                found += kind, value.shape, value.stride(), value.dtype
    except (AttributeError, RuntimeError, TypeError):  # no tensor, or one without strides
        return None
    return tuple(found)


@cache
def torch_dtype(dtype: DType) -> Any:
    """PyTorch's dtype for NumPy's."""
    return getattr(sys.modules["torch"], name_of(dtype))


@cache
def _numpy_dtype(dtype: Any) -> DType:
    """Only a workspace gets here with another type than a kernel's."""
    name = str(dtype).removeprefix("torch.")
    return dtype_named(name) if name in REAL_DTYPES else np.dtype(f"V{dtype.itemsize}")


class Tensors(Device):
    """What the devices of tensors share."""

    def accept(self, name: str, value: Any) -> Array:
        """A tensor whose memory holds its values, or an error if using that would be wrong."""
        if has_history(value):
            raise ValueError(
                f"{name} requires grad, and this call would drop its autograd history: pass "
                f"{name}.detach(), or use convgen.Conv without out=, which records it"
            )
        if is_tracing():
            raise ValueError(
                f"{name} is being traced, and the trace would miss this call: "
                "use convgen.Conv without out=, which it records"
            )
        check_dense(name, value)
        if dtype_name(value) not in REAL_DTYPES:
            raise TypeError(f"{name} has dtype {value.dtype}: use one of {', '.join(REAL_DTYPES)}")
        if value.numel() and not value.data_ptr():
            raise TypeError(f"{name} on device '{value.device}' has no data")
        if name == "out" and (value.is_conj() or value.is_neg()):
            raise ValueError("out is a lazily conjugated or negated view: pass an ordinary tensor")
        return value.resolve_conj().resolve_neg()

    def form(self, array: Array) -> Form:
        dtype = _numpy_dtype(array.dtype)
        return Form(tuple(array.shape), tuple(map(dtype.itemsize.__mul__, array.stride())), dtype)

    def address(self, array: Array) -> int:
        return array.data_ptr()  # type: ignore[no-any-return]

    def pointer(self, array: Array, layout: Layout) -> Any:
        address = array.data_ptr()
        if layout.nbytes and not address:
            raise TypeError(f"a tensor of shape {layout.shape} has no data: its storage is freed")
        return None if address % layout.dtype.itemsize else ffi.cast(POINTER, address)

    def claim(self, array: Array) -> bool:
        if not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)
        return True

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        if source is None:
            destination.zero_()
        else:
            destination.copy_(source)
        if negate:
            destination.neg_()


class TensorHost(Tensors):
    """The device of CPU tensors."""

    def accept(self, name: str, value: Any) -> Array:
        if not is_tensor(value):
            raise TypeError(
                f"{name} has type {type(value).__name__}, but other arguments are PyTorch "
                "tensors: pass tensors only, or NumPy arrays only"
            )
        if not value.is_cpu:
            raise TypeError(f"{name} on device '{value.device}' has no data in the CPU's memory")
        return super().accept(name, value)

    def require(self, name: str, layout: Layout) -> None:
        HOST.require(name, layout)

    def empty(self, layout: Layout) -> Array:
        tensor = _allocator(layout.dtype)(layout.shape, layout.steps)
        if layout.nbytes >= LARGE:
            prefer_huge_pages(tensor.data_ptr(), layout.nbytes)
        return tensor


TENSOR_HOST = TensorHost()


@cache
def _allocator(dtype: DType) -> Any:
    torch = sys.modules["torch"]
    return partial(torch.empty_strided, dtype=torch_dtype(dtype), device=torch.device("cpu"))
