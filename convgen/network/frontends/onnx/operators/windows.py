"""Pooling, padding and resizing."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from convgen.network.frontends.onnx.operators.call import Call, Lowering
from convgen.network.frontends.onnx.operators.geometry import axes_over
from convgen.network.ir import integers, shaping, taps
from convgen.network.ir.builder import Value
from convgen.network.ir.limits import Unsupported, require

_PADDING_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}


def _pool(call: Call) -> Value:
    source, by_axis = call.value(0), {}
    axes = axes_over(call.node.attributes, call["kernel_shape"], source.shape[2:])
    for index, axis in enumerate(axes, 2):
        size = source.shape[index]
        count = taps.pooled_size(size, *axis, ceil=bool(call["ceil_mode"]))
        require(count >= 1, f"its window does not fit an input of shape {source.shape}")
        counts_padding = bool(call.get("count_include_pad"))
        by_axis[index] = taps.pooled(size, count, axis, counts_padding=counts_padding)
    return call.builder.window(
        "max" if call.node.operator == "MaxPool" else "weigh", source, by_axis
    )


def _global_pool(call: Call) -> Value:
    source = call.value(0)
    axes = range(2, source.ndim)
    if call.node.operator == "GlobalAveragePool":
        return call.builder.mean(source, axes)
    whole = {
        axis: taps.pooled(size, 1, (size, 1, 1, 0, 0), counts_padding=False)
        for axis, size in zip(axes, source.shape[2:], strict=True)
    }
    return call.builder.window("max", source, whole)


def _pad(call: Call) -> Value:
    source, mode = call.value(0), call["mode"]
    require(mode in _PADDING_MODES, "its mode is unknown")
    pads = call.setting(1, "pads") or []
    (fill,) = call.setting(2, "constant_value") or [0.0]
    integers.require_exact(np.asarray(fill))
    axes = call.axes(call.setting(3, "axes") or range(source.ndim), source.ndim)
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    sides = [widths.get(axis, (0, 0)) for axis in range(source.ndim)]
    return shaping.padded(call.builder, source, sides, _PADDING_MODES[mode], fill)


def _meant(scale: float) -> Fraction:
    """The simple fraction, such as 1/3, that was rounded to this float32, if there is one."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(simple) == scale else Fraction(scale)


def _resized(call: Call, sizes: list[int]) -> list[tuple[int, Fraction]]:
    """Each axis's new size, and the scale that its positions are mapped by."""
    scales, counts = call.setting(2, "scales"), call.setting(3, "sizes")
    if counts and not call.get("axes", [0])[0]:
        counts = call.rebatched(counts)
    given = scales or counts or []
    require(len(given) == len(sizes), f"it has {len(given)} scales or sizes for {len(sizes)} axes")
    require(all(0 < value < math.inf for value in given), f"it resizes by {given}")
    if scales:
        counts = [int(np.float32(scale) * size) for scale, size in zip(scales, sizes, strict=True)]
        return list(zip(counts, map(_meant, scales), strict=True))
    ratios = list(map(Fraction, counts or [], sizes))
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(sizes)
    return [(int(r * n + Fraction(1, 2)), r) for r, n in zip(ratios, sizes, strict=True)]


def _resize(call: Call) -> Value:
    source, mode, by_axis = call.value(0), call["mode"], {}
    require(mode in ("nearest", "linear", "cubic"), "its mode is unknown")
    rule = call["coordinate_transformation_mode"]
    if rule == "tf_crop_and_resize":
        raise Unsupported("it crops, with tf_crop_and_resize")
    axes = call.axes(call.get("axes") or range(source.ndim), source.ndim)
    sizes = [source.shape[axis] for axis in axes]
    resized = _resized(call, sizes)
    if mode == "nearest" and [count for count, _ in resized] == sizes:
        return source  # as in ONNX Runtime. PyTorch's kernels disagree with each other.
    for axis, size, (count, scale) in zip(axes, sizes, resized, strict=True):
        # PyTorch and ONNX Runtime copy what a linear resizing leaves as long, whatever its scale.
        if scale == 1 or (count == size and (rule == "align_corners" or mode == "linear")):
            continue
        if (mode, rule, call["nearest_mode"]) == ("nearest", "asymmetric", "floor"):
            by_axis[axis] = taps.floored(size, count, scale)
            continue
        places = taps.centres(size, count, scale, rule)
        if mode == "nearest":
            by_axis[axis] = taps.nearest(size, places, call["nearest_mode"])
            continue
        cubic = call["cubic_coeff_a"] if mode == "cubic" else None
        width = max(1.0, float(1 / scale)) if call.get("antialias") else 1.0
        by_axis[axis] = taps.interpolated(size, places, cubic, width, call["exclude_outside"])
    return call.builder.window("weigh", source, by_axis)


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": _pool,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "MaxPool": _pool,
    "Pad": _pad,
    "Resize": _resize,
}
