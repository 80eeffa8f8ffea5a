"""Running a CUDA library: on arrays in a GPU's memory, or in the emulator on NumPy's.

A module for the CPU does not get this package.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .. import sources
from ..arrays import Array, Form, Layout
from ..device import NULL, POINTER, Device, Launch, ffi, on_gpu
from ..host import Host
from ..kernel import Kernel
from ..steps import Real
from . import dlpack
from .dlpack import Borrowed
from .frameworks import framework_of
from .queue import Gpu, bytes_layout, fail


class Bundled(sources.Bundled):
    """The one library of a generated CUDA module."""

    def device(self, values: Mapping[str, Any], workspace: Any) -> Device:
        """The GPU's, or the emulator's."""
        return device(values, workspace, self.library.manifest["emulate"])


def device(values: Mapping[str, Any], workspace: Any, emulate: bool) -> Device:
    """The device for a call of a CUDA library on `values`, the caller's arrays by name.

    The first PyTorch or CuPy array decides the allocator and the stream.
    """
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
    if emulate:
        return _Emulated(workspace)
    frameworks = {name: framework_of(value) for name, value in given.items()}
    _check_one_gpu(
        {n: it.ordinal if it else dlpack.ordinal(n, given[n]) for n, it in frameworks.items()}
    )
    framework = next(filter(None, frameworks.values()), None)
    if framework and workspace is None and all(map(framework.owns, given.values())):
        return framework
    return _Mixed(framework, workspace)


class _Mixed(Gpu):
    """The device of one call that brings its own workspace, or arrays of other libraries.

    Those are borrowed through DLPack, which tells nothing of their library's stream, so each
    kernel is then awaited.
    """

    def __init__(self, framework: Gpu | None, workspace: Any) -> None:
        self._framework, self._borrowed, self._workspace = framework, False, None
        self.ordinal = framework.ordinal if framework else 0
        if workspace is not None:
            self._workspace = (
                workspace if self.owns(workspace) else self.accept("workspace", workspace)
            )
            _check_workspace(self, self._workspace)

    def owns(self, value: Any) -> bool:
        return self._framework is not None and self._framework.owns(value)

    def current_ordinal(self) -> int:
        return self._framework.current_ordinal() if self._framework else 0

    def current(self) -> AbstractContextManager[Any]:
        return self._framework.current() if self._framework else nullcontext()

    def stream(self) -> int:
        return self._framework.stream() if self._framework else 0

    def synchronize(self) -> None:
        if self._framework:
            self._framework.synchronize()

    def accept(self, name: str, value: Any) -> Array:
        if self.owns(value):
            array = self._owner().accept(name, value)
        else:
            self._borrowed = True
            # An exporter takes the stream to be the current GPU's; PyTorch exports from no other.
            with self.current():
                array = dlpack.borrow(name, value, self.stream())
        _check_apart(self, name, array, self._workspace)
        return array

    def form(self, array: Array) -> Form:
        return array.form if isinstance(array, Borrowed) else self._owner().form(array)

    def address(self, array: Array) -> int:
        return array.address if isinstance(array, Borrowed) else self._owner().address(array)

    def claim(self, array: Array) -> bool:
        return array.writable if isinstance(array, Borrowed) else self._owner().claim(array)

    def empty(self, layout: Layout) -> Array:
        return self._owner().empty(layout)

    def assign(self, destination: Array, source: Array | None, negate: bool = False) -> None:
        if isinstance(destination, Borrowed) or isinstance(source, Borrowed):
            raise TypeError(dlpack.NO_COPIES)
        self._owner().assign(destination, source, negate)

    def launcher(self, workspace: int) -> Launch:
        if self._framework and self._workspace is None:
            launch = super().launcher(workspace)
        else:
            _check_room(self, self._workspace, workspace)
            launch = self.launcher_in(self._workspace)

        def launch_and_wait(kernel: Kernel, pointers: Sequence[Any], threads: int | None) -> None:
            launch(kernel, pointers, threads)
            # Only a general module's kernel can have an empty result, which is on no GPU.
            if not isinstance(kernel, Kernel) or Real(kernel, threads).layouts[-1].nbytes:
                wait = kernel.library.function("wait")
                with self.current():
                    if status := wait(pointers[-1], ffi.cast(POINTER, self.stream())):
                        fail(kernel, status)

        return launch_and_wait if self._borrowed else launch

    def _owner(self) -> Gpu:
        if self._framework is None:
            raise TypeError(
                "this call has to allocate, which takes PyTorch or CuPy arrays. With other DLPack "
                "arrays pass out= and workspace=, and keep all arrays real and dense, "
                "channels-first or channels-last"
            )
        return self._framework


class _Emulated(Host):
    """NumPy arrays that stand for a GPU's."""

    target = "cuda"

    def __init__(self, workspace: Any) -> None:
        self._workspace = None if workspace is None else super().accept("workspace", workspace)
        if self._workspace is not None:
            _check_workspace(self, self._workspace)

    def accept(self, name: str, value: Any) -> Array:
        array = super().accept(name, value)
        _check_apart(self, name, array, self._workspace)
        return array

    def launcher(self, workspace: int) -> Launch:
        scratch = (
            self.empty(bytes_layout(workspace)) if self._workspace is None else self._workspace
        )
        _check_room(self, scratch, workspace)

        def launch(kernel: Kernel, pointers: Sequence[Any], _: object) -> None:
            if status := kernel.queue(pointers, ffi.cast(POINTER, self.address(scratch)), NULL):
                fail(kernel, status)

        return launch


def _check_one_gpu(ordinals: Mapping[str, int]) -> None:
    """This comes before any export, which would hand a library the stream of another GPU."""
    (first, expected), *others = ordinals.items()
    for name, ordinal in others:
        if ordinal != expected:
            raise ValueError(
                f"{name} is on GPU {ordinal}, but {first} is on GPU {expected}: "
                "move all the arrays to one of them"
            )


def _dense(form: Form) -> Layout:
    return Layout.of(form.shape, form.dtype, 0, last=False)


def _check_workspace(device: Device, workspace: Array) -> None:
    form = device.form(workspace)
    if not (_dense(form).has_strides(form.strides) and device.claim(workspace)):
        raise ValueError("workspace is read-only or has gaps: pass a writable, contiguous array")


def _check_apart(device: Device, name: str, array: Array, workspace: Array | None) -> None:
    if workspace is not None and device.overlap(array, workspace):
        raise ValueError(f"workspace overlaps {name}: give it memory of its own")


def _check_room(device: Device, workspace: Array | None, size: int) -> None:
    room = 0 if workspace is None else _dense(device.form(workspace)).nbytes
    if room < size:
        has = "there is none" if workspace is None else f"it has {room}"
        raise ValueError(f"this pass needs a workspace of {size} bytes, but {has}")
