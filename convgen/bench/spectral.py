"""The other sides for large kernels: the passes as people write them with an FFT library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, signal

from convgen.bench.passes import PARTS, Operands, Run
from convgen.layer_files.layer import Layer


def torch_pass(layer: Layer, pass_name: str, tensors: Operands) -> Run:
    """With `torch.fft`, on the least fast size at which nothing wraps onto a result.

    Each operand is transformed once, for both gradients.
    """
    axes = tuple(range(-layer.dims, 0))
    sizes, taps, outputs = layer.input[2:], layer.weight[2:], layer.output[2:]
    shape = [
        fft.next_fast_len(max(size + max(widths), kernel, output), real=True)
        for size, widths, kernel, output in zip(sizes, layer.widths, taps, outputs, strict=True)
    ]
    shifts = [before for before, _ in layer.widths]
    wide = torch.promote_types(tensors.input.dtype, torch.float32)

    def spectrum(tensor: torch.Tensor, *channels: int) -> torch.Tensor:
        flat: torch.Tensor = torch.fft.rfftn(tensor.to(wide), shape, axes)
        return flat.reshape(*channels, *flat.shape[2:])

    def back(terms: torch.Tensor, like: torch.Tensor, sign: int) -> torch.Tensor:
        whole: torch.Tensor = torch.fft.irfftn(terms, shape, axes)
        for axis, shift, size in zip(axes, shifts, like.shape[2:], strict=True):
            start = sign * shift % whole.shape[axis]
            end = start + size - whole.shape[axis]
            parts = [whole.narrow(axis, start, size - max(end, 0))]
            whole = torch.cat([*parts, whole.narrow(axis, 0, end)], axis) if end > 0 else parts[0]
        return whole.reshape(like.shape).to(like.dtype)

    def summed(a: torch.Tensor, b: torch.Tensor, axis: int) -> torch.Tensor:
        if min(layer.weight[0] // layer.groups, layer.weight[1]) == 1:
            return a * b if a.shape[axis] == 1 else (a * b).sum(axis)
        letters = "nqmc"
        result = letters.replace(letters[axis], "")
        return torch.einsum(f"{letters}...,{letters}...->{result}...", a, b)

    def run() -> tuple[Any, ...]:
        # The axes are the sample, the group, and its output and input channel.
        batch, groups, channels, parts = (
            layer.input[0],
            layer.groups,
            layer.weight[1],
            PARTS[pass_name],
        )
        results = []
        if parts != ("input",):
            x = spectrum(tensors.input, batch, groups, 1, channels)
        if parts != ("weight",):
            w = spectrum(tensors.weight, 1, groups, -1, channels)
        if parts == ("forward",):
            return (back(summed(x, w.conj(), 3), tensors.grad_output, -1),)
        g = spectrum(tensors.grad_output, batch, groups, -1, 1)
        if "input" in parts:
            results.append(back(summed(g, w, 2), tensors.input, 1))
        if "weight" in parts:
            results.append(back(summed(x, g.conj(), 0), tensors.weight, -1))
        return tuple(results)

    return run


def scipy_pass(layer: Layer, pass_name: str, operands: Operands, threads: int) -> Run:
    """With `scipy.signal.fftconvolve`, one call for each gradient."""
    axes = tuple(range(-layer.dims, 0))
    batch, groups, channels = layer.input[0], layer.groups, layer.weight[1]
    wide = np.float64 if operands.input.dtype == np.float64 else np.float32
    x = operands.input.astype(wide, copy=False).reshape(
        batch, groups, 1, channels, *layer.input[2:]
    )
    w = operands.weight.astype(wide, copy=False).reshape(1, groups, -1, channels, *layer.weight[2:])
    g = operands.grad_output.astype(wide, copy=False).reshape(
        batch, groups, -1, 1, *layer.output[2:]
    )
    inside = tuple(
        slice(before, before + n) for (before, _), n in zip(layer.widths, x.shape[4:], strict=True)
    )

    def correlate(by: NDArray[Any]) -> NDArray[Any]:
        padded = np.pad(x, ((0, 0),) * 4 + layer.widths)
        return np.asarray(signal.fftconvolve(padded, np.flip(by, axes), "valid", axes))

    parts: dict[str, Callable[[], NDArray[Any]]] = {
        "forward": lambda: correlate(w).sum(3),
        "input": lambda: signal.fftconvolve(g, w, "full", axes)[(..., *inside)].sum(2),
        "weight": lambda: correlate(g).sum(0),
    }

    def run() -> tuple[Any, ...]:
        with fft.set_workers(threads):
            return tuple(parts[part]() for part in PARTS[pass_name])

    return run
