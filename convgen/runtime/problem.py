"""A layer and its shapes, checked and resolved to the numbers that the C functions take."""

from __future__ import annotations

import math
from dataclasses import dataclass

from . import arguments, relations
from .arguments import SIZE_LIMIT, Shape
from .layer import LayerOptions, check_axes
from .names import MAX_TAPS

MAX_DIMS = 6


@dataclass(frozen=True)
class Problem:
    """One layer on arrays of one shape. Without a batch axis, `batch` is 1."""

    transposed: bool
    batched: bool
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    input_size: Shape
    output_size: Shape
    kernel_size: Shape
    stride: Shape
    dilation: Shape
    pad_before: Shape
    pad_after: Shape
    output_padding: Shape
    padding_mode: str = "zeros"

    @property
    def dims(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel_size)

    @property
    def causal(self) -> bool:
        """Whether some axis is padded so that no output sees a later input."""
        geometry = (self.kernel_size, self.stride, self.dilation, self.pad_before, self.pad_after)
        return any(map(relations.is_causal, *geometry, (self.transposed,) * self.dims))

    @property
    def input_shape(self) -> Shape:
        """The shape of the input and of its gradient."""
        return (self.batch,) * self.batched + (self.in_channels, *self.input_size)

    @property
    def output_shape(self) -> Shape:
        """The shape of the output and of its gradient."""
        return (self.batch,) * self.batched + (self.out_channels, *self.output_size)

    @property
    def weight_shape(self) -> Shape:
        """The shape of the weight and of its gradient."""
        if self.transposed:
            return (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)


def resolve(
    layer: LayerOptions,
    input_shape: Shape,
    weight_shape: Shape,
    *,
    output_size: int | Shape | None = None,
    grad_output_shape: Shape | None = None,
) -> Problem:
    """Check the shapes against the layer. Either keyword says what the output has to be."""
    dims = _dims(input_shape, weight_shape)
    check_axes(layer, dims)
    batched = len(input_shape) == len(weight_shape)
    in_channels = input_shape[-dims - 1]
    out_channels = _out_channels(layer, in_channels, input_shape, weight_shape)
    axes = _Axes(
        input_shape[-dims:],
        weight_shape[2:],
        arguments.spread("stride", layer.stride, dims),
        arguments.spread("dilation", layer.dilation, dims),
    )
    wanted = _wanted(dims, input_shape, output_size, grad_output_shape)
    before, after, extra, sizes = (_transposed if layer.transposed else _plain)(layer, axes, wanted)
    problem = Problem(
        layer.transposed,
        batched,
        input_shape[0] if batched else 1,
        in_channels,
        out_channels,
        layer.groups,
        axes.input_size,
        sizes,
        axes.kernel_size,
        axes.stride,
        axes.dilation,
        before,
        after,
        extra,
        layer.padding_mode,
    )
    _check_limits(layer, problem)
    if grad_output_shape is not None:
        expect_shape("grad_output", grad_output_shape, problem.output_shape, "the output's")
    elif wanted is not None and wanted.size != sizes:
        raise ValueError(f"{wanted.text} must be {sizes}, the spatial sizes that this layer gives")
    return problem


def bias_problem(grad_output_shape: Shape, batched: bool, transposed: bool) -> Problem:
    """The simplest layer with this output, which is all that a bias gradient depends on."""
    shape = grad_output_shape if batched else (1, *grad_output_shape)
    batch, channels, size = shape[0], shape[1], shape[2:]
    window, padding = ((1,) * len(size),) * 3, ((0,) * len(size),) * 3
    return Problem(transposed, batched, batch, 0, channels, 1, size, size, *window, *padding)


def expect_shape(name: str, shape: Shape, expected: Shape, whose: str) -> None:
    """Refuse an array whose shape is not `expected`."""
    if shape != expected:
        raise ValueError(f"{name} has shape {shape}, but must have {whose} shape, {expected}")


def check_sizes(name: str, shape: Shape, dims: int) -> None:
    """Refuse a shape with an axis out of range. Only the last `dims` axes cannot be empty."""
    if min(shape) < 0 or max(shape) >= SIZE_LIMIT:
        raise ValueError(f"{name} has shape {shape}: each size must be at least 0 and below 2**31")
    if 0 in shape[-dims:]:
        raise ValueError(
            f"{name} has shape {shape}: spatial sizes must be at least 1, "
            "and only the batch and the channels may be empty"
        )


# No named tuples here, since torch.compile cannot read their properties in PyTorch 2.10.
@dataclass
class _Axes:
    input_size: Shape
    kernel_size: Shape
    stride: Shape
    dilation: Shape

    @property
    def window(self) -> tuple[Shape, Shape, Shape]:
        return self.kernel_size, self.stride, self.dilation


@dataclass
class _Wanted:
    """Spatial sizes that the output has to have, and how a message names their origin."""

    size: Shape
    origin: str

    @property
    def text(self) -> str:
        return f"{self.origin}{self.size}"


def _dims(input_shape: Shape, weight_shape: Shape) -> int:
    dims = len(weight_shape) - 2
    if not 1 <= dims <= MAX_DIMS:
        raise ValueError(
            f"weight has shape {weight_shape}, but must have two channel axes "
            f"and then 1 to {MAX_DIMS} spatial axes"
        )
    if len(input_shape) not in (dims + 1, dims + 2):
        raise ValueError(
            f"input has shape {input_shape}, but with a weight of shape {weight_shape} it must "
            f"have {dims + 2} axes, (batch, channels, *spatial), or {dims + 1} without the batch"
        )
    check_sizes("input", input_shape, dims)
    check_sizes("weight", weight_shape, dims)
    if math.prod(weight_shape[2:]) > MAX_TAPS:
        raise ValueError(f"weight has shape {weight_shape}, but a kernel has at most 2**20 taps")
    return dims


def _out_channels(
    layer: LayerOptions, in_channels: int, input_shape: Shape, weight_shape: Shape
) -> int:
    whole, of_group = weight_shape[:2]
    if whole % layer.groups:
        side = "input" if layer.transposed else "output"
        raise ValueError(
            f"groups={layer.groups} must divide the {whole} {side} channels "
            f"of a weight of shape {weight_shape}"
        )
    grouped = of_group * layer.groups
    needed, out_channels = (whole, grouped) if layer.transposed else (grouped, whole)
    if in_channels != needed:
        form = "(C_in, C_out/groups, ...)" if layer.transposed else "(C_out, C_in/groups, ...)"
        raise ValueError(
            f"input of shape {input_shape} has {in_channels} channels, but a weight of shape "
            f"{weight_shape}, read as {form} with groups={layer.groups}, takes {needed}"
        )
    return out_channels


def _wanted(
    dims: int, input_shape: Shape, output_size: int | Shape | None, grad_output: Shape | None
) -> _Wanted | None:
    if grad_output is not None:
        if len(grad_output) != len(input_shape):
            raise ValueError(
                f"grad_output has shape {grad_output}, but must have {len(input_shape)} axes, "
                f"as an input of shape {input_shape} has"
            )
        return _Wanted(grad_output[-dims:], "grad_output's spatial size ")
    if output_size is None:
        return None
    size = arguments.spatial_size(output_size, dims)
    return _Wanted(size, "output_size=")


def _padding(layer: LayerOptions, axes: _Axes, size: Shape) -> tuple[Shape, Shape]:
    """The widths before and after. `size` is that of the array that is padded."""
    padding, dims = layer.padding, len(size)
    if isinstance(padding, int):
        return (padding,) * dims, (padding,) * dims
    if isinstance(padding, str):
        pairs = list(map(relations.named_padding, (padding,) * dims, size, *axes.window))
    else:
        pairs = [(entry, entry) if isinstance(entry, int) else entry for entry in padding]
    return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


def _plain(
    layer: LayerOptions, axes: _Axes, _: _Wanted | None
) -> tuple[Shape, Shape, Shape, Shape]:
    before, after = _padding(layer, axes, axes.input_size)
    sizes = tuple(map(relations.output_size, axes.input_size, *axes.window, before, after))
    if min(sizes) < 1:
        spans = tuple(map(relations.extent, axes.kernel_size, axes.dilation))
        raise ValueError(
            f"the weight's kernel of size {axes.kernel_size} with dilation={axes.dilation} spans "
            f"{spans}, more than an input of spatial size {axes.input_size} with "
            f"padding={layer.padding!r}: pad more, or use a larger input"
        )
    return before, after, (0,) * len(sizes), sizes


def _transposed(
    layer: LayerOptions, axes: _Axes, wanted: _Wanted | None
) -> tuple[Shape, Shape, Shape, Shape]:
    if layer.padding in ("same", "same_lower"):
        wanted = _same_output(layer, axes, wanted)
        given = None
    else:
        given = _given_output_padding(layer, axes)
    before, after = _padding(layer, axes, wanted.size if wanted else axes.input_size)

    def reached(extra: Shape) -> Shape:
        geometry = (axes.input_size, *axes.window, before, after)
        return tuple(map(relations.transposed_output_size, *geometry, extra))

    zeros = (0,) * len(before)
    extra = given or zeros
    if wanted is not None:
        limit = tuple(map(relations.output_padding_limit, axes.stride, axes.dilation))
        sizes = (axes.input_size, wanted.size)
        extra = tuple(map(relations.transposed_output_padding, *sizes, *axes.window, before, after))
        if given is not None and extra != given:
            raise ValueError(
                f"{wanted.text} disagrees with output_padding={layer.output_padding}, which gives "
                f"{reached(given)}: change one, or leave output_padding as None"
            )
        if not all(0 <= entry <= most for entry, most in zip(extra, limit, strict=True)):
            raise ValueError(
                f"{wanted.text} is out of reach: by its output_padding this layer gives any size "
                f"from {reached(zeros)} to {reached(limit)}"
            )
    if min(reached(extra)) < 1:
        raise ValueError(
            f"padding={layer.padding!r} crops the output to spatial size {reached(extra)}: "
            "each size must be at least 1, so crop less or use a larger input"
        )
    return before, after, extra, reached(extra)


def _same_output(layer: LayerOptions, axes: _Axes, wanted: _Wanted | None) -> _Wanted:
    largest = tuple(map(relations.same_transposed_size, axes.input_size, axes.stride))
    if wanted is None:
        return _Wanted(largest, "the output's size ")
    if tuple(map(relations.same_size, wanted.size, axes.stride)) != axes.input_size:
        raise ValueError(
            f"{wanted.text} is out of reach with padding={layer.padding!r} and "
            f"stride={axes.stride}: ceil(size / stride) must be the input's size, "
            f"{axes.input_size}, as it is for {largest}"
        )
    return wanted


def _given_output_padding(layer: LayerOptions, axes: _Axes) -> Shape | None:
    if layer.output_padding is None:
        return None
    given = arguments.spread("output_padding", layer.output_padding, len(axes.stride))
    limit = tuple(map(relations.output_padding_limit, axes.stride, axes.dilation))
    if any(entry > most for entry, most in zip(given, limit, strict=True)):
        raise ValueError(
            f"output_padding={layer.output_padding} must be below max(stride, dilation), "
            f"so at most {limit}"
        )
    return given


def _check_limits(layer: LayerOptions, problem: Problem) -> None:
    widths = tuple(map(max, problem.pad_before, problem.pad_after))
    if max(widths) >= SIZE_LIMIT:
        raise ValueError(
            f"padding={layer.padding!r} with dilation={problem.dilation} is {widths} wide, "
            "but must be below 2**31"
        )
    if max(problem.output_shape) >= SIZE_LIMIT:
        raise ValueError(
            f"with stride={problem.stride}, padding={layer.padding!r} and "
            f"dilation={problem.dilation} the output has shape {problem.output_shape}, "
            "but each size must be below 2**31"
        )
    if layer.padding_mode != "zeros":
        _check_mode(layer, problem)


def _check_mode(layer: LayerOptions, problem: Problem) -> None:
    side = "output" if layer.transposed else "input"
    size = problem.output_size if layer.transposed else problem.input_size
    padded = tuple(map(relations.padded_size, size, problem.pad_before, problem.pad_after))
    if max(padded) >= SIZE_LIMIT:
        raise ValueError(
            f"padding={layer.padding!r} pads the {side} to spatial size {padded}, but with "
            f"padding_mode={layer.padding_mode!r} each size must be below 2**31"
        )
