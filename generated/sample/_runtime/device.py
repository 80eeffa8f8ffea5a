"""What the executor asks of the place where a call's arrays live."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from _cffi_backend import FFI

from . import ndarrays
from .arrays import Array, Form, Layout
from .kernel import Kernel

#: Runs a kernel on its arrays' pointers, with a number of threads.
Launch = Callable[[Kernel, Sequence[Any], int | None], None]

ffi: Any = FFI()
NULL, POINTER = ffi.NULL, ffi.typeof("void *")

#: DLPack's device types for CUDA memory and CUDA managed memory.
_DLPACK_CUDA = (2, 13)


class Device(ABC):
    """One library's arrays in one memory. They are used as they are, with no wrapper."""

    #: "cpu" or "cuda": which libraries run here.
    target = "cpu"

    @abstractmethod
    def accept(self, name: str, value: Any) -> Array:
        """The caller's argument `name`, without a copy, or an error if it cannot be used."""

    @abstractmethod
    def form(self, array: Array) -> Form:
        """All that a plan depends on."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where the array's first element is."""

    @abstractmethod
    def empty(self, layout: Layout) -> Array:
        """A new array."""

    @abstractmethod
    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        """Copy `source`, broadcast and negated if asked, between any strides. None is zero."""

    def require(self, name: str, layout: Layout) -> None:  # noqa: B027
        """Raise MemoryError if `empty` might grant an array like this and then not back it."""

    def claim(self, array: Array) -> bool:
        """Whether the caller's array may be written, which it is about to be."""
        return True

    def pointer(self, array: Array, layout: Layout) -> Any:
        """The C pointer to an array in that layout, or None if it is misaligned."""
        address = self.address(array)
        return None if address % layout.dtype.alignment else ffi.cast(POINTER, address)

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays share memory."""
        one, other = ((self.address(array), self.form(array)) for array in (first, second))
        if abs(one[0] - other[0]) >= one[1].span + other[1].span:
            return False
        return ndarrays.overlap(_outline(*one), _outline(*other))

    def check_out(self, names: Sequence[str], arrays: Sequence[Array | None]) -> None:
        """Check what a plan cannot know of the array "out", since its form does not tell."""
        ndarrays.check_out(dict(zip(names, arrays, strict=True)), self.overlap, self.claim)

    def launcher(self, workspace: int) -> Launch:
        """What runs the kernels of one call. On a GPU they need `workspace` bytes."""
        return Kernel.run

    def synchronize(self) -> None:  # noqa: B027
        """Wait for what was launched."""


def on_gpu(value: Any) -> bool:
    """Whether `value` is an array in a CUDA device's memory."""
    if hasattr(value, "is_cuda"):
        return bool(value.is_cuda)
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def _outline(address: int, form: Form) -> Array:
    """A NumPy array at any address, for its arithmetic on views. Reading it may crash."""
    interface = {
        "version": 3,
        "shape": form.shape,
        "strides": form.strides,
        "typestr": f"|V{form.dtype.itemsize}",
        # NumPy refuses the null address that an empty array may have.
        "data": (address or form.dtype.itemsize, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
