"""PyTorch's CPU tensors, seen as NumPy arrays. PyTorch is used only if the caller imported it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .arrays import Array, Layout, dtype_named
from .host import Host
from .names import REAL_DTYPES
from .pages import prefer_huge_pages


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


def plain_tensor(name: str, tensor: Any) -> Any:
    """A tensor whose memory holds its values, or an error if using that memory would be wrong."""
    torch = sys.modules["torch"]
    if has_history(tensor):
        raise ValueError(
            f"{name} requires grad, and this call would drop its autograd history: pass "
            f"{name}.detach(), or use convgen.Conv without out=, which records it"
        )
    if is_tracing():
        raise ValueError(
            f"{name} is being traced, and the trace would miss this call: "
            "use convgen.Conv without out=, which it records"
        )
    check_dense(name, tensor)
    if dtype_name(tensor) not in REAL_DTYPES:
        raise TypeError(f"{name} has dtype {tensor.dtype}: use one of {', '.join(REAL_DTYPES)}")
    if name != "out":
        return tensor.resolve_conj().resolve_neg()
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("out is a lazily conjugated or negated view: pass an ordinary tensor")
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    return tensor


class _Memory:
    """Shows NumPy a tensor's memory. `Tensor.numpy()` would stop its storage from resizing."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        size = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
            "typestr": f"|V{size}",
            # NumPy refuses the null address that an empty tensor has.
            "data": (tensor.data_ptr() or size, False),
        }


class TensorHost(Host):
    """The `arrays.Device` of CPU tensors."""

    def wrap(self, name: str, value: Any) -> Array:
        """A view of the tensor `name`."""
        if not is_tensor(value):
            raise TypeError(
                f"{name} has type {type(value).__name__}, but other arguments are PyTorch "
                "tensors: pass tensors only, or NumPy arrays only"
            )
        tensor = plain_tensor(name, value)
        if tensor.device.type != "cpu" or (tensor.numel() and not tensor.data_ptr()):
            raise TypeError(f"{name} on device '{tensor.device}' has no data in the CPU's memory")
        return _view(tensor)

    def unwrap(self, array: Array) -> Any:
        """The tensor that `empty` made."""
        while isinstance(array, np.ndarray):
            array = array.base
        return array.tensor

    def empty(self, layout: Layout) -> Array:
        """A view of a new tensor."""
        torch = sys.modules["torch"]
        strides = [stride // layout.dtype.itemsize for stride in layout.strides]
        dtype = getattr(torch, layout.dtype.name)
        tensor = torch.empty_strided(layout.shape, strides, dtype=dtype, device="cpu")
        prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return _view(tensor)


TENSOR_HOST = TensorHost()


def _view(tensor: Any) -> Array:
    return np.asarray(_Memory(tensor)).view(dtype_named(dtype_name(tensor)))
