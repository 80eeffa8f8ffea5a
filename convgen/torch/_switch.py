"""Turning the override of PyTorch's CPU convolutions on and off."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from typing import Any

import torch

import convgen
from convgen.torch import _internals
from convgen.torch._overrides import Overrides
from convgen.torch._report import warn_once


class _Switch:
    """The one registration that a process has with PyTorch's dispatcher."""

    def __init__(self) -> None:
        self.algorithm: str | None = None
        self.lock = threading.Lock()
        self._library: Any = None
        self._overrides: Overrides | None = None
        # Removing a kernel frees it, even while a call in another thread is waiting to enter it.
        self._recent_kernels: deque[Callable[..., Any]] = deque(maxlen=1024)

    def set(self, algorithm: str | None) -> str | None:
        """Switch to an algorithm, or off with `None`. Returns the previous setting."""
        with self.lock:
            previous = self.algorithm
            if algorithm is not None:
                self._register(algorithm)
            elif previous is not None:
                self._library._destroy()
            self.algorithm = algorithm
            return previous

    def _register(self, algorithm: str) -> None:
        overrides = self._overrides = self._overrides or Overrides()
        overrides.algorithm = algorithm
        if self.algorithm is not None:
            return
        self._library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        for operator, key, kernel in overrides.kernels():
            self._library.impl(operator, kernel, key)
            self._recent_kernels.append(_internals.stock_kernel(operator, key))


_switch = _Switch()
os.register_at_fork(after_in_child=lambda: setattr(_switch, "lock", threading.Lock()))


def _turn_on(algorithm: str) -> str | None:
    convgen.Conv(algorithm=algorithm)  # names a wrong one now, and not in the first layer
    if difference := _internals.difference():
        warn_once(
            "internals",
            f"convgen stays off and PyTorch runs every convolution, because the internals of "
            f"PyTorch {torch.__version__} differ from those that it knows: {difference}",
        )
        return None
    return _switch.set(algorithm)


def enable(algorithm: str = "auto") -> None:
    """Send every CPU convolution of this process through convgen, forward and backward.

    `algorithm` is as in `convgen.Conv`. The switch holds for all threads.

    >>> import convgen.torch
    >>> convgen.torch.enable()
    >>> convgen.torch.is_enabled()
    True
    >>> convgen.torch.disable()
    """
    _turn_on(algorithm)


def disable() -> None:
    """Give every convolution back to PyTorch. See `enable`."""
    _switch.set(None)


def is_enabled() -> bool:
    """Whether the switch is on. See `enable`."""
    return _switch.algorithm is not None


def enabled(algorithm: str = "auto") -> _GeneratorContextManager[None]:
    """`enable` for a block or a decorated function, then the previous setting again.

    A pass runs on whichever side the switch is on at that time, so keep `backward` inside.

    >>> import torch, convgen.torch
    >>> with convgen.torch.enabled():
    ...     torch.nn.Conv1d(2, 4, 3)(torch.ones(1, 2, 9)).sum().backward()
    """
    if callable(algorithm):  # the decorated function would silently never run
        raise TypeError(f"algorithm={algorithm!r} must be a name: to decorate, write @enabled()")
    return _while_on(algorithm)


@contextmanager
def _while_on(algorithm: str) -> Iterator[None]:
    previous = _turn_on(algorithm)
    try:
        yield
    finally:
        _switch.set(previous)
