"""Pooling, padding and resizing."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.ir import shaping, taps
from convgen.network.ir.builder import Value
from convgen.network.ir.limits import Unsupported

#: The slope of PyTorch's cubic.
_CUBIC = -0.75


def _sizes(call: Arguments) -> list[tuple[int, int, int]]:
    """Each spatial axis, which the operator's name counts, with its old and its new size."""
    dims = next(int(letter) for letter in call.name if letter.isdigit())
    old, new = call["self"].shape, call.result.shape
    return [(axis, old[axis], new[axis]) for axis in range(len(old) - dims, len(old))]


def _pool(call: Arguments) -> Value:
    sizes, is_max = _sizes(call), call.name.startswith("max")
    names = ["kernel_size", "stride" if call["stride"] else "kernel_size", "padding"]
    settings = [call.per_axis(name, len(sizes)) for name in names]
    settings.append(call.per_axis("dilation", len(sizes)) if is_max else [1] * len(sizes))
    call["ceil_mode"]  # which the result's size shows
    counts_padding = bool(call["count_include_pad"])
    by_axis = {
        axis: taps.pooled(old, new, (size, stride, gap, pad, pad), counts_padding=counts_padding)
        for (axis, old, new), size, stride, pad, gap in zip(sizes, *settings, strict=True)
    }
    return call.builder.window("max" if is_max else "weigh", call.value(), by_axis)


def _adaptive_pool(call: Arguments) -> Value:
    by_axis = {}
    for axis, old, new in _sizes(call):
        spans = [range(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        rows = (tuple((source, 1 / len(span)) for source in span) for span in spans)
        if old != new:
            by_axis[axis] = taps.Taps(old, tuple(rows))
    return call.builder.window("max" if "max" in call.name else "weigh", call.value(), by_axis)


def _pad(call: Arguments) -> Value:
    source, mode = call.value(), call.name.partition("_")[0]
    mode = {"reflection": "reflect", "replication": "replicate"}.get(mode, mode)
    widths = call["pad" if mode == "constant" else "padding"]
    if mode != "constant" and min(widths) < 0:
        raise Unsupported("it crops as well as pads")
    sides = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    sides = [(0, 0)] * (source.ndim - len(sides)) + sides
    return shaping.padded(call.builder, source, sides, mode, float(call["value"] or 0))


def _resize(call: Arguments) -> Value:
    sizes, by_axis, aligns = _sizes(call), {}, call["align_corners"]
    names = ["scales"] if len(sizes) == 1 else [f"scales_{it}" for it in "dhw"[-len(sizes) :]]
    for (axis, old, new), name in zip(sizes, names, strict=True):
        scale = Fraction(call[name]) if call[name] and not aligns else Fraction(new, old)
        if new in (old, 2 * old) and scale != Fraction(new, old):
            raise Unsupported("PyTorch's kernels disagree on such a scale")
        if new == old:
            continue
        if "nearest_exact" in call.name:
            places = (np.arange(new) + 0.5) * float(np.float32(1 / scale))
            sources = (min(math.floor(place), old - 1) for place in places.astype(np.float32))
            by_axis[axis] = taps.picked(old, sources)
        elif "nearest" in call.name:
            by_axis[axis] = taps.floored(old, new, scale)
        else:
            centres = taps.centres(old, new, scale, "align_corners" if aligns else "half_pixel")
            cubic = _CUBIC if "cubic" in call.name else None
            by_axis[axis] = taps.interpolated(old, centres, cubic, 1.0, False)
    return call.builder.window("weigh", call.value(), by_axis)


def _names(*patterns: str, dims: str = "123") -> list[str]:
    return [pattern.format(count) for pattern in patterns for count in dims]


_LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")

LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_names("max_pool{}d_with_indices", "avg_pool{}d", dims="23"), _pool),
    **dict.fromkeys(
        _names("_adaptive_avg_pool{}d", "adaptive_max_pool{}d", dims="23"), _adaptive_pool
    ),
    **dict.fromkeys(("constant_pad_nd", *_names("reflection_pad{}d", "replication_pad{}d")), _pad),
    **dict.fromkeys(_names("upsample_nearest{}d", "_upsample_nearest_exact{}d"), _resize),
    **dict.fromkeys(_LINEAR, _resize),
}
