"""Borrowing any library's GPU array through DLPack."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..arrays import Form, dtype_named

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_READ_ONLY, _IS_COPIED = 1, 2
_WRITTEN = ("out", "workspace")

#: DLPack spells CUDA's legacy default stream 1, and forbids 0.
_DEFAULT_STREAM = 1


NO_COPIES = (
    "an array of another library would have to be copied, since it is complex or "
    "neither channels-first nor channels-last: pass arrays of one library"
)


@dataclass(frozen=True)
class Borrowed:
    """Another library's array, which `capsule` keeps alive. A kernel can use it only whole."""

    address: int
    form: Form
    writable: bool
    capsule: Any

    def _view(self, *_: object) -> NoReturn:
        raise TypeError(NO_COPIES)

    __getitem__ = reshape = _view
    real = imag = shape = property(_view)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def ordinal(name: str, value: Any) -> int:
    """The number of the GPU that holds `value`, or an error if it cannot be borrowed."""
    for method in ("__dlpack__", "__dlpack_device__"):
        if not hasattr(value, method):
            raise TypeError(
                f"{name} is a {type(value).__name__}, which has no {method}: "
                f"pass cupy.asarray({name}) or torch.as_tensor({name}), which do not copy"
            )
    return int(value.__dlpack_device__()[1])


def borrow(name: str, value: Any, stream: int) -> Borrowed:
    """Describe `value`, whose library makes `stream` wait for the work that is pending on it.

    The capsule is kept and never renamed, so its own destructor gives the array back.
    """
    capsule, knows_versions = _export(value, stream or _DEFAULT_STREAM)
    tensor, flags = _open(name, capsule)
    if flags is None:
        flags = 0 if name in _WRITTEN and _may_write(value, knows_versions) else _READ_ONLY

    dtype_name = f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}"
    try:
        dtype = dtype_named(dtype_name) if tensor.lanes == 1 else np.dtype("unknown")
    except TypeError:
        found = f"code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes"
        raise TypeError(f"{name} has a DLPack type ({found}) that no kernel takes") from None
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    steps = (
        tensor.strides[axis] if tensor.strides else math.prod(shape[axis + 1 :])
        for axis in range(tensor.ndim)
    )
    strides = tuple(step * dtype.itemsize for step in steps)
    address = (tensor.data or 0) + tensor.byte_offset
    writable = not flags & (_READ_ONLY | _IS_COPIED)
    return Borrowed(address, Form(shape, strides, dtype), writable, capsule)


def _export(value: Any, stream: int) -> tuple[Any, bool]:
    """A capsule, and whether its library has heard of DLPack 1.0."""
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0)), True
    except TypeError:
        return value.__dlpack__(stream=stream), False
    except RuntimeError as refusal:
        if "stream" not in str(refusal):
            raise
    # TensorFlow takes no stream, and finishes its pending work before it exports.
    return value.__dlpack__(max_version=(1, 0)), True


def _may_write(value: Any, knows_versions: bool) -> bool:
    """An unversioned capsule cannot forbid writing, and JAX and TensorFlow give no other kind.

    Their arrays are immutable. Only a library from before DLPack 1.0 is trusted without a word.
    """
    interface = getattr(value, "__cuda_array_interface__", None)
    return not (interface["data"][1] if interface else knows_versions)


def _open(name: str, capsule: Any) -> tuple[_Tensor, int | None]:
    """The array, and its flags if the capsule has any."""
    kind = _capsule_name(capsule)
    if kind == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, kind)), None
    if kind == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, kind))
        if managed.major == 1:
            return managed.tensor, managed.flags
    raise TypeError(f"{name} gave a DLPack capsule that is used up or of an unknown version")
