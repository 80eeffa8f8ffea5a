"""The derivatives of a term, which are terms again, and so exist to any order.

In reverse mode the cotangent goes into the slot that the term computed, and another is computed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from convgen.torch._internals import hidden_from_dynamo
from convgen.torch._terms import SLOTS, Term, library, operator
from convgen.torch._vmap import vectorise

#: A term's first three arguments are no tensors.
_DESCRIPTION = (None, None, None)


def differentiable(term: Term) -> Tensor:
    """Compute a term, and record its history."""
    traced = torch.compiler.is_compiling() or torch._C._get_tracing_state() is not None
    if traced and (torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0):
        # The bare operator can be traced, but would silently drop forward mode's tangents.
        torch._dynamo.graph_break()
        traced = False
    result: Tensor = operator(*term) if traced else _eagerly(term)
    return result


@hidden_from_dynamo
def _eagerly(term: Term) -> Any:
    return _Function.apply(*term)  # type: ignore[no-untyped-call]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    term = Term(*inputs)
    ctx.description = term[:3]
    ctx.result_shape, ctx.first_shape = output.shape, term.first.shape
    # A sum's derivative needs no values, and saving them would keep a whole tensor alive.
    operands = () if term.second is None else (term.first, term.second)
    ctx.save_for_backward(*operands)
    ctx.save_for_forward(*operands)
    ctx.set_materialize_grads(False)


def _pull_back(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
    return pull_back(ctx, cotangent, ctx.saved_tensors)


def pull_back(
    ctx: Any, cotangent: Tensor | None, saved: Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    """The gradients of a term's arguments. A checkpoint lets `saved` be unpacked only once."""
    result, layer, _ = ctx.description
    if cotangent is None:
        return *_DESCRIPTION, None, None, None
    if result == "bias":
        spread = _spread(cotangent, ctx.first_shape, len(ctx.first_shape) - 2)
        return *_DESCRIPTION, spread, None, None
    operands = [slot for slot in SLOTS if slot != result]
    slots = dict(zip(operands, saved, strict=True)) | {result: cotangent}
    dims = slots["weight"].ndim - 2

    def gradient(slot: str) -> Tensor:
        if slot == "bias":
            batched = cotangent if cotangent.ndim == dims + 2 else cotangent.unsqueeze(0)
            return differentiable(Term("bias", layer, (), batched))
        shape = slots[slot].shape[-dims:] if slot == "output" else slots[slot].shape
        first, second = (slots[other] for other in SLOTS if other != slot)
        return differentiable(Term(slot, layer, tuple(shape), first, second))

    needed = zip((*operands, "bias"), ctx.needs_input_grad[3:], strict=True)
    return *_DESCRIPTION, *(gradient(slot) if asked else None for slot, asked in needed)


def _push_forward(ctx: Any, *tangents: Any) -> Tensor:
    result, layer, shape = ctx.description
    of_first, of_second, of_bias = tangents[3:]
    # PyTorch turns forward mode off in here, which would silently drop the tangents of an
    # enclosing jvp. With it back on, this level's own tangents must be taken off the operands.
    with forward_ad._set_fwd_grad_enabled(True):
        if result == "bias":
            return differentiable(Term(result, layer, shape, of_first))
        first, second = map(_primal, ctx.saved_tensors)
        parts = [
            differentiable(Term(result, layer, shape, left, right))
            for left, right in ((of_first, second), (first, of_second))
            if left is not None and right is not None
        ]
        if of_bias is not None:
            parts.append(_spread(of_bias, ctx.result_shape, second.ndim - 2).contiguous())
        return sum(parts[1:], parts[0])


def _primal(dual: Tensor) -> Any:
    return forward_ad.unpack_dual(dual).primal  # type: ignore[no-untyped-call]


def _spread(per_channel: Tensor, shape: Sequence[int], dims: int) -> Tensor:
    return per_channel.reshape(*per_channel.shape, *[1] * dims).expand(shape)


class _Function(torch.autograd.Function):
    """The operator with the rules for forward mode and `torch.func`."""

    setup_context = staticmethod(_save)
    backward = staticmethod(_pull_back)
    jvp = staticmethod(_push_forward)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return operator(*arguments)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
        return vectorise(differentiable, Term(*arguments), info.batch_size, in_dims[3:])


torch.library.register_autograd(operator, _pull_back, setup_context=_save, lib=library)
