"""A pass of ours against PyTorch's, on scratch tensors: do they agree, and which is faster?"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convgen.runtime.device import Device

#: Computes some results from a call's tensors. A masked result of ours is None.
Side = Callable[[Sequence[Any]], Sequence[Any]]

#: How far the sides may differ, against a result's largest magnitude. These leave room for
#: cuDNN's own error, which its Winograd and FFT algorithms make far larger than ours.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 5e-3, "bfloat16": 3e-2}

#: The operands' standard deviation, at which a float16 sum of 10**9 products does not overflow.
_DEVIATION = 0.25

#: A side's turn is several calls in a row, as a model makes them, for about this long.
_TURN_SECONDS, _MOST_CALLS, _TURNS = 1e-3, 16, 2

#: New values for each race, since a recycled block may still hold an earlier one's right answer.
_seeds = count()


class Verdict(NamedTuple):
    """Our speed as a multiple of PyTorch's, or what is wrong with our result."""

    speed: float = 0.0
    fault: str = ""


def tolerance(dtype: str, tf32: bool) -> float:
    """TF32 has the digits of float16."""
    return _TOLERANCES["float16" if tf32 and dtype == "float32" else dtype]


def run(device: Device, like: Sequence[Any], ours: Side, theirs: Side, bound: float) -> Verdict:
    """Race on random tensors with the shapes and strides of `like`, which is never read."""
    generator = torch.Generator(like[0].device).manual_seed(next(_seeds))
    scratch = [None if each is None else _random(each, generator) for each in like]
    if fault := _fault(ours(scratch), theirs(scratch), bound):
        return Verdict(fault=fault)
    mine, stock = _seconds(device, lambda: ours(scratch), lambda: theirs(scratch))
    return Verdict(stock / mine)


def _random(like: Tensor, generator: torch.Generator) -> Tensor:
    span = 1 + sum((size - 1) * step for size, step in zip(like.shape, like.stride(), strict=True))
    memory = like.new_empty(span).normal_(0, _DEVIATION, generator=generator)
    return memory.as_strided(like.shape, like.stride())


def _fault(ours: Sequence[Any], theirs: Sequence[Any], bound: float) -> str:
    for mine, stock in zip(ours, theirs, strict=True):
        if mine is None:
            continue
        if _form(mine) != _form(stock):
            return "its result on this GPU has another shape or memory format than PyTorch's"
        error, largest = (float(each.abs_().max()) for each in (mine.sub_(stock), stock))
        if not error <= bound * largest:  # as it is not with a NaN
            return "its result on this GPU does not agree with PyTorch's"
    return ""


def _form(tensor: Tensor) -> list[tuple[int, int]]:
    """On an axis of length one, a stride addresses nothing."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, step if size > 1 else 0) for size, step in pairs]


def _seconds(device: Device, *sides: Callable[[], object]) -> list[float]:
    """Each side's least time for a call, by the host's clock: a short pass waits for the host."""

    def turn(side: Callable[[], object], calls: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            side()
        device.synchronize()
        return (time.perf_counter() - start) / calls

    rounds = [[turn(side, 1) for side in sides]]
    calls = max(1, min(int(_TURN_SECONDS / max(rounds[0])), _MOST_CALLS))
    rounds += [[turn(side, calls) for side in sides] for _ in range(_TURNS)]
    return [min(times) for times in zip(*rounds, strict=True)]
