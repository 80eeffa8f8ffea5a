"""The shapes of a model's inputs, from its file and from `--input-shape`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from convgen.network.frontends.onnx.model import Input, Model
from convgen.network.frontends.onnx.walk import Shape
from convgen.network.ir.limits import MAX_ELEMENTS, MAX_RANK, shown

_EXAMPLE_BATCH, _EXAMPLE_SIZE = 8, 64


def input_shapes(model: Model, given: Sequence[Shape]) -> list[Shape]:
    """`given` has one shape for each input that has axes, or none."""
    entries = [entry for entry in model.inputs if entry.shape != ()]
    given = [shape for shape in given if shape] or _fixed(entries)
    if len(given) != len(entries):
        names = ", ".join(shown(entry.name) for entry in entries)
        raise ValueError(
            f"--input-shape was given {len(given)} times; give it once for each input: {names}"
        )
    remaining = iter(given)
    shapes = [() if entry.shape == () else next(remaining) for entry in model.inputs]
    batches = fixed_batch(model), batch_of(shapes)
    pairs = zip(model.inputs, shapes, strict=True)
    if problems := [text for pair in pairs for text in _problems(*pair, batches)]:
        raise ValueError("\n  ".join(problems))
    return shapes


def batch_of(shapes: Sequence[Shape]) -> int:
    """The batch is the first axis of the first input that has one."""
    return next((shape[0] for shape in shapes if shape), 1)


def fixed_batch(model: Model) -> int | None:
    """The batch, if the file fixes it."""
    first = next((entry.shape for entry in model.inputs if entry.shape != ()), None)
    return first[0] if first else None


def with_batch(model: Model, shapes: Sequence[Shape], batch: int) -> list[Shape]:
    """The shapes with another batch, in the inputs whose file allows that one."""
    own = batch_of(shapes)
    firsts = (entry.shape[0] if entry.shape else None for entry in model.inputs)
    return [
        (batch, *shape[1:]) if shape[:1] == (own,) and first in (None, batch) else shape
        for shape, first in zip(shapes, firsts, strict=True)
    ]


def spelled(shape: Sequence[int | None]) -> str:
    """As `--input-shape` takes it, with `?` for a free axis."""
    return ",".join("?" if size is None else str(size) for size in shape)


def _problems(entry: Input, shape: Shape, batches: tuple[int | None, int]) -> Iterator[str]:
    subject = f"the input {shown(entry.name)}"
    if entry.shape is not None and len(shape) != len(entry.shape):
        yield (
            f"--input-shape is {spelled(shape)}, but {subject} has {len(entry.shape)} axes, "
            f"the batch included: {spelled(entry.shape)}"
        )
    elif len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        yield (
            f"{subject} has shape {spelled(shape)}; the limit is {MAX_RANK} axes and "
            "2^31 - 1 elements"
        )
    elif any(
        fixed not in (None, size) and (axis > 0 or (fixed, size) != batches)
        for axis, (fixed, size) in enumerate(zip(entry.shape or (), shape, strict=False))
    ):
        yield (
            f"--input-shape is {spelled(shape)}, but the file fixes {subject} at "
            f"{spelled(entry.shape or ())}, and only the batch can change. Exporters bake sizes "
            "into nodes, so export the model at the new size, or with free axes (dynamic_axes)"
        )


def _fixed(entries: Sequence[Input]) -> list[Shape]:
    for entry in entries:
        if entry.shape is None:
            name = shown(entry.name)
            raise ValueError(f"the input {name} has no shape; give one with --input-shape")
    shapes = [entry.shape or () for entry in entries]
    free = [
        f"{shown(it.name)} is {spelled(it.shape)}"
        for it in entries
        if it.shape and None in it.shape
    ]
    if free:
        examples = (
            [size or (_EXAMPLE_SIZE if axis else _EXAMPLE_BATCH) for axis, size in enumerate(shape)]
            for shape in shapes
        )
        flags = " ".join(f"--input-shape {spelled(example)}" for example in examples)
        raise ValueError(
            f"the input {' and '.join(free)}, where ? is a free axis; give its size, as in {flags}"
        )
    return [tuple(filter(None, shape)) for shape in shapes]
