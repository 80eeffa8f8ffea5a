"""The libraries whose allocator and current stream a GPU call can use: PyTorch and CuPy.

Each is used only if the caller has imported it.
"""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from . import tensors
from .arrays import Layout, dtype_named
from .gpu_arrays import GpuArray


class Framework(Protocol):
    """One library, on one GPU."""

    ordinal: int

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of the library's arrays."""

    def current(self) -> AbstractContextManager[Any]:
        """A context in which the GPU is the library's current one."""

    def stream(self) -> int:
        """The library's current `cudaStream_t` on the GPU."""

    def synchronize(self) -> None:
        """Wait for that stream."""

    def describe(self, name: str, value: Any) -> GpuArray:
        """One of its arrays, which is the caller's argument `name`."""

    def empty(self, layout: Layout) -> GpuArray:
        """A new array. Its memory is not reused before the stream is done with it."""

    def assign(self, destination: GpuArray, source: GpuArray | None, negate: bool) -> None:
        """Copy between views of its arrays, on the stream. None is zero."""


def framework_of(value: Any) -> Framework | None:
    """The library that a GPU array belongs to, on that array's GPU, if it is one of these."""
    if tensors.is_tensor(value):
        return _Torch(value)
    cupy = sys.modules.get("cupy")
    return _Cupy(value) if cupy is not None and isinstance(value, cupy.ndarray) else None


class _Torch:
    def __init__(self, model: Any) -> None:
        self._torch, self._model = sys.modules["torch"], model
        self.ordinal: int = model.get_device()

    def owns(self, value: Any) -> bool:
        return tensors.is_tensor(value)

    def current(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._torch.cuda.device(self.ordinal)
        return context

    def stream(self) -> int:
        return int(self._torch.cuda.current_stream(self.ordinal).cuda_stream)

    def synchronize(self) -> None:
        self._torch.cuda.current_stream(self.ordinal).synchronize()

    def describe(self, name: str, value: Any) -> GpuArray:
        if name == "workspace":
            return self._array(value, np.dtype(f"V{value.element_size()}"))
        tensor = tensors.plain_tensor(name, value)
        if tensor.numel() and not tensor.data_ptr():
            raise TypeError(f"{name} is a tensor without data")
        return self._array(tensor, dtype_named(str(tensor.dtype).removeprefix("torch.")))

    def empty(self, layout: Layout) -> GpuArray:
        strides = [stride // layout.dtype.itemsize for stride in layout.strides]
        dtype = getattr(self._torch, layout.dtype.name)
        tensor = self._model.new_empty_strided(layout.shape, strides, dtype=dtype)
        return self._array(tensor, layout.dtype)

    def assign(self, destination: GpuArray, source: GpuArray | None, negate: bool) -> None:
        view = self._view(destination)
        if source is None:
            view.zero_()
        else:
            view.copy_(self._view(source))
        if negate:
            view.neg_()

    def _array(self, tensor: Any, dtype: np.dtype[Any]) -> GpuArray:
        shape, strides = tuple(tensor.shape), tuple(n * dtype.itemsize for n in tensor.stride())
        return GpuArray(tensor.data_ptr(), shape, strides, dtype, tensor)

    def _view(self, array: GpuArray) -> Any:
        storage, size = array.owner.untyped_storage(), array.dtype.itemsize
        view = self._model.new_empty(0, dtype=getattr(self._torch, array.dtype.name))
        offset = (array.address - storage.data_ptr()) // size
        return view.set_(storage, offset, array.shape, [n // size for n in array.strides])


class _Cupy:
    def __init__(self, model: Any) -> None:
        self._cupy = sys.modules["cupy"]
        self.ordinal: int = model.device.id

    def owns(self, value: Any) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def current(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._cupy.cuda.Device(self.ordinal)
        return context

    def stream(self) -> int:
        with self.current():
            return int(self._cupy.cuda.get_current_stream().ptr)

    def synchronize(self) -> None:
        with self.current():
            self._cupy.cuda.get_current_stream().synchronize()

    def describe(self, name: str, value: Any) -> GpuArray:
        shape, strides = tuple(value.shape), tuple(value.strides)
        return GpuArray(value.data.ptr, shape, strides, value.dtype, value)

    def empty(self, layout: Layout) -> GpuArray:
        axes = layout.axes or tuple(range(len(layout.shape)))
        with self.current():
            array = self._cupy.empty([layout.shape[axis] for axis in axes], layout.dtype)
        return self.describe("result", array.transpose([axes.index(a) for a in sorted(axes)]))

    def assign(self, destination: GpuArray, source: GpuArray | None, negate: bool) -> None:
        with self.current():
            view = self._view(destination)
            if source is None:
                view.fill(0)
            elif negate:
                self._cupy.negative(self._view(source), out=view)
            else:
                self._cupy.copyto(view, self._view(source))

    def _view(self, array: GpuArray) -> Any:
        memory = array.owner.data + (array.address - array.owner.data.ptr)
        return self._cupy.ndarray(array.shape, array.dtype, memory, array.strides)
