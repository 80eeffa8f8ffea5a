"""Turning the override of PyTorch's convolutions on and off."""

from __future__ import annotations

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from typing import Any

import torch

from convgen.torch import _internals
from convgen.torch._overrides import GpuOverrides, Overrides
from convgen.torch._report import warn_once
from convgen.torch._setting import Dtypes, Passes, Setting


class _Registration:
    """The kernels that a process has registered under one dispatch key, if any."""

    def __init__(self, key: str, kind: type[Overrides]) -> None:
        self._key, self._kind = key, kind
        self._library: Any = None
        self._overrides: Overrides | None = None
        # Removing a kernel frees it, even while a call in another thread is waiting to enter it.
        self._recent_kernels: deque[Callable[..., Any]] = deque(maxlen=1024)

    def set(self, setting: Setting | None) -> None:
        if setting is None:
            if self._library is not None:
                self._library._destroy()
            self._library = None
            return
        overrides = self._overrides = self._overrides or self._kind(self._key)
        overrides.setting = setting
        if self._library is not None:
            return
        self._library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        for operator, key, kernel in overrides.kernels:
            with warnings.catch_warnings():
                # PyTorch has a backward kernel under this very key for CUDA. It returns afterwards.
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl(operator, kernel, key)
            self._recent_kernels.append(_internals.stock_kernel(operator, key))


class _Switch:
    """The one setting that a process has."""

    def __init__(self) -> None:
        self.setting: Setting | None = None
        self.lock = threading.Lock()
        self._cpu, self._cuda = _Registration("CPU", Overrides), _Registration("CUDA", GpuOverrides)

    def set(self, setting: Setting | None) -> Setting | None:
        """Switch to a setting, or off with `None`. Returns the previous one."""
        with self.lock:
            self._cpu.set(setting)
            self._cuda.set(setting if setting and setting.cuda else None)
            previous, self.setting = self.setting, setting
            return previous


_switch = _Switch()
os.register_at_fork(after_in_child=lambda: setattr(_switch, "lock", threading.Lock()))


def _turn_on(setting: Setting) -> Setting | None:
    if difference := _internals.difference():
        warn_once(
            "internals",
            f"convgen stays off and PyTorch runs every convolution, because the internals of "
            f"PyTorch {torch.__version__} differ from those that it knows: {difference}",
        )
        return None
    return _switch.set(setting)


def enable(
    algorithm: str = "auto", *, dtypes: Dtypes = None, passes: Passes = None, cuda: bool = False
) -> None:
    """Send every CPU convolution of this process through convgen, forward and backward.

    `algorithm` is as in `convgen.Conv`. `dtypes` and `passes` narrow the switch to one or several
    of each, and PyTorch keeps the rest. The passes are "forward", "input", "weight" (with the
    bias) and "backward" (all gradients). The switch holds for all threads.

    With `cuda` it takes CUDA tensors too. A pass is then raced against PyTorch's when it is first
    met, and is ours only if it agrees and is faster. That has never run on a GPU.

    >>> import convgen.torch
    >>> convgen.torch.enable()
    >>> convgen.torch.is_enabled()
    True
    >>> convgen.torch.enable(dtypes="float32", passes="backward")
    >>> convgen.torch.disable()
    """
    _turn_on(Setting.of(algorithm, dtypes, passes, cuda))


def disable() -> None:
    """Give every convolution back to PyTorch. See `enable`."""
    _switch.set(None)


def is_enabled() -> bool:
    """Whether the switch is on. See `enable`."""
    return _switch.setting is not None


def enabled(
    algorithm: str = "auto", *, dtypes: Dtypes = None, passes: Passes = None, cuda: bool = False
) -> _GeneratorContextManager[None]:
    """`enable` for a block or a decorated function, then the previous setting again.

    A pass runs on whichever side the switch is on at that time, so keep `backward` inside.

    >>> import torch, convgen.torch
    >>> with convgen.torch.enabled():
    ...     torch.nn.Conv1d(2, 4, 3)(torch.ones(1, 2, 9)).sum().backward()
    """
    if callable(algorithm):  # the decorated function would silently never run
        raise TypeError(f"algorithm={algorithm!r} must be a name: to decorate, write @enabled()")
    return _while_on(Setting.of(algorithm, dtypes, passes, cuda))


@contextmanager
def _while_on(setting: Setting) -> Iterator[None]:
    previous = _turn_on(setting)
    try:
        yield
    finally:
        _switch.set(previous)
