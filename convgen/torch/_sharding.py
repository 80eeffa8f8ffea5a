"""A layer on DTensors. A split batch stays split, and whatever else is split is gathered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from convgen.torch._terms import Term, dense, is_channels_last


def is_distributed(term: Term) -> bool:
    """Whether a tensor is a DTensor, found without the time that importing that class takes."""
    return any(hasattr(tensor, "placements") for tensor in term[3:])


def distribute(compute: Callable[[Term], Tensor], term: Term) -> Tensor:
    """An output term, from each process's own part of it."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    input: Any = term.first
    tensors: dict[str, Any] = {"input": input, "weight": term.second, "bias": term.bias}
    for name, tensor in tensors.items():
        if tensor is not None and not isinstance(tensor, DTensor):
            raise TypeError(
                f"{name} is a plain tensor, but another operand is a DTensor: "
                "convert it with DTensor.from_local or distribute_tensor"
            )
        if tensor is not None and tensor.device_mesh != input.device_mesh:
            raise ValueError(f"{name} is on {tensor.device_mesh}, but input on {input.device_mesh}")
    batched = input.ndim == tensors["weight"].ndim
    split = [batched and placement == Shard(0) for placement in input.placements]
    samples = [Shard(0) if is_split else Replicate() for is_split in split]
    # Each process sees its own samples only, so a parameter's gradient is the sum over them.
    summed = [Partial() if is_split else Replicate() for is_split in split]
    weight, bias = (
        None
        if tensor is None
        else tensor.redistribute(placements=[Replicate()] * len(split)).to_local(
            grad_placements=summed
        )
        for tensor in (tensors["weight"], tensors["bias"])
    )
    local = input.redistribute(placements=samples).to_local()
    output = compute(Term(term.result, term.layer, term.shape, local, weight, bias))
    # A process may have one sample or none, and then its part does not show the memory order.
    dims = tensors["weight"].ndim - 2
    shape = (input.shape[0], *output.shape[1:]) if batched else output.shape
    whole = dense(local.new_empty(0, device="meta"), shape, dims, is_channels_last(input, dims))
    return DTensor.from_local(
        output, input.device_mesh, samples, shape=whole.shape, stride=whole.stride()
    )
