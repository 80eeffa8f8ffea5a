"""The passes that can be measured, their operands, and our side of each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convgen.bench.data import after_relu, through_relu
from convgen.layer_files.layer import Layer
from convgen.runtime.arguments import Shape
from convgen.runtime.arrays import dtype_named

#: A pass, ready to run. It returns its results.
Run = Callable[[], tuple[Any, ...]]

#: The partial derivatives of the trilinear form that each pass computes.
PARTS = {
    "backward": ("input", "weight"),
    "forward": ("forward",),
    "input": ("input",),
    "weight": ("weight",),
    "per-sample": ("weight",),
    "double": ("input", "weight", "forward", "forward"),
}

#: PyTorch aligns its own tensors to a cache line, and should not be handed worse ones.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Operands:
    """NumPy arrays or tensors. Only a double backward has the last two."""

    input: Any
    weight: Any
    grad_output: Any
    gg_input: Any = None
    gg_weight: Any = None

    def map(self, convert: Callable[[Any], Any]) -> Operands:
        """The same operands in another form."""
        values = (getattr(self, field.name) for field in fields(self))
        return Operands(*(None if value is None else convert(value) for value in values))


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def in_order(values: NDArray[Any], order: str, dtype: str) -> NDArray[Any]:
    """A copy of `values` with its channels `first` or `last` in memory."""
    place = -1 if order == "last" else 1
    memory = aligned_empty(np.moveaxis(values, 1, place).shape, dtype_named(dtype))
    array = np.moveaxis(memory, place, 1)
    array[...] = values
    return array


def make_operands(
    layer: Layer, order: str, dtype: str, pass_name: str, data: str = "normal"
) -> Operands:
    """Operands that are `normal`, or as between two `relu`s.

    The weight takes the order too, as it does in a model.
    """
    random = np.random.default_rng(0)
    shapes = [layer.input, layer.weight, layer.output]
    if pass_name == "double":
        shapes += [layer.input, layer.weight]
    values = [random.standard_normal(shape, np.float32) for shape in shapes]
    if data == "relu":
        values[0], values[2] = after_relu(values[0], random), through_relu(values[2], random)
    if layer.family == "large" and layer.name.startswith("disc"):  # ones in a disc, as in a blur
        offsets = np.meshgrid(
            *(np.linspace(-1, 1, taps) for taps in layer.weight[2:]), indexing="ij"
        )
        values[1] = np.broadcast_to(np.linalg.norm(offsets, axis=0) <= 1, layer.weight).astype(
            np.float32
        )
    return Operands(*(in_order(value, order, dtype) for value in values))


def our_pass(conv: Any, pass_name: str, operands: Operands) -> Run:
    """A pass through the public interface of `conv`, so that packing and allocation count."""
    x, w, g = operands.input, operands.weight, operands.grad_output
    runs: dict[str, Run] = {
        "backward": lambda: conv.backward(x, w, g, mask=(True, True, False))[:2],
        "forward": lambda: (conv.forward(x, w),),
        "input": lambda: (conv.grad_input(x.shape, w, g),),
        "weight": lambda: (conv.grad_weight(x, w.shape, g),),
        "per-sample": lambda: (conv.grad_weight(x, w.shape, g, per_sample=True),),
        "double": lambda: conv.double_backward(x, w, g, operands.gg_input, operands.gg_weight),
    }
    return runs[pass_name]


def operations(layer: Layer, pass_name: str) -> int:
    """A direct kernel's multiplications and additions. Winograd and FFT do fewer."""
    return 2 * layer.multiplications * len(PARTS[pass_name])


def traffic(layer: Layer, pass_name: str, dtype: str) -> int:
    """The bytes that a pass must move: each operand and each result once."""
    inputs, weights, outputs = {
        "backward": (2, 2, 1),
        "double": (3, 3, 2),
        "per-sample": (1, layer.input[0], 1),
    }.get(pass_name, (1, 1, 1))
    elements = (
        inputs * math.prod(layer.input)
        + weights * math.prod(layer.weight)
        + outputs * math.prod(layer.output)
    )
    return elements * dtype_named(dtype).itemsize
