"""Turning our lowering of JAX's CPU convolutions on and off.

The setting is part of the key of JAX's caches. So a function that was compiled on one side of the
switch is compiled again on the other, once, and both stay cached.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import _GeneratorContextManager, contextmanager
from typing import Any

import jax

import convgen
from convgen.jax import _internals, _lowering
from convgen.jax._report import warn_once


class _Switch:
    """The one rule that a process registers with JAX. While it is off, it calls JAX's own."""

    def __init__(self) -> None:
        self.algorithm: str | None = None
        self._stock: _internals.Rule | None = None
        self._lock = threading.Lock()

    def set(self, algorithm: str | None) -> str | None:
        """Switch to an algorithm, or off with `None`. Returns the previous setting."""
        with self._lock:
            if algorithm is not None and self._stock is None:
                self._stock = _internals.stock_rule()
                _internals.replace_rule(self._lower)
            previous, self.algorithm = self.algorithm, algorithm
            if algorithm != previous:
                _internals.setting().set_global(algorithm)
            return previous

    def _lower(self, *arguments: Any, **parameters: Any) -> Sequence[Any]:
        assert self._stock is not None
        if (algorithm := self.algorithm) is None:
            return self._stock(*arguments, **parameters)
        return _lowering.lower(self._stock, algorithm, *arguments, **parameters)


_switch = _Switch()


def _turn_on(algorithm: str) -> str | None:
    convgen.Conv(algorithm=algorithm)  # names a wrong one now, and not in the first layer
    if difference := _internals.difference():
        warn_once(
            "internals",
            f"convgen stays off and XLA runs every convolution, because the internals of "
            f"JAX {jax.__version__} differ from those that it knows: {difference}",
        )
        return None
    return _switch.set(algorithm)


def enable(algorithm: str = "auto") -> None:
    """Send every CPU convolution of this process through convgen, with all its derivatives.

    `algorithm` is as in `convgen.Conv`. The switch holds for all threads, and also for functions
    that were jitted before.

    >>> import convgen.jax
    >>> convgen.jax.enable()
    >>> convgen.jax.is_enabled()
    True
    >>> convgen.jax.disable()
    """
    _turn_on(algorithm)


def disable() -> None:
    """Give every convolution back to XLA. See `enable`."""
    _switch.set(None)


def is_enabled() -> bool:
    """Whether the switch is on. See `enable`."""
    return _switch.algorithm is not None


def enabled(algorithm: str = "auto") -> _GeneratorContextManager[None]:
    """`enable` for a block or a decorated function, then the previous setting again.

    What counts is where the outermost jitted function is called, so keep this outside `jax.jit`.

    >>> import jax.numpy as jnp, convgen.jax
    >>> with convgen.jax.enabled():
    ...     jnp.convolve(jnp.ones(4), jnp.ones(2)).tolist()
    [1.0, 2.0, 2.0, 2.0, 1.0]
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
