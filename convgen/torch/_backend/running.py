"""One call of a compiled part, under autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.network.frontends.torch.parts import Part
from convgen.network.frontends.torch.recording import Slot, is_plain
from convgen.runtime import threads, workspace
from convgen.runtime.pages import LARGE, prefer_huge_pages
from convgen.torch._backend import replay
from convgen.torch._backend.convolutions import wanted
from convgen.torch._backend.libraries import Entry
from convgen.torch._backend.signatures import is_ordinary
from convgen.torch._internals import hidden_from_dynamo

_private: Any = torch._C


class _OutOfRange(Exception):
    """An index or an integer that the C cannot take. PyTorch gives the result or its own error."""


class Runner:
    """A part with its C. One that only makes views has none.

    Only the `unchecked` inputs may have another form than their slots. `note_backward` is called in
    each backward pass.
    """

    def __init__(
        self,
        part: Part,
        entry: Entry | None,
        unchecked: Sequence[int],
        note_backward: Callable[[], None],
    ) -> None:
        self._part, self._entry, self._note_backward = part, entry, note_backward
        self._slots = [*part.inputs, *(call.results[0] for call in part.draws)]
        inputs, changed = range(len(part.inputs)), set(part.changed)
        gapped = {index for index in inputs if part.inputs[index].order is None}
        self._unchecked = sorted(gapped.union(unchecked))
        self._reads = entry.reads if entry and part.trained else ()
        # Whatever may change before the backward pass is copied, if either kind of that needs it.
        copied = {i for i in self._reads if i in inputs and (i not in part.kept or i in changed)}
        self._copied = sorted(copied | (changed & part.needed) if part.trained else ())
        self._saved = sorted({*self._reads, *self._copied, *range(len(inputs), len(self._slots))})
        self._held = [
            i for i in inputs if i not in self._saved or (i in copied and i in part.trained)
        ]
        # Autograd is not told when a batch normalisation moves its statistics.
        unseen = {
            s for call in part.calls if call.name == "native_batch_norm" for s in call.operands
        }
        self._versioned = [index for index in changed if part.inputs[index] not in unseen]
        self._block = Slot((entry.saved_bytes if entry else 0,), (1,), torch.uint8, True)

    def run(self, *given: Tensor) -> list[Tensor]:
        """The part's results."""
        part, arrays = self._part, self._arrays(given)
        draws = [replay.drawn(call) for call in part.draws]
        roots = None
        if arrays is not None:
            arrays += map(_dense, draws, self._slots[len(given) :])
            try:
                roots = self._recorded(arrays) if part.trained else self._forward(arrays, 0)
            except _OutOfRange:
                roots = None
        if roots is None:
            tensors = replay.forward(part, given, draws)
        else:
            tensors = dict(zip(part.roots, roots, strict=True))
            if part.views:
                tensors.update(zip(part.inputs, given, strict=True))
                replay.run(part.views, tensors)
        return [tensors[slot] for slot in part.results]

    def _arrays(self, given: Sequence[Tensor]) -> list[Tensor] | None:
        """The inputs as the C takes them, unless it cannot take them."""
        part, arrays = self._part, list(given)
        for index in self._unchecked:
            tensor, slot = given[index], part.inputs[index]
            if not _fits(tensor, slot):
                return None
            if not _lies(tensor, slot):
                if index in part.changed:
                    return None
                with torch.enable_grad():
                    arrays[index] = _dense(tensor, slot)
        if part.changed:
            storages = list(map(_private._storage_id, given))
            is_shared = len(set(storages)) < len(storages)
            if is_shared and any(storages.count(storages[index]) > 1 for index in part.changed):
                return None
        return arrays if self._entry else None

    def _recorded(self, arrays: list[Tensor]) -> Any:
        trained = [arrays[index] for index in self._part.trained]
        if torch.is_grad_enabled():
            return _apply(self, arrays, *trained)
        with torch.enable_grad():  # the graph has turned it off behind the part's last operator
            return _apply(self, arrays, *trained)

    def _forward(self, arrays: Sequence[Tensor], saved: int) -> list[Tensor]:
        roots = [_empty(slot) for slot in self._part.roots]
        if self._pass(False, [array.data_ptr() for array in (*arrays, *roots)], saved):
            raise _OutOfRange
        if self._versioned:
            _private._increment_version([arrays[index] for index in self._versioned])
        return roots

    def _pass(self, backward: bool, addresses: list[int], saved: int) -> int:
        assert self._entry
        arena, _ = workspace.kept.reserve(self._entry.arena_bytes)
        count = 1 if threads.is_cut_off() else torch.get_num_threads()
        return self._entry.run(backward, addresses, saved, arena, count)

    def forward(self, ctx: Any, arrays: list[Tensor]) -> tuple[Tensor, ...]:
        """`torch.autograd.Function.forward`."""
        part, block = self._part, _empty(self._block)
        copies = {index: arrays[index].clone() for index in self._copied}
        roots = self._forward(arrays, block.data_ptr())
        ctx.save_for_backward(block, *[copies.get(index, arrays[index]) for index in self._saved])
        # Only a replay reads these, so a change to one must not fail an ordinary backward pass.
        ctx.runner, ctx.held = (
            self,
            [(arrays[index], arrays[index]._version) for index in self._held],
        )
        ctx.mark_non_differentiable(
            *[r for r, to in zip(roots, part.reaches, strict=True) if not to]
        )
        ctx.set_materialize_grads(False)
        return tuple(roots)

    def backward(self, ctx: Any, seeds: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """The gradients of the trained inputs."""
        block, *saved = ctx.saved_tensors
        arrays, held = dict(zip(self._saved, saved, strict=True)), ctx.held
        if not _private._autograd._get_current_graph_task_keep_graph():
            ctx.held = None
        given = [
            (s, root) for s, root in zip(seeds, self._part.roots, strict=True) if s is not None
        ]
        if not given:
            return [None] * len(self._part.trained)
        if torch.is_grad_enabled():
            self._note_backward()
        elif is_ordinary() and all(_fits(*pair) for pair in given):
            gradients = self._backward(block, arrays, seeds)
            if gradients is not None:
                return gradients
        for index, (tensor, version) in zip(self._held, held, strict=True):
            if tensor._version != version and index not in self._part.changed:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: a compiled graph's input of shape {tuple(tensor.shape)}"
                )
            arrays[index] = tensor
        in_turn = [arrays[index] for index in range(len(self._slots))]
        return replay.backward(self._part, in_turn, seeds, wanted(ctx))

    def _backward(
        self, block: Tensor, arrays: dict[int, Tensor], seeds: Sequence[Tensor | None]
    ) -> list[Tensor | None] | None:
        part = self._part
        addresses = [0] * (len(self._slots) + len(part.roots))
        for index in self._reads:  # a hook on saved tensors, or a new `.data`, may have changed one
            tensor, slot = arrays[index], self._slots[index]
            if not slot.describes(tensor) or slot.order is None:
                if not _fits(tensor, slot):
                    return None
                arrays[index] = tensor = _dense(tensor, slot)
            addresses[index] = tensor.data_ptr()
        block = block if block.data_ptr() % 64 == 0 else block.clone()
        dense = [
            (_empty(root).zero_() if seed is None else _dense(seed, root)) if reached else None
            for seed, root, reached in zip(seeds, part.roots, part.reaches, strict=True)
        ]
        gradients = [_empty(part.inputs[index]) for index in part.trained]
        addresses += [0 if seed is None else seed.data_ptr() for seed in dense]
        addresses += [gradient.data_ptr() for gradient in gradients]
        if self._pass(True, addresses, block.data_ptr()):
            return None
        unseeded = [to for to, seed in zip(part.reaches, seeds, strict=True) if to and seed is None]
        if not unseeded:
            return gradients  # type: ignore[return-value]
        # A result that went unused was seeded with zeros, which an infinite slope turns into NaN.
        seeded = [to for to, seed in zip(part.reaches, seeds, strict=True) if seed is not None]
        reached, doubtful = frozenset().union(*seeded), frozenset().union(*unseeded)
        found = {i: it for i, it in zip(part.trained, gradients, strict=True) if i in reached}
        if any(found[index].sum().isnan() for index in reached & doubtful):
            return None
        return [found.get(index) for index in part.trained]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Runner, arrays: list[Tensor], *_: Tensor) -> Any:
        return runner.forward(ctx, arrays)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        return None, None, *ctx.runner.backward(ctx, seeds)


#: `Function.apply` only prepares for `torch.func`, which is not at work on plain tensors.
_apply: Any = super(torch.autograd.Function, _Compiled).apply


def _fits(tensor: Tensor, slot: Slot) -> bool:
    return is_plain(tensor) and tensor.shape == slot.shape and tensor.dtype == slot.dtype


def _lies(tensor: Tensor, slot: Slot) -> bool:
    """Whether the C can read it in place. The strides of axes of length 1 do not matter."""
    if slot.order is None:
        return tensor.is_contiguous()
    return tensor.stride() == slot.strides or tensor.permute(slot.order).is_contiguous()


def _dense(tensor: Tensor, slot: Slot) -> Tensor:
    return tensor if _lies(tensor, slot) else _empty(slot).copy_(tensor)


def _empty(slot: Slot) -> Tensor:
    if slot.order is None:
        return torch.empty(slot.shape, dtype=slot.dtype, device="cpu")
    tensor = slot.empty()
    if tensor.nbytes >= LARGE:
        prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor
