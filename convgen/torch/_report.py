"""The record of which layers ran on which kernel, and which fell back and why."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from convgen.inspection.usage import Entry as Entry
from convgen.inspection.usage import Report as Report


@dataclass
class Tally:
    """An entry's count, which plans hold on to so that a call costs one addition."""

    input_shape: tuple[int, ...] = ()
    calls: int = 0


# The input's shape is no part of the key, so inputs of ever new sizes do not make this grow.
_tallies: dict[tuple[str, str, str | None, str | None, str | None], Tally] = {}
_warned: set[str] = set()


def tally(
    layer: str,
    operation: str,
    input_shape: tuple[int, ...],
    *,
    kernel: str | None = None,
    fallback: str | None = None,
    left: str | None = None,
) -> Tally:
    """The count for one pass of a layer."""
    found = _tallies.setdefault((layer, operation, kernel, fallback, left), Tally())
    found.input_shape = input_shape
    return found


def warn_once(cause: str, message: str) -> None:
    """Warn, unless that was done for this cause."""
    if cause not in _warned:
        _warned.add(cause)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def report(*, clear: bool = False) -> Report:
    """What ran on our kernels under the switch or the backend, and what PyTorch ran and why.

    With `clear`, the next report starts from nothing, and fallbacks warn again.

    >>> import torch, convgen.torch
    >>> _ = convgen.torch.report(clear=True)
    >>> with convgen.torch.enabled():
    ...     _ = torch.nn.Conv2d(3, 8, 3)(torch.ones(1, 3, 9, 9))
    >>> [(entry.operation, entry.calls) for entry in convgen.torch.report()]
    [('forward', 1)]
    """
    entries = []
    for (layer, operation, *outcome), count in list(_tallies.items()):
        if count.calls:
            entries.append(Entry(layer, operation, count.input_shape, count.calls, *outcome))
        if clear:
            count.calls = 0
    if clear:
        _warned.clear()
    return Report(tuple(entries))
