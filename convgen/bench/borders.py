"""The padding that PyTorch's convolutions cannot do themselves: uneven, or of other than zeros."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from convgen.bench.layers import Layer

_BACKWARD = {"reflect": "reflection_pad{}d_backward", "replicate": "replication_pad{}d_backward"}


@dataclass(frozen=True)
class Border:
    """A step of padding, as `torch.nn.Conv2d` takes one before it convolves."""

    widths: tuple[tuple[int, int], ...]
    mode: str

    def pad(self, tensor: Tensor) -> Tensor:
        """The padded tensor, which without a border is the same one."""
        if not any(self._flat):
            return tensor
        return functional.pad(tensor, self._flat, "constant" if self.mode == "zeros" else self.mode)

    def fold(self, padded: Tensor, like: Tensor) -> Tensor:
        """The adjoint of `pad`, with the shape of `like`."""
        if not any(self._flat):
            return padded
        if self.mode == "zeros":
            return functional.pad(padded, [-width for width in self._flat])
        if self.mode in _BACKWARD:
            backward = getattr(torch.ops.aten, _BACKWARD[self.mode].format(len(self.widths)))
            folded: Tensor = backward(padded, like, self._flat)
            return folded
        for axis, (before, after) in enumerate(self.widths, 2):
            size = like.shape[axis]
            head, inside, tail = padded.split([before, size, after], axis)  # type: ignore[no-untyped-call]
            padded = inside.clone()
            padded.narrow(axis, size - before, before).add_(head)
            padded.narrow(axis, 0, after).add_(tail)
        return padded

    @property
    def _flat(self) -> list[int]:
        return [width for pair in reversed(self.widths) for width in pair]


def split(layer: Layer) -> tuple[Border, Layer]:
    """A border, and the layer with the even padding of zeros that PyTorch's operator can do."""
    even = tuple(min(pair) if layer.padding_mode == "zeros" else 0 for pair in layer.widths)
    rest = tuple((b - e, a - e) for (b, a), e in zip(layer.widths, even, strict=True))
    return Border(rest, layer.padding_mode), replace(layer, padding=even, padding_mode="zeros")
