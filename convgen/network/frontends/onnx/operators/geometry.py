"""The attributes that convolutions and poolings share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from convgen.network.ir.convolutions import Geometry
from convgen.network.ir.limits import MAX_ELEMENTS, Unsupported, require
from convgen.runtime import relations

MAX_AXES = 3


def written_axes(attributes: Mapping[str, Any], taps: Sequence[int]) -> list[Geometry]:
    """The axes with the padding that is written out, whatever `auto_pad` says."""
    dims = len(taps)
    if not 1 <= dims <= MAX_AXES:
        raise Unsupported(f"it has {dims} spatial axes, and a network has 1 to {MAX_AXES}")
    strides, dilations = (attributes.get(name) or [1] * dims for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0] * 2 * dims
    require(
        (len(strides), len(dilations), len(pads)) == (dims, dims, 2 * dims),
        f"its strides, dilations and pads do not all fit {dims} axes",
    )
    require(
        min(*taps, *strides, *dilations) >= 1 and min(pads) >= 0,
        "its taps, strides and dilations must be at least 1, and its pads at least 0",
    )
    require(max(*strides, *dilations, *pads) <= MAX_ELEMENTS, "its attributes pass 2^31 - 1")
    modes = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(attributes["auto_pad"] in modes, f"its auto_pad is none of {', '.join(modes)}")
    return list(map(Geometry, taps, strides, dilations, pads[:dims], pads[dims:]))


def axes_over(
    attributes: Mapping[str, Any], taps: Sequence[int], sizes: Sequence[int]
) -> list[Geometry]:
    """The axes of a plain layer or a pooling over an input of `sizes`."""
    axes = written_axes(attributes, taps)
    require(len(sizes) == len(axes), f"its input has {len(sizes)} spatial axes, not {len(axes)}")
    if not attributes["auto_pad"].startswith("SAME"):
        return axes
    totals = (relations.same_padding(n, *axis[:3]) for n, axis in zip(sizes, axes, strict=True))
    return [halved(attributes, axis, total) for axis, total in zip(axes, totals, strict=True)]


def halved(attributes: Mapping[str, Any], axis: Geometry, total: int) -> Geometry:
    """The axis with `total` padding, whose odd unit goes where `auto_pad` says."""
    before = total // 2 if attributes["auto_pad"] == "SAME_UPPER" else total - total // 2
    return axis._replace(before=before, after=total - before)
