"""The shapes of a model's inputs, from its file and from `--input-shape`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from convgen.network.frontends.onnx.lowering import Shape
from convgen.network.frontends.onnx.model import Input, Model
from convgen.network.ir.limits import MAX_ELEMENTS, MAX_RANK, shown


def input_shapes(model: Model, given: Sequence[Shape]) -> list[Shape]:
    """`given` has one shape for each input, or none. It overrides what the file fixes."""
    if given and len(given) != len(model.inputs):
        names = ", ".join(shown(entry.name) for entry in model.inputs)
        raise ValueError(
            f"--input-shape was given {len(given)} times; give it once for each input: {names}"
        )
    shapes = list(given or map(_fixed, model.inputs))
    for entry, shape in zip(model.inputs, shapes, strict=True):
        if entry.shape is not None and len(shape) != len(entry.shape):
            raise ValueError(
                f"--input-shape is {spelled(shape)}, but the input {shown(entry.name)} has "
                f"{len(entry.shape)} axes, the batch included: {spelled(entry.shape)}"
            )
        if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
            raise ValueError(
                f"the input {shown(entry.name)} has shape {spelled(shape)}; the limit is "
                f"{MAX_RANK} axes and 2^31 - 1 elements"
            )
    return shapes


def spelled(shape: Sequence[int | None]) -> str:
    """As `--input-shape` takes it, with `?` for a free axis."""
    return ",".join("?" if size is None else str(size) for size in shape)


def _fixed(entry: Input) -> Shape:
    if entry.shape is None:
        raise ValueError(f"the input {shown(entry.name)} has no shape; give one with --input-shape")
    if None in entry.shape:
        example = [size or (64 if axis else 8) for axis, size in enumerate(entry.shape)]
        raise ValueError(
            f"the input {shown(entry.name)} has a free axis, in {spelled(entry.shape)}; "
            f"fix it with --input-shape, such as --input-shape {spelled(example)}"
        )
    return tuple(filter(None, entry.shape))
