"""A part in PyTorch's own operators, with the same random draws, for what its C cannot do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.network.frontends.torch.parts import Part
from convgen.network.frontends.torch.recording import Call, Slot
from convgen.torch._backend.convolutions import convolution


def drawn(call: Call) -> Tensor:
    """The numbers that eager PyTorch would draw now."""
    return call.run({slot: slot.empty() for slot in call.operands})[0]  # type: ignore[no-any-return]


def _run(calls: Sequence[Call], tensors: dict[Slot, Any], draws: Sequence[Tensor] = ()) -> None:
    """Make the calls, and add their results to `tensors`."""
    waiting, was_enabled = iter(draws), torch.is_grad_enabled()
    try:
        with torch._C._DisableAutocast():
            for call in calls:
                torch._C._set_grad_enabled(call.grad_enabled)
                if not call.is_draw:
                    results = call.run(tensors, convolution if call.name == "convolution" else None)
                else:
                    slot = call.results[0]
                    results = [
                        (tensors[slot] if call.written else slot.empty()).copy_(next(waiting))
                    ]
                tensors.update(zip(call.results, results, strict=True))
    finally:
        torch._C._set_grad_enabled(was_enabled)


def results(part: Part, inputs: Sequence[Tensor], draws: Sequence[Tensor] = ()) -> list[Tensor]:
    """The part's results, from nothing but its inputs."""
    tensors = dict(zip(part.inputs, inputs, strict=True))
    _run(part.calls, tensors, draws)
    return [tensors[slot] for slot in part.results]


def viewed(part: Part, inputs: Sequence[Tensor], roots: Sequence[Tensor]) -> list[Tensor]:
    """The part's results, some of which are views of its inputs or its roots."""
    tensors = dict(zip((*part.inputs, *part.roots), (*inputs, *roots), strict=True))
    _run(part.views, tensors)
    return [tensors[slot] for slot in part.results]


def gradients(
    part: Part, arrays: Sequence[Tensor], seeds: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the `wanted` among the trained inputs, with history if that is recorded."""
    inputs, draws = list(arrays[: len(part.inputs)]), arrays[len(part.inputs) :]
    for index in part.changed:
        inputs[index] = inputs[index].clone()
    with torch.enable_grad():
        for index in part.trained:  # so that no gradient flows on from one input to another
            inputs[index] = torch.ops.aten.alias(inputs[index])
    tensors = dict(zip(part.inputs, inputs, strict=True))
    _run(part.calls, tensors, draws)
    seeded = [
        (tensors[r], seed) for r, seed in zip(part.roots, seeds, strict=True) if seed is not None
    ]
    asked = [
        inputs[index] for index, is_wanted in zip(part.trained, wanted, strict=True) if is_wanted
    ]
    if not asked:
        return [None] * len(wanted)
    outputs, given = zip(*seeded, strict=True)
    found = iter(
        torch.autograd.grad(
            outputs, asked, given, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]
