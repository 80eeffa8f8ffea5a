"""Convolutions, for every front end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convgen.compiler.plan.passes import Axis, Form
from convgen.network.ir import access, taps
from convgen.network.ir.builder import Builder, Value, checked_size
from convgen.network.ir.limits import require
from convgen.network.ir.matrices import linear
from convgen.network.ir.operations import Convolution
from convgen.network.ir.tensors import Tensor
from convgen.runtime import relations

_LEAST_CHANNELS = 8


class Geometry(NamedTuple):
    """One axis of a window, in the order in which the relations take it."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int


def convolve(
    builder: Builder,
    source: Value,
    weight: Value,
    bias: Value | None,
    axes: Sequence[Geometry],
    groups: int = 1,
) -> Value:
    """A plain layer: `(N, C, *sizes)` by `(K, C / groups, *taps)`, as in PyTorch."""
    _check_channels(source, weight, groups, weight.shape[1] * groups)
    source, axes, mode = _with_padding(builder, source, axes)
    if _is_matrix_product(source, weight, axes, groups):
        _check_bias(bias, weight.shape[0])
        strided = {
            axis: taps.picked(source.shape[axis], range(0, source.shape[axis], own.stride))
            for axis, own in enumerate(axes, 2)
            if own.stride > 1
        }
        rows = builder.window("weigh", source, strided).transposed(
            access.channels_last(source.ndim)
        )
        result = linear(builder, rows, builder.reshape(weight, weight.shape[:2]), bias)
        return result.transposed((0, source.ndim - 1, *range(1, source.ndim - 1)))
    sizes = [relations.output_size(n, *a) for n, a in zip(source.shape[2:], axes, strict=True)]
    require(min(sizes) >= 1, f"its window does not fit an input of shape {source.shape}")
    shape = (source.shape[0], weight.shape[0], *sizes)
    return _applied(builder, source, weight, bias, shape, axes, groups, mode=mode)


def convolve_transposed(
    builder: Builder,
    source: Value,
    weight: Value,
    bias: Value | None,
    axes: Sequence[Geometry],
    output_padding: Sequence[int],
    groups: int = 1,
) -> Value:
    """A transposed layer: `(N, C, *sizes)` by `(C, K / groups, *taps)`, as in PyTorch."""
    _check_channels(source, weight, groups, weight.shape[0])
    sizes = []
    for size, axis, extra in zip(source.shape[2:], axes, output_padding, strict=True):
        limit = relations.output_padding_limit(axis.stride, axis.dilation)
        require(extra <= limit, f"it needs an output_padding above the limit of {limit}")
        sizes.append(relations.transposed_output_size(size, *axis, extra))
    shape = (source.shape[0], weight.shape[1] * groups, *sizes)
    return _applied(builder, source, weight, bias, shape, axes, groups, transposed=True)


def _is_matrix_product(source: Value, weight: Value, axes: Sequence[Geometry], groups: int) -> bool:
    """Whether it is a 1x1 layer on channels-last positions, with channels enough for vectors."""
    is_pointwise = groups == 1 and all(a == (1, a.stride, a.dilation, 0, 0) for a in axes)
    is_first = source.lies(range(source.ndim)) and not source.lies(
        access.channels_last(source.ndim)
    )
    return is_pointwise and not is_first and min(weight.shape[:2]) >= _LEAST_CHANNELS


def _check_bias(bias: Value | None, channels: int) -> None:
    if bias is not None:
        require(bias.shape == (channels,), f"its bias has shape {bias.shape}, not ({channels},)")


def _check_channels(source: Value, weight: Value, groups: int, channels: int) -> None:
    require(
        groups >= 1 and weight.shape[0] % groups == 0 and source.shape[1] == channels,
        f"its input {source.shape} does not fit its weight {weight.shape} in {groups} groups",
    )


def _with_padding(
    builder: Builder, source: Value, axes: Sequence[Geometry]
) -> tuple[Value, Sequence[Geometry], str]:
    """Take over a padding in front. That saves a copy, and lets the planner see a causal axis."""
    pad = builder.paddings.get(source)
    if pad is None or any(pad.before[:2] + pad.after[:2]):
        return source, axes, "zeros"
    sides = list(zip(axes, pad.before[2:], pad.after[2:], pad.source.shape[2:], strict=True))
    if pad.mode != "zeros" and any(a.before or a.after or max(b, c) >= n for a, b, c, n in sides):
        return source, axes, "zeros"
    wider = [a._replace(before=a.before + b, after=a.after + c) for a, b, c, _ in sides]
    return pad.source, wider, pad.mode


def _applied(
    builder: Builder,
    source: Value,
    weight: Value,
    bias: Value | None,
    shape: Sequence[int],
    axes: Sequence[Geometry],
    groups: int,
    *,
    mode: str = "zeros",
    transposed: bool = False,
) -> Value:
    """The result lies channels-last. Source and weight are read where they lie, in either order."""
    last, first = access.channels_last(source.ndim), range(source.ndim)
    is_last = source.lies(last) or not source.lies(first)
    weight_last = weight.lies(last) and not weight.lies(first)
    source = builder.cast(builder.arrange(source, last if is_last else first), builder.dtype)
    weight = builder.cast(builder.arrange(weight, last if weight_last else first), "float32")
    result = Tensor(checked_size(shape), source.tensor.batched, dtype=source.dtype)
    near, far = ("g", "x") if transposed else ("x", "g")
    arrays = {near: source.tensor, "w": weight.tensor, far: result}
    _check_bias(bias, shape[1])
    if bias is not None:
        arrays["bias"] = builder.cast(builder.arrange(bias, [0]), "float32").tensor
    builder.need_samples_apart(source.tensor, shape[0])
    builder.mixes_samples |= any(arrays[role].batched for role in arrays.keys() - {"x", "g"})
    shapes, orders = {near: source.shape, far: shape}, {near: is_last, far: True}
    form = Form(
        far,
        shape[0],
        groups,
        shapes["x"][1] // groups,
        shapes["g"][1] // groups,
        tuple(
            Axis(x, g, *a) for x, g, a in zip(shapes["x"][2:], shapes["g"][2:], axes, strict=True)
        ),
        x_last=orders["x"],
        w_last=weight_last,
        g_last=orders["g"],
        padding_mode=mode,
        transposed=transposed,
    )
    builder.operations.append(Convolution(arrays, form))
    return Value(result, access.laid_out(shape, last))
