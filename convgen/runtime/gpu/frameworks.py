"""The libraries whose allocator and current stream a GPU call can use: PyTorch and CuPy.

Each is used only if the caller has imported it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from .. import sources, tensors
from ..arrays import Array, DType, Form, Layout
from .queue import Gpu


def framework_of(value: Any) -> Gpu | None:
    """The library that a GPU array belongs to, on that array's GPU, if it is one of these."""
    if tensors.is_tensor(value):
        return Torch(value)
    return _Cupy(value) if _is_cupy(value) else None


def _cupy_key(values: Sequence[Any]) -> tuple[Any, ...] | None:
    """`sources.key` of CuPy's arrays."""
    key: list[Any] = []
    for value in values:
        if value is None:
            key.append(None)
        elif _is_cupy(value):
            key += value.shape, value.strides, value.dtype, value.device.id
        else:
            return None
    return tuple(key)


def _is_cupy(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


class Torch(tensors.Tensors, Gpu):
    """The tensors on the GPU of `model`."""

    def __init__(self, model: Any) -> None:
        self._torch, self._model = sys.modules["torch"], model.new_empty(0)
        self._allocators: dict[DType, Any] = {}
        self.ordinal = model.get_device()

    def owns(self, value: Any) -> bool:
        return tensors.is_tensor(value)

    # PyTorch's public functions for these two take longer than queueing a kernel does.
    def current_ordinal(self) -> int:
        return self._torch._C._cuda_getDevice()  # type: ignore[no-any-return]

    def stream(self) -> int:
        return self._torch._C._cuda_getCurrentRawStream(self.ordinal)  # type: ignore[no-any-return]

    def current(self) -> AbstractContextManager[Any]:
        return self._torch.cuda.device(self.ordinal)  # type: ignore[no-any-return]

    def synchronize(self) -> None:
        self._torch.cuda.current_stream(self.ordinal).synchronize()

    def empty(self, layout: Layout) -> Array:
        allocate = self._allocators.get(layout.dtype)
        if allocate is None:
            model = self._model.new_empty(0, dtype=tensors.torch_dtype(layout.dtype))
            allocate = self._allocators[layout.dtype] = model.new_empty_strided
        return allocate(layout.shape, layout.steps)


class _Cupy(Gpu):
    def __init__(self, model: Any) -> None:
        self._cupy = sys.modules["cupy"]
        self.ordinal = model.device.id
        sources.KEYS[self._cupy.ndarray] = _cupy_key

    def owns(self, value: Any) -> bool:
        return _is_cupy(value)

    def current_ordinal(self) -> int:
        return int(self._cupy.cuda.runtime.getDevice())

    def current(self) -> AbstractContextManager[Any]:
        return self._cupy.cuda.Device(self.ordinal)  # type: ignore[no-any-return]

    def stream(self) -> int:
        with self.current():
            return int(self._cupy.cuda.get_current_stream().ptr)

    def synchronize(self) -> None:
        with self.current():
            self._cupy.cuda.get_current_stream().synchronize()

    def accept(self, name: str, value: Any) -> Array:
        return value

    def form(self, array: Array) -> Form:
        return Form(array.shape, array.strides, array.dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def empty(self, layout: Layout) -> Array:
        axes = layout.axes or range(len(layout.shape))
        with self.current():
            array = self._cupy.empty([layout.shape[axis] for axis in axes], layout.dtype)
        return array.transpose([axes.index(a) for a in sorted(axes)]) if layout.last else array

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        with self.current():
            if source is None:
                destination.fill(0)
            elif negate:
                self._cupy.negative(source, out=destination)
            else:
                self._cupy.copyto(destination, source)
