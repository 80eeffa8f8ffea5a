"""One call of a compiled part, under autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.network.frontends.torch.parts import Part
from convgen.network.frontends.torch.recording import Slot
from convgen.runtime import threads
from convgen.torch._backend import replay
from convgen.torch._backend.arrays import Conformer, allocator
from convgen.torch._backend.convolutions import wanted
from convgen.torch._backend.libraries import Entry
from convgen.torch._backend.signatures import is_ordinary
from convgen.torch._internals import hidden_from_dynamo

_private: Any = torch._C
_address = Tensor.data_ptr

#: The C takes the block of saved activations at a multiple of this.
_ALIGNMENT = 64


class _OutOfRange(Exception):
    """An index or an integer that the C cannot take. PyTorch gives the result or its own error."""


class Runner:
    """A part with its C. `note_backward` is told of each backward pass that builds a graph.

    Its arrays are the inputs and then the draws. Whatever the C cannot do is replayed.
    """

    def __init__(self, part: Part, entry: Entry, note_backward: Callable[[], None]) -> None:
        self._part, self._entry, self._note_backward = part, entry, note_backward
        slots = [*part.inputs, *(call.results[0] for call in part.draws)]
        inputs, changed, trained = range(len(part.inputs)), set(part.changed), set(part.trained)
        # Batch normalisation moves its statistics without telling autograd.
        norms = [call for call in part.calls if call.name == "native_batch_norm"]
        untold = {slot for call in norms for slot in call.operands}
        self._versioned = [index for index in changed if slots[index] not in untold]

        # An input that may change before the backward pass is saved as a copy. One that only a
        # replay reads is held apart, so that a change to it does not fail an ordinary pass.
        loose = {i for i in entry.reads if i in inputs and (i not in part.kept or i in changed)}
        self._copied = loose | (changed & part.needed)
        self._saved = sorted({*entry.reads, *self._copied, *range(len(inputs), len(slots))})
        self._held = sorted(set(inputs).difference(self._saved) | (self._copied & trained))

        self._seeded = [index for index, reached in enumerate(part.reaches) if reached]
        self._unseeded = [index for index, reached in enumerate(part.reaches) if not reached]
        block = Slot((entry.saved_bytes,), (1,), torch.uint8, True)
        self._block, self._roots = allocator(block), [allocator(slot) for slot in part.roots]
        self._gradients = [allocator(slots[index]) for index in part.trained]
        self._conform_given, self._count = Conformer(slots), len(slots)
        self._conform_saved = Conformer([block, *(slots[index] for index in self._saved)])
        self._conform_seeds = Conformer([part.roots[index] for index in self._seeded])

    def run(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The part's results."""
        part = self._part
        if part.trained and not torch.is_grad_enabled():
            with torch.enable_grad():  # the graph has turned it off behind the last operator
                return self.run(*inputs)
        draws = [replay.drawn(call) for call in part.draws] if part.draws else ()
        arrays = self._conform_given((*inputs, *draws))
        if arrays is None or (part.changed and not self._can_write(inputs, arrays)):
            return replay.results(part, inputs, draws)
        try:
            if part.trained:
                roots = _apply(self, arrays, *[arrays[index] for index in part.trained])
            else:
                roots = self._forward(arrays, 0)
        except _OutOfRange:
            roots = None
        if roots is None:
            return replay.results(part, inputs, draws)
        return replay.viewed(part, inputs, roots) if part.views else roots

    def _can_write(self, inputs: Sequence[Tensor], arrays: Sequence[Tensor]) -> bool:
        """Whether each input that changes is read in place, and shares its memory with no other."""
        storages = list(map(_private._storage_id, inputs))
        is_shared = len(set(storages)) < len(storages)
        return not any(
            arrays[index] is not inputs[index]
            or (is_shared and storages.count(storages[index]) > 1)
            for index in self._part.changed
        )

    def _forward(self, arrays: Sequence[Tensor], block: int) -> list[Tensor]:
        roots = [new() for new in self._roots]
        if self._pass(False, [*map(_address, arrays), *map(_address, roots)], block):
            raise _OutOfRange
        if self._versioned:
            _private._increment_version([arrays[index] for index in self._versioned])
        return roots

    def _pass(self, backward: bool, addresses: list[int], block: int) -> int:
        count = 1 if threads.is_cut_off() else torch.get_num_threads()
        return self._entry.run(backward, addresses, block, count)

    def forward(self, ctx: Any, arrays: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """`torch.autograd.Function.forward`."""
        block, copied = self._block(), self._copied
        saved = [arrays[i].clone() if i in copied else arrays[i] for i in self._saved]
        roots = self._forward(arrays, block.data_ptr())
        ctx.save_for_backward(block, *saved)
        ctx.runner = self
        ctx.held = [(arrays[index], arrays[index]._version) for index in self._held]
        if self._unseeded:
            ctx.mark_non_differentiable(*[roots[index] for index in self._unseeded])
        ctx.set_materialize_grads(False)
        return tuple(roots)

    def backward(self, ctx: Any, seeds: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """The gradients of the trained inputs."""
        part, saved, held = self._part, ctx.saved_tensors, ctx.held
        if not _private._autograd._get_current_graph_task_keep_graph():
            ctx.held = None
        unused = [index for index in self._seeded if seeds[index] is None]
        if len(unused) == len(self._seeded):
            return [None] * len(part.trained)
        if torch.is_grad_enabled():
            self._note_backward()
        elif is_ordinary() and (gradients := self._backward(saved, seeds, unused)):
            return gradients
        arrays = dict(zip(self._saved, saved[1:], strict=True))
        for index, (tensor, version) in zip(self._held, held, strict=True):
            if tensor._version != version and index not in part.changed:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: a compiled graph's input of shape {tuple(tensor.shape)}"
                )
            arrays[index] = tensor
        return replay.gradients(part, [arrays[i] for i in range(self._count)], seeds, wanted(ctx))

    def _backward(
        self, saved: Sequence[Tensor], seeds: Sequence[Any], unused: Sequence[int]
    ) -> Sequence[Tensor | None] | None:
        # A hook on saved tensors, or a new `.data`, may have changed one.
        arrays = self._conform_saved(saved)
        given = [self._roots[i]().zero_() if i in unused else seeds[i] for i in self._seeded]
        dense = self._conform_seeds(given)
        if arrays is None or dense is None:
            return None
        block = arrays[0].clone() if arrays[0].data_ptr() % _ALIGNMENT else arrays[0]
        addresses = [0] * (self._count + len(self._roots))
        for index, array in zip(self._saved, arrays[1:], strict=True):
            addresses[index] = array.data_ptr()
        gradients = [new() for new in self._gradients]
        addresses += map(_address, (*dense, *gradients))
        if self._pass(True, addresses, block.data_ptr()):
            return None
        return self._without(unused, gradients) if unused else gradients

    def _without(
        self, unused: Sequence[int], gradients: list[Tensor]
    ) -> list[Tensor | None] | None:
        """Unused results were seeded with zeros, which a NaN on their way would have spoilt."""
        reaches = self._part.reaches
        reached = frozenset().union(*(reaches[i] for i in self._seeded if i not in unused))
        found = dict(zip(self._part.trained, gradients, strict=True))
        doubtful = reached & frozenset().union(*(reaches[index] for index in unused))
        if any(found[index].sum().isnan() for index in doubtful):
            return None
        return [gradient if index in reached else None for index, gradient in found.items()]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Runner, arrays: Sequence[Tensor], *_: Tensor) -> Any:
        return runner.forward(ctx, arrays)

    @staticmethod
    @hidden_from_dynamo
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        return None, None, *ctx.runner.backward(ctx, seeds)


#: `Function.apply` only prepares for `torch.func`, which is not at work on plain tensors.
_apply: Any = super(torch.autograd.Function, _Compiled).apply
