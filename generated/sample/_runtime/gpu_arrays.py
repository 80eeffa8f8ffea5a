"""Descriptions of arrays in a GPU's memory. Nothing here reads an element."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .arguments import Shape
from .arrays import Array, DType


@dataclass(frozen=True)
class GpuArray:
    """An `arrays.Array` on a GPU. `owner` keeps its memory alive."""

    address: int
    shape: Shape
    strides: Shape
    dtype: DType
    owner: Any = field(repr=False, compare=False)
    writable: bool = True

    @property
    def real(self) -> GpuArray:
        """The real parts of a complex array."""
        return self._like(self.outline().real)

    @property
    def imag(self) -> GpuArray:
        """The imaginary parts of a complex array."""
        return self._like(self.outline().imag)

    def __getitem__(self, index: slice | int | tuple[slice | int, ...]) -> GpuArray:
        # The ellipsis keeps NumPy from reading the element if the index names just one.
        return self._like(self.outline()[(*(index if isinstance(index, tuple) else (index,)), ...)])

    def reshape(self, shape: Shape) -> GpuArray:
        """The same elements, with axes split or with axes of size 1 added."""
        if 0 in self.shape:
            return replace(self, shape=shape, strides=(self.dtype.itemsize,) * len(shape))
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, self.dtype.itemsize
        for size in reversed(shape):
            if left == 1 and size > 1 and axes:
                left, stride = axes.pop()
            if left % size:
                raise ValueError(f"shape {shape} does not split shape {self.shape}")
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def outline(self) -> Array:
        """A NumPy array at the same address, for its arithmetic on views. Reading it crashes."""
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str if self.dtype.kind == "c" else f"|V{self.dtype.itemsize}",
            # NumPy refuses the null address that an empty array may have.
            "data": (self.address or self.dtype.itemsize, True),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _like(self, view: Array) -> GpuArray:
        dtype = self.dtype if view.itemsize == self.dtype.itemsize else view.dtype
        address = view.ctypes.data if view.size else self.address
        return replace(self, address=address, shape=view.shape, strides=view.strides, dtype=dtype)
