"""The record of which layers ran on which kernel, and which fell back and why."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    """One pass of the layers that share a description. `input_shape` is the latest one planned.

    Either `kernel` ran it, or PyTorch did: of necessity for the reason in `fallback`, or by choice
    for that in `left`.
    """

    layer: str
    operation: str
    input_shape: tuple[int, ...]
    calls: int
    kernel: str | None
    fallback: str | None
    left: str | None = None


@dataclass(frozen=True)
class Report(Sequence[Entry]):
    """What `report` returns: a sequence of entries that prints as a table."""

    entries: tuple[Entry, ...]

    @property
    def fallbacks(self) -> tuple[Entry, ...]:
        """The entries that PyTorch had to run."""
        return tuple(entry for entry in self.entries if entry.fallback)

    def __getitem__(self, index: Any) -> Any:
        return self.entries[index]

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        if not self.entries:
            return "No convolution has run with convgen enabled."
        layers: dict[str, list[str]] = {}
        for entry in self.entries:
            outcome = entry.kernel or f"fell back to PyTorch: {entry.fallback}"
            if entry.left:
                outcome = f"left to PyTorch: {entry.left}"
            calls = f"{entry.calls} call{'s' * (entry.calls > 1)}"
            line = f"  {entry.operation:11} {calls:>11}  {outcome}, input {entry.input_shape}"
            layers.setdefault(entry.layer, []).append(line)
        return "\n".join(line for layer, lines in layers.items() for line in (layer, *lines))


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
    """Which layers ran on which kernel while the switch was on, and which fell back and why.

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
