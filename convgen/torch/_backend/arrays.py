"""PyTorch's tensors as a part's C takes them: dense, and in the order of their slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from convgen.network.frontends.torch.recording import Slot, is_plain
from convgen.runtime.pages import LARGE, prefer_huge_pages
from convgen.torch._backend.signatures import guard, never

#: Inductor's allocation, which passes by the dispatcher.
_allocate: Any = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def allocator(slot: Slot) -> Callable[[], Tensor]:
    """A function that returns a new, uninitialised array."""
    strides = slot.strides
    if slot.order is None:
        strides = torch.empty(slot.shape, device="meta").stride()
    plain = partial(_allocate, slot.shape, strides, slot.dtype)

    def with_huge_pages() -> Tensor:
        tensor: Tensor = plain()
        prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor

    return with_huge_pages if slot.size * slot.dtype.itemsize >= LARGE else plain


class Conformer:
    """Makes arrays of tensors with the shapes and types of `slots`, and copies only if it must.

    It remembers the last tensors' forms, so that the usual call costs one check.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots, self._allocators = slots, [allocator(slot) for slot in slots]
        self._known: tuple[Callable[..., bool], list[int]] = never, []

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """The arrays, or `None` if a tensor is of another kind."""
        is_known, copied = self._known
        if not is_known(*tensors):
            pairs = list(zip(tensors, self._slots, strict=True))
            if not all(_fits(*pair) for pair in pairs):
                return None
            copied = [index for index, pair in enumerate(pairs) if not _lies(*pair)]
            self._known = guard(tensors), copied
        if not copied:
            return tensors
        arrays = list(tensors)
        for index in copied:
            arrays[index] = self._allocators[index]().copy_(tensors[index])
        return arrays


def _fits(tensor: Tensor, slot: Slot) -> bool:
    return is_plain(tensor) and tensor.shape == slot.shape and tensor.dtype == slot.dtype


def _lies(tensor: Tensor, slot: Slot) -> bool:
    """Whether the C can read it in place. The strides of axes of length 1 do not matter."""
    return (tensor if slot.order is None else tensor.permute(slot.order)).is_contiguous()
