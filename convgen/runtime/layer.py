"""A layer's options, checked as far as they can be without knowing its rank."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import arguments, relations
from .arguments import Shape

PADDING_NAMES = relations.PADDING_NAMES
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
ALGORITHMS = ("auto", "direct", "winograd", "fft", "tune")

Padding = int | str | tuple[int | tuple[int, int], ...]


class LayerOptions(NamedTuple):
    """The arguments of `Conv`. A named tuple, because every call hashes it."""

    stride: int | Shape
    padding: Padding
    dilation: int | Shape
    groups: int
    transposed: bool
    output_padding: int | Shape | None
    padding_mode: str
    algorithm: str
    threads: int | None
    #: Which of a plan's candidate kernels to run, for tests. With 0 the planner chooses.
    candidate: int = 0
    tf32: bool | None = None


def checked(*options: Any, **named: Any) -> LayerOptions:
    """The layer with these options, each brought into a hashable form."""
    given = LayerOptions(*options, **named)
    layer = LayerOptions(
        arguments.per_axis("stride", given.stride, 1),
        _padding(given.padding),
        arguments.per_axis("dilation", given.dilation, 1),
        arguments.integer("groups", given.groups, 1),
        arguments.flag("transposed", given.transposed),
        None
        if given.output_padding is None
        else arguments.per_axis("output_padding", given.output_padding, 0),
        arguments.choice("padding_mode", given.padding_mode, PADDING_MODES),
        arguments.choice("algorithm", given.algorithm, ALGORITHMS),
        arguments.threads(given.threads),
        tf32=None if given.tf32 is None else arguments.flag("tf32", given.tf32),
    )
    _check_together(layer)
    return layer


def check_axes(layer: LayerOptions, dims: int) -> None:
    """Refuse an option that is given for another number of axes than `dims`."""
    arguments.spread("stride", layer.stride, dims)
    arguments.spread("dilation", layer.dilation, dims)
    if layer.output_padding is not None:
        arguments.spread("output_padding", layer.output_padding, dims)
    padding = layer.padding
    if isinstance(padding, tuple) and len(padding) != dims:
        hint = f"give an int, or a sequence of length {dims} of ints or (before, after) pairs"
        if len(padding) == 2 * dims and all(isinstance(entry, int) for entry in padding):
            # With more axes the pairs cannot be guessed: F.pad and ONNX order them differently.
            pairs = f"[{padding}]" if dims == 1 else "(before, after) for each axis, first to last"
            hint = f"a flat sequence is always per axis, so for uneven padding write {pairs}"
        raise ValueError(
            f"padding={padding} has length {len(padding)}, but the layer is {dims}-D: {hint}"
        )


def _padding(value: Any) -> Padding:
    if isinstance(value, str):
        return arguments.choice("padding", value, PADDING_NAMES)
    if arguments.is_sequence(value):
        return tuple(_axis_padding(entry, value) for entry in value)
    return arguments.integer("padding", value, 0)


def _axis_padding(entry: Any, given: object) -> int | tuple[int, int]:
    if not arguments.is_sequence(entry):
        return arguments.integer("padding", entry, 0, given)
    if len(entry) != 2:
        raise ValueError(
            f"padding={given!r} holds {entry!r}: each axis takes an int or a (before, after) pair"
        )
    before, after = (arguments.integer("padding", width, 0, given) for width in entry)
    return before, after


def _check_together(layer: LayerOptions) -> None:
    if layer.transposed and layer.padding == "causal":
        raise ValueError(
            "padding='causal' cannot be transposed, since the adjoint of a causal layer looks "
            "ahead. For causal upsampling with a kernel of size k, write padding=[(0, k - stride)]"
        )
    extra = layer.output_padding
    if not (any(extra) if isinstance(extra, tuple) else extra):
        return
    if not layer.transposed:
        raise ValueError(
            f"output_padding={extra} is for transposed layers: drop it, or pass transposed=True"
        )
    if layer.padding in ("same", "same_lower"):
        raise ValueError(
            f"output_padding={extra} must be None or 0 with padding={layer.padding!r}: "
            "choose the output's size with output_size"
        )
