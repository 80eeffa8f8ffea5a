"""Checking a pass's results before it is timed: a wrong answer has no speed."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

import convgen
from convgen.bench.passes import Operands, in_order, our_pass
from convgen.layer_files.layer import Layer

#: The largest error over the largest magnitude. Half types add one rounding.
BOUNDS = {"float32": 1e-5, "float64": 1e-12, "float16": 1e-5 + 2**-11, "bfloat16": 1e-5 + 2**-8}


def pytorch_can_run(layer: Layer) -> bool:
    """Whether PyTorch is installed, and has convolutions for such a layer."""
    return layer.dims <= 3 and layer.family != "large" and find_spec("torch") is not None


def races_an_fft(layer: Layer, pass_name: str) -> bool:
    """Whether the other side is an FFT, since PyTorch's own operators could take hours."""
    plain = {*layer.stride, *layer.dilation} == {1} and layer.padding_mode == "zeros"
    single = pass_name not in ("per-sample", "double") and not layer.transposed
    libraries = layer.dims <= 3 and all(map(find_spec, ("torch", "scipy")))
    return layer.family == "large" and plain and single and libraries


def error_of(
    results: Sequence[Any], layer: Layer, pass_name: str, operands: Operands, dtype: str
) -> float:
    """The error of `results`, which were computed from the NumPy `operands` in `dtype`."""
    if dtype != "float64" and pytorch_can_run(layer):
        error = largest_error(results, _reference(layer, pass_name, operands, "float32"))
        if error <= BOUNDS[dtype]:
            return error
    # Slow, so it only settles a disagreement, which may be PyTorch's own rounding.
    return largest_error(results, _reference(layer, pass_name, operands, "float64"))


def largest_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """The worst of the results' errors over their largest magnitudes; infinite for a NaN."""
    errors = []
    for result, exact in zip(results, expected, strict=True):
        exact = np.asarray(exact).reshape(result.shape)
        difference = np.abs(result.astype(exact.dtype, copy=False) - exact).max()
        errors.append(difference / (np.abs(exact).max() or 1))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def _reference(layer: Layer, pass_name: str, operands: Operands, dtype: str) -> Sequence[Any]:
    if races_an_fft(layer, pass_name):
        from convgen.bench import peer, spectral

        tensors = operands.map(lambda array: peer.as_tensor(array.astype(dtype, copy=False)))
        return spectral.torch_pass(layer, pass_name, tensors)()
    if pytorch_can_run(layer):
        from convgen.bench import peer

        # In float64, PyTorch refuses some channels-last weights of one output channel.
        tensors = operands.map(lambda array: peer.as_tensor(in_order(array, "first", dtype)))
        return peer.their_pass(layer, pass_name, "first", tensors)()
    # Our own plainest kernels in the other order share the least with what is being checked.
    other = "last" if operands.input.flags.c_contiguous else "first"
    wide = operands.map(lambda array: in_order(array, other, dtype))
    return our_pass(convgen.Conv(**layer.arguments, algorithm="direct"), pass_name, wide)()
