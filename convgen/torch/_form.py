"""One operator for every partial derivative of the trilinear form, differentiable to any order.

The form has three slots: `input`, `weight` and `output`. A pass fills two and computes the third.
Its derivative puts the cotangent in that third slot and computes one of the others.

This serves what PyTorch's own operators cannot say, such as four axes or uneven padding.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

import convgen
from convgen.runtime.layer import Layer
from convgen.torch._internals import hidden_from_dynamo

_SLOTS = ("input", "weight", "output")


class Term(NamedTuple):
    """The operator's arguments: which slot to compute, from the other two in their order.

    `shape` is the result's, except that an output gives its spatial sizes or none. A `result` of
    "bias" sums `first`, which has a batch axis. `layer` is from `encode`.
    """

    result: str
    layer: str
    shape: Sequence[int]
    first: Tensor
    second: Tensor | None = None
    bias: Tensor | None = None


def encode(layer: Layer) -> str:
    """A layer as text, since an operator takes no Python objects."""
    return repr(tuple(layer))


@lru_cache(maxsize=1024)
def _decode(layer: str) -> Layer:
    return Layer(*ast.literal_eval(layer))


@lru_cache(maxsize=1024)
def _conv(layer: str, threads: int) -> convgen.Conv:
    options = _decode(layer)._asdict()
    del options["candidate"]
    options["threads"] = options["threads"] or threads
    return convgen.Conv(**options)


def partial(term: Term) -> Tensor:
    """Compute a term, and record its history."""
    traced = torch.compiler.is_compiling() and not _is_transformed()
    result: Tensor = _operator(*term) if traced else _eagerly(term)
    return result


def _is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work, which the bare operator would get wrong."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@hidden_from_dynamo
def _eagerly(term: Term) -> Any:
    return _Partial.apply(*term)  # type: ignore[no-untyped-call]


@hidden_from_dynamo
def _compute(*arguments: Any) -> Any:
    result, layer, shape, first, second, bias = Term(*arguments)
    conv = _conv(layer, torch.get_num_threads())
    with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
        if result == "output":
            return conv.forward(first, second, bias, output_size=shape or None)
        if result == "input":
            return conv.grad_input(shape, first, second)
        if result == "weight":
            return conv.grad_weight(first, shape, second)
        return conv.grad_bias(first)


def _shape_only(*arguments: Any) -> Tensor:
    """An uninitialised result with the real one's strides, for tracing and the meta device."""
    result, layer, shape, first, second, _ = Term(*arguments)
    if second is None:
        return first.new_empty(first.shape[1])
    if result == "output":
        sizes = [tuple(map(int, each)) for each in (first.shape, second.shape, shape)]
        shape = _conv(layer, 1).output_shape(*sizes[:2], output_size=sizes[2] or None)
    weight_rank = {"output": second.ndim, "input": first.ndim, "weight": len(shape)}[result]
    like, channels = second if result == "input" else first, 1 - weight_rank
    if like.is_contiguous() or not like.movedim(channels, -1).is_contiguous():
        return like.new_empty(shape)
    sizes_last = [*shape[:channels], *shape[channels + 1 :], shape[channels]]
    return like.new_empty(sizes_last).movedim(-1, channels)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    term = Term(*inputs)
    ctx.description = (term.result, term.layer, term.shape)
    ctx.result_shape, ctx.first_shape = output.shape, term.first.shape
    # A sum's derivative needs no values, and saving them would keep a whole tensor alive.
    operands = () if term.second is None else (term.first, term.second)
    ctx.save_for_backward(*operands)
    ctx.save_for_forward(*operands)


def _pull_back(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
    result, layer, _ = ctx.description
    if result == "bias":
        spread = _per_channel(cotangent, len(ctx.first_shape) - 2).expand(ctx.first_shape)
        return (None, None, None, spread, None, None)[: len(ctx.needs_input_grad)]
    operands = [slot for slot in _SLOTS if slot != result]
    slots = dict(zip(operands, ctx.saved_tensors, strict=True)) | {result: cotangent}
    dims = slots["weight"].ndim - 2

    def gradient(slot: str) -> Tensor:
        if slot == "bias":
            batched = cotangent if cotangent.ndim == dims + 2 else cotangent.unsqueeze(0)
            return partial(Term("bias", layer, (), batched))
        shape = slots[slot].shape[-dims:] if slot == "output" else slots[slot].shape
        first, second = (slots[other] for other in _SLOTS if other != slot)
        return partial(Term(slot, layer, tuple(shape), first, second))

    needed = zip((*operands, "bias"), ctx.needs_input_grad[3:], strict=False)
    return None, None, None, *(gradient(slot) if asked else None for slot, asked in needed)


def _push_forward(ctx: Any, *tangents: Any) -> Tensor:
    # PyTorch turns forward mode off in here, which would silently drop the tangents of an
    # enclosing jvp. With it back on, this level's own tangents must be taken off the operands.
    with forward_ad._set_fwd_grad_enabled(True):
        along = Term(*ctx.description, *tangents[3:])
        if along.result == "bias":
            return partial(along)
        first, second = map(_primal, ctx.saved_tensors)
        along_first = partial(along._replace(second=second))
        return along_first + partial(along._replace(first=first, bias=None))


def _primal(dual: Tensor) -> Any:
    return forward_ad.unpack_dual(dual).primal  # type: ignore[no-untyped-call]


def _per_channel(values: Tensor, dims: int) -> Tensor:
    return values.reshape(*values.shape, *[1] * dims)


def _vectorise(size: int, axes: Sequence[int | None], term: Term) -> tuple[Tensor, int]:
    """One term that does `size` of them, and the axis of its result that they lie along."""
    tensors = [
        tensor if tensor is None or axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(term[3:], axes[3:], strict=True)
    ]
    first, second, bias = tensors
    assert first is not None
    if second is None:
        summed = partial(term._replace(first=first.transpose(0, 1).flatten(1, 2)))
        return torch.unflatten(summed, 0, (size, first.shape[2])), 0
    mapped = [axis is not None for axis in axes[3:]]
    term = term._replace(first=first, second=second, bias=bias)
    if term.result == "output" and mapped == [True, False, False]:
        return _into_batch(term, "first", second.ndim), 0
    if term.result == "input" and mapped == [False, True, False]:
        return _into_batch(term, "second", first.ndim), 0
    return _into_groups(size, term, mapped)


def _into_batch(term: Term, field: str, weight_rank: int) -> Tensor:
    """With one weight for all, the mapped axis is just more samples."""
    images = getattr(term, field)
    leading = images.shape[: 1 - weight_rank]
    images = images.flatten(0, len(leading) - 1)
    if term.result == "input":
        term = term._replace(shape=(len(images), *term.shape[1 - weight_rank :]))
    return torch.unflatten(partial(term._replace(**{field: images})), 0, leading)


def _into_groups(size: int, term: Term, mapped: Sequence[bool]) -> tuple[Tensor, int]:
    """Otherwise each mapped problem becomes further groups of one layer."""
    slots = [*(slot for slot in _SLOTS if slot != term.result), "bias"]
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
    shape, axis, layer = list(term.shape), grouped[term.result], _decode(term.layer)
    if term.result != "output":
        shape[axis] *= size
    wider = encode(layer._replace(groups=layer.groups * size))
    result = partial(Term(term.result, wider, tuple(shape), *merged))
    return torch.unflatten(result, axis, (size, result.shape[axis] // size)), result.ndim + axis


class _Partial(torch.autograd.Function):
    """The operator with the rules for forward mode and `torch.func`."""

    setup_context = staticmethod(_save)
    backward = staticmethod(_pull_back)
    jvp = staticmethod(_push_forward)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _operator(*arguments)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
        return _vectorise(info.batch_size, in_dims, Term(*arguments))


_library = torch.library.Library("convgen", "DEF")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "partial(str result, str layer, SymInt[] shape, Tensor first, Tensor? second, Tensor? bias)"
    " -> Tensor"
)
for _device in ("CPU", "CUDA"):
    _library.impl("partial", _compute, _device)  # type: ignore[no-untyped-call]
torch.library.register_fake("convgen::partial", _shape_only, lib=_library)
torch.library.register_autograd("convgen::partial", _pull_back, setup_context=_save, lib=_library)
_operator = torch.ops.convgen.partial.default
