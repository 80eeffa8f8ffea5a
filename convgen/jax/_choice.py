"""The convolutions that XLA runs faster, as `convgen bench --jax --random` finds them.

Nothing but the problem may count, so that a layer's bits are always the same.
"""

from __future__ import annotations

import math

from convgen.jax._readings import GROUPS, Reading

#: Turning a weight costs about what this many positions' products with it do.
_FEW_POSITIONS = 32

#: Turning a smaller weight takes a few microseconds.
_LARGE_WEIGHT = 1 << 16


def xla_is_faster(reading: Reading, dtype: str) -> str | None:
    """Why "auto" leaves a pass to XLA, if it does."""
    (batch, _, *size), weight = reading.shapes[reading.g], reading.shapes[reading.w]
    is_mostly_turning = (
        reading.as_run.turned_rows
        and batch * math.prod(size) <= _FEW_POSITIONS
        and math.prod(weight) >= _LARGE_WEIGHT
    )
    if is_mostly_turning and dtype == "float32" and _is_xlas_quick_kind(reading):
        return "XLA reads a large HWIO weight in place, which counts with so few positions"
    return None


def _is_xlas_quick_kind(reading: Reading) -> bool:
    convolution = reading.convolution
    return (
        reading.grad == "forward"
        and convolution.dims <= 2
        and convolution.count(GROUPS) == 1
        and {*convolution.lhs_dilation, *convolution.rhs_dilation} == {1}
        and all(axis.x_size >= axis.taps for axis in reading.axes)
        # Where paddings cancel, as (2, -2) do, XLA's result is wrong.
        and min(map(min, convolution.padding)) >= 0
    )
