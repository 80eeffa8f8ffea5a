"""Queueing kernels on a GPU's stream."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np

from ..arrays import Array, Layout
from ..device import NULL, POINTER, Device, Launch, ffi
from ..kernel import Kernel

_STATUSES_OF_CUDA = ("bad_pointer", "bad_processor", "no_driver", "launch_failed")


class Gpu(Device):
    """One library's arrays on one GPU. Its allocator reuses no memory that the stream needs."""

    target = "cuda"
    ordinal: int

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether `value` is one of the library's arrays."""

    @abstractmethod
    def current_ordinal(self) -> int:
        """The library's current GPU."""

    @abstractmethod
    def current(self) -> AbstractContextManager[Any]:
        """A context in which this GPU is the library's current one."""

    @abstractmethod
    def stream(self) -> int:
        """The library's current `cudaStream_t` on this GPU."""

    def launcher(self, workspace: int) -> Launch:
        """The kernels of a call follow each other, so they share one workspace."""
        return self.launcher_in(self.empty(bytes_layout(workspace)) if workspace else None)

    def launcher_in(self, workspace: Array | None) -> Launch:
        """What queues kernels that have enough room in `workspace`."""
        stream = ffi.cast(POINTER, self.stream())
        scratch = NULL if workspace is None else ffi.cast(POINTER, self.address(workspace))

        # The default keeps the workspace from being given to a result of the same call.
        def launch(
            kernel: Kernel, pointers: Sequence[Any], _: object, held: Any = workspace
        ) -> None:
            if status := kernel.queue(pointers, scratch, stream):
                fail(kernel, status)

        if self.current_ordinal() == self.ordinal:
            return launch

        def launch_from_elsewhere(*arguments: Any) -> None:
            with self.current():
                launch(*arguments)

        return launch_from_elsewhere


@lru_cache(maxsize=1024)
def bytes_layout(size: int) -> Layout:
    """The layout of a workspace."""
    return Layout.of((size,), np.dtype(np.uint8), 0, last=False)


def fail(kernel: Kernel, status: int) -> None:
    """Raise the error that a status stands for, with CUDA's own words where it had any."""
    library = kernel.library
    if status in map(library.constant, _STATUSES_OF_CUDA):
        cause = library.text(library.function("failure_text")())
        error = ValueError if status == library.constant("bad_pointer") else RuntimeError
        raise error(f"{kernel.entry}: {library.status_text(status)} ({cause})")
    kernel.check(status)
