"""The record of which layers ran on which kernel, and which XLA kept and why."""

from __future__ import annotations

import threading
import warnings
from dataclasses import dataclass, field

from convgen.inspection.usage import Entry, Report
from convgen.jax._handler import Counter
from convgen.jax._readings import LHS, RHS, Convolution, Reading, read
from convgen.runtime.arguments import Shape
from convgen.runtime.names import variant_name


@dataclass
class _Tally:
    """The handler counts our calls. XLA's cannot be seen, so their compilations stand in."""

    input_shape: Shape = ()
    counters: set[Counter] = field(default_factory=set)
    compilations: int = 0
    cleared: int = 0

    def total(self) -> int:
        return self.compilations + sum(counter.read() for counter in self.counters)


_lock = threading.Lock()
_tallies: dict[tuple[str, str, str | None, str | None, str | None], _Tally] = {}
_warned: set[str] = set()


def note_pass(reading: Reading, dtype: str, kernel: str, counter: Counter) -> None:
    """Record that a convolution was compiled to one of our kernels."""
    layer, operation, input_shape = _describe(reading, dtype)
    with _lock:
        tally = _tallies.setdefault((layer, operation, kernel, None, None), _Tally())
        tally.input_shape = input_shape
        tally.counters.add(counter)


def note_fallback(convolution: Convolution, dtype: str, reason: str, cause: str | None) -> None:
    """Record that XLA has kept a convolution. Each `cause` warns once, and `None` is our choice."""
    if convolution.dims and convolution.is_static:
        layer, operation, input_shape = _describe(read(convolution), dtype)
    else:
        layer = f"a convolution with an rhs of shape {convolution.shapes[RHS]} in {dtype}"
        operation, input_shape = "forward", convolution.shapes[LHS]
    fallback, left = (reason, None) if cause else (None, reason)
    with _lock:
        tally = _tallies.setdefault((layer, operation, None, fallback, left), _Tally())
        tally.input_shape = input_shape
        tally.compilations += 1
    if cause:
        warn_once(
            cause,
            f"convgen falls back to XLA for {layer}: {reason.rstrip('.')}. "
            "convgen.jax.report() lists every such layer.",
        )


def warn_once(cause: str, message: str) -> None:
    """Warn, unless that was done for this cause."""
    if cause not in _warned:
        _warned.add(cause)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _describe(reading: Reading, dtype: str) -> tuple[str, str, Shape]:
    """The plain layer, the pass, and the shape of the layer's input with its axes as they lie."""
    axes, shapes = reading.axes, reading.shapes
    (batch, channels, *size), weight = shapes[reading.x], shapes[reading.w]
    parts = [str(channels), str(weight[0]), f"kernel_size={weight[2:]}"]
    options = (
        ("stride", 1, [axis.stride for axis in axes]),
        ("padding", (0, 0), [(axis.pad_before, axis.pad_after) for axis in axes]),
        ("dilation", 1, [axis.dilation for axis in axes]),
    )
    parts += [f"{name}={tuple(each)}" for name, default, each in options if {*each} != {default}]
    parts += [f"groups={reading.groups}"] * (reading.groups > 1)
    return (
        f"Conv{len(axes)}d({', '.join(parts)}) in {dtype}",
        variant_name(reading.grad, transposed=False),
        (batch, *size, channels) if reading.is_last(reading.x) else (batch, channels, *size),
    )


def report(*, clear: bool = False) -> Report:
    """Which layers ran on which kernel while the switch was on, and which XLA kept and why.

    JAX returns before it has computed, so wait for the results first. With `clear`, the next
    report starts from nothing, and fallbacks warn again.

    >>> import jax, jax.numpy as jnp, convgen.jax
    >>> _ = convgen.jax.report(clear=True)
    >>> with convgen.jax.enabled():
    ...     y = jax.lax.conv(jnp.ones((1, 3, 9, 9)), jnp.ones((8, 3, 3, 3)), (1, 1), "SAME")
    >>> y.block_until_ready().shape
    (1, 8, 9, 9)
    >>> [(entry.operation, entry.calls) for entry in convgen.jax.report()]
    [('forward', 1)]
    """
    entries = []
    with _lock:
        for (layer, operation, *outcome), tally in _tallies.items():
            if calls := tally.total() - tally.cleared:
                entries.append(Entry(layer, operation, tally.input_shape, calls, *outcome))
            if clear:
                tally.cleared += calls
    if clear:
        _warned.clear()
    return Report(tuple(entries), "XLA")
