"""The padding that PyTorch's convolutions cannot do themselves: uneven, or of other than zeros."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convgen.layer_files.layer import Layer

_NUMPY = {"reflect": "reflect", "symmetric": "symmetric", "circular": "wrap"}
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
        if not self._is_native(tensor):
            for axis, sources in self._sources(tensor):
                tensor = tensor.index_select(axis, sources)
            return tensor
        return functional.pad(tensor, self._flat, "constant" if self.mode == "zeros" else self.mode)

    def fold(self, padded: Tensor, like: Tensor) -> Tensor:
        """The adjoint of `pad`, with the shape of `like`."""
        if not any(self._flat):
            return padded
        if self.mode == "zeros":
            return functional.pad(padded, [-width for width in self._flat])
        if not self._is_native(like):
            for axis, sources in self._sources(like):
                shape = (*padded.shape[:axis], like.shape[axis], *padded.shape[axis + 1 :])
                padded = padded.new_zeros(shape).index_add_(axis, sources, padded)
            return padded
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

    def _is_native(self, like: Tensor) -> bool:
        """Whether `F.pad` can do it. It has no "symmetric", and passes through an axis once."""
        room = min(n - max(pair) for n, pair in zip(like.shape[2:], self.widths, strict=True))
        return {"symmetric": False, "reflect": room > 0, "circular": room >= 0}.get(self.mode, True)

    def _sources(self, like: Tensor) -> Iterator[tuple[int, Tensor]]:
        for axis, pair in enumerate(self.widths, 2):
            yield axis, _sources(like.shape[axis], pair, self.mode, like.device)

    @property
    def _flat(self) -> list[int]:
        return [width for pair in reversed(self.widths) for width in pair]


@lru_cache(maxsize=64)
def _sources(size: int, widths: tuple[int, int], mode: str, device: torch.device) -> Tensor:
    """Kept between calls, as a model would keep it."""
    return torch.tensor(np.pad(np.arange(size), widths, cast(Any, _NUMPY[mode])), device=device)


def split(layer: Layer) -> tuple[Border, Layer]:
    """A border, and the layer with the even padding of zeros that PyTorch's operator can do."""
    even = tuple(min(pair) if layer.padding_mode == "zeros" else 0 for pair in layer.widths)
    rest = tuple((b - e, a - e) for (b, a), e in zip(layer.widths, even, strict=True))
    return Border(rest, layer.padding_mode), replace(layer, padding=even, padding_mode="zeros")
