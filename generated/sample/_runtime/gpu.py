"""Running a CUDA library: on arrays in a GPU's memory, or in the emulator on NumPy's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from . import gpu_dlpack
from .arrays import Array, Device, Layout
from .gpu_arrays import GpuArray
from .gpu_frameworks import Framework, framework_of
from .host import HOST, Host
from .library import Kernel
from .sources import on_gpu

_BYTE = np.dtype(np.uint8)
_STATUSES_OF_CUDA = ("bad_pointer", "bad_processor", "no_driver", "launch_failed")

_workspace_sizes: WeakKeyDictionary[Kernel, int] = WeakKeyDictionary()


def device(values: Mapping[str, Any], workspace: Any, emulate: bool) -> Device:
    """The device for a call of a CUDA library on `values`, the caller's arrays by name."""
    given = dict(values) if workspace is None else {**values, "workspace": workspace}
    for name, value in given.items():
        if emulate and on_gpu(value):
            raise TypeError(
                f"{name} is on a GPU, but this module was built with --emulate: "
                "pass NumPy arrays, or build it without"
            )
        if not emulate and not on_gpu(value):
            raise TypeError(
                f"{name} is not on a GPU (its type is {type(value).__name__}), but this call runs "
                f"CUDA kernels: move it there, with {name}.cuda() or cupy.asarray({name})"
            )
    return _Emulated(workspace) if emulate else _Gpu(given)


class _Gpu:
    """The `arrays.Device` of one call on a GPU.

    The first PyTorch or CuPy array decides the allocator and the stream. Other arrays are borrowed
    through DLPack, which tells nothing of their library's stream, so each kernel is then awaited.
    """

    target = "cuda"

    def __init__(self, values: Mapping[str, Any]) -> None:
        _check_one_gpu(values)
        self._framework = next(filter(None, map(framework_of, values.values())), None)
        self._stream = self._framework.stream() if self._framework else 0
        self._borrowed = False
        self._workspace = None
        if "workspace" in values:
            self._workspace = self._describe("workspace", values["workspace"])
            _check_workspace(self._workspace, self._workspace.writable)

    def wrap(self, name: str, value: Any) -> GpuArray:
        array = self._describe(name, value)
        if self._workspace is not None and self.overlap(array, self._workspace):
            raise ValueError(f"workspace overlaps {name}: give it memory of its own")
        return array

    def _describe(self, name: str, value: Any) -> GpuArray:
        if self._framework and self._framework.owns(value):
            return self._framework.describe(name, value)
        self._borrowed = True
        # An exporter takes the stream to be the current GPU's, and PyTorch exports from no other.
        with self._current():
            return gpu_dlpack.borrow(name, value, self._stream)

    def _current(self) -> AbstractContextManager[Any]:
        return self._framework.current() if self._framework else nullcontext()

    def unwrap(self, array: GpuArray) -> Any:
        return array.owner

    def require(self, name: str, layout: Layout) -> None:
        """A GPU's allocator refuses at once what it cannot back."""

    def empty(self, layout: Layout) -> GpuArray:
        return self._allocator().empty(layout)

    def _allocator(self) -> Framework:
        if self._framework is None:
            raise TypeError(
                "this call has to allocate, which takes PyTorch or CuPy arrays. With other DLPack "
                "arrays pass out= and workspace=, and keep all arrays real and dense, "
                "channels-first or channels-last"
            )
        return self._framework

    def aligned(self, array: GpuArray) -> bool:
        return array.address % array.dtype.alignment == 0

    def writable(self, array: GpuArray) -> bool:
        return array.writable

    def overlap(self, first: GpuArray, second: GpuArray) -> bool:
        return HOST.overlap(first.outline(), second.outline())

    def assign(self, destination: GpuArray, source: GpuArray | None, negate: bool = False) -> None:
        framework = self._allocator()
        if not all(framework.owns(array.owner) for array in (destination, source) if array):
            raise TypeError(
                "an array of another library would have to be copied, since it is complex or "
                "neither channels-first nor channels-last: pass arrays of one library"
            )
        if 0 not in destination.shape:
            framework.assign(destination, source, negate)

    def launch(
        self,
        kernel: Kernel,
        arrays: Sequence[GpuArray | None],
        layouts: Sequence[Layout],
        threads: int | None,
    ) -> None:
        size, workspace = _workspace_size(kernel), self._workspace
        if workspace is None and self._framework and size:
            workspace = self.empty(Layout((size,), _BYTE, None, (1,), size))
        _check_room(workspace, size)
        addresses = [array.address if array else None for array in (*arrays, workspace)]
        *pointers, scratch, stream = kernel.pointers([*addresses, self._stream])
        with self._current():
            _check(kernel, kernel.function(kernel.problem, *pointers, scratch, size, stream))
            if self._borrowed and layouts[-1].nbytes:
                wait = getattr(kernel.library.symbols, f"{kernel.library.name}_wait")
                _check(kernel, wait(pointers[-1], stream))

    def synchronize(self) -> None:
        if self._framework:
            self._framework.synchronize()


class _Emulated(Host):
    """The `arrays.Device` of NumPy arrays that stand for a GPU's."""

    target = "cuda"

    def __init__(self, workspace: Any) -> None:
        self._workspace = None if workspace is None else super().wrap("workspace", workspace)
        if self._workspace is not None:
            _check_workspace(self._workspace, self.writable(self._workspace))

    def wrap(self, name: str, value: Any) -> Array:
        array = super().wrap(name, value)
        if self._workspace is not None and self.overlap(array, self._workspace):
            raise ValueError(f"workspace overlaps {name}: give it memory of its own")
        return array

    def launch(
        self,
        kernel: Kernel,
        arrays: Sequence[Array | None],
        layouts: Sequence[Layout],
        threads: int | None,
    ) -> None:
        size = _workspace_size(kernel)
        workspace = np.empty(size, _BYTE) if self._workspace is None else self._workspace
        _check_room(workspace, size)
        pointers = self.pointers(kernel, arrays, layouts)
        scratch, stream = kernel.pointers([workspace.ctypes.data, None])
        _check(kernel, kernel.function(kernel.problem, *pointers, scratch, size, stream))


def _check_one_gpu(values: Mapping[str, Any]) -> None:
    """This comes before any export, which would hand a library the stream of another GPU."""
    (first, expected), *others = ((name, _ordinal(name, value)) for name, value in values.items())
    for name, ordinal in others:
        if ordinal != expected:
            raise ValueError(
                f"{name} is on GPU {ordinal}, but {first} is on GPU {expected}: "
                "move all the arrays to one of them"
            )


def _ordinal(name: str, value: Any) -> int:
    framework = framework_of(value)
    return framework.ordinal if framework else gpu_dlpack.ordinal(name, value)


def _workspace_size(kernel: Kernel) -> int:
    size = _workspace_sizes.get(kernel)
    if size is None:
        size = _workspace_sizes[kernel] = kernel.plan().workspace
    return size


def _bytes_of(array: Array) -> Layout:
    return Layout.of(array.shape, array.dtype, 0, last=False)


def _check_workspace(workspace: Array, writable: bool) -> None:
    if not writable or not _bytes_of(workspace).has_strides(workspace.strides):
        raise ValueError("workspace is read-only or has gaps: pass a writable, contiguous array")


def _check_room(workspace: Array | None, size: int) -> None:
    room = 0 if workspace is None else _bytes_of(workspace).nbytes
    if room < size:
        has = "there is none" if workspace is None else f"it has {room}"
        raise ValueError(f"this pass needs a workspace of {size} bytes, but {has}")


def _check(kernel: Kernel, status: int) -> None:
    """Raise the error that a status stands for, with CUDA's own words where it had any."""
    library = kernel.library
    if status and status in map(library.constant, _STATUSES_OF_CUDA):
        cause = library.text(getattr(library.symbols, f"{library.name}_failure_text")())
        error = ValueError if status == library.constant("bad_pointer") else RuntimeError
        raise error(f"{kernel.entry}: {library.status_text(status)} ({cause})")
    kernel.check(status)
