"""What a framework's switch reports: which layers ran on which kernel, and which fell back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    """One pass of the layers that share a description. `input_shape` is the latest one planned.

    Either `kernel` ran it, or the framework did: of necessity for the reason in `fallback`, or by
    choice for that in `left`.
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
    framework: str = "PyTorch"

    @property
    def fallbacks(self) -> tuple[Entry, ...]:
        """The entries that the framework had to run."""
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
            outcome = entry.kernel or f"fell back to {self.framework}: {entry.fallback}"
            if entry.left:
                outcome = f"left to {self.framework}: {entry.left}"
            calls = f"{entry.calls} call{'s' * (entry.calls > 1)}"
            line = f"  {entry.operation:11} {calls:>11}  {outcome}, input {entry.input_shape}"
            layers.setdefault(entry.layer, []).append(line)
        return "\n".join(line for layer, lines in layers.items() for line in (layer, *lines))
