"""Many terms as one: what `torch.vmap` does to a term."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from convgen.torch._terms import SLOTS, Term, decode, encode

_Compute = Callable[[Term], Tensor]


def vectorise(
    compute: _Compute, term: Term, size: int, axes: Sequence[int | None]
) -> tuple[Tensor, int]:
    """The `size` results, and the axis they lie along. `axes` says so of the term's tensors."""
    first, second, bias = (
        tensor if tensor is None or axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(term[3:], axes, strict=True)
    )
    assert first is not None
    term = term._replace(first=first, second=second, bias=bias)
    mapped = [axis is not None for axis in axes]
    if second is None:
        summed = compute(term._replace(first=first.transpose(0, 1).flatten(1, 2)))
        return torch.unflatten(summed, 0, (size, first.shape[2])), 0
    if term.result == "output" and mapped == [True, False, False]:
        return _into_batch(compute, term, "first", second.ndim - 2), 0
    if term.result == "input" and mapped == [False, True, False]:
        return _into_batch(compute, term, "second", first.ndim - 2), 0
    return _into_groups(compute, term, size, mapped)


def _into_batch(compute: _Compute, term: Term, field: str, dims: int) -> Tensor:
    """With one weight for all, the mapped axis is just more samples."""
    images = getattr(term, field)
    leading = images.shape[: -dims - 1]
    images = images.flatten(0, len(leading) - 1)
    if term.result == "input":
        term = term._replace(shape=(len(images), *term.shape[-dims - 1 :]))
    return torch.unflatten(compute(term._replace(**{field: images})), 0, leading)


def _into_groups(
    compute: _Compute, term: Term, size: int, mapped: Sequence[bool]
) -> tuple[Tensor, int]:
    """Otherwise each mapped problem becomes further groups of one layer."""
    slots = [*(slot for slot in SLOTS if slot != term.result), "bias"]
    tensors = {
        slot: tensor if is_mapped else tensor.expand(size, *tensor.shape)
        for slot, tensor, is_mapped in zip(slots, term[3:], mapped, strict=True)
        if tensor is not None
    }
    rank = tensors["weight"].ndim - 1 if "weight" in tensors else len(term.shape)
    grouped = {"input": 1 - rank, "output": 1 - rank, "weight": -rank, "bias": -1}
    merged = [
        tensor.movedim(0, grouped[slot] - 1).flatten(grouped[slot] - 1, grouped[slot])
        for slot, tensor in tensors.items()
    ]
    shape, axis, layer = list(term.shape), grouped[term.result], decode(term.layer)
    if term.result != "output":
        shape[axis] *= size
    wider = encode(layer._replace(groups=layer.groups * size))
    result = compute(Term(term.result, wider, tuple(shape), *merged))
    return torch.unflatten(result, axis, (size, result.shape[axis] // size)), result.ndim + axis
