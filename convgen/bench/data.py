"""The values that operands hold. The default algorithm looks at them, so they can change a time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

#: A nearly dead channel has at most this many nonzero values, and at most this share of its own.
_FEW, _FEW_SHARE = 32, 0.05

#: The spread of the other channels' thresholds, which leaves about half of their values.
_THRESHOLD_SPREAD = 0.5


def after_relu(values: NDArray[np.float32], random: np.random.Generator) -> NDArray[np.float32]:
    """Standard normal `values`, `(N, C, *spatial)`, through a bias for each channel and a ReLU.

    Half of the channels are left with a few nonzero values or none, as in a trained network.
    """
    channels = values.shape[1]
    thresholds = random.standard_normal((channels, *(1,) * (values.ndim - 2)), np.float32)
    thresholds *= _THRESHOLD_SPREAD
    for channel in random.permutation(channels)[: channels // 2]:
        own = values[:, channel].ravel()
        alive = random.integers(min(_FEW, int(own.size * _FEW_SHARE)), endpoint=True)
        thresholds[channel] = np.partition(own, -alive - 1)[-alive - 1]
    return np.where(values > thresholds, values - thresholds, np.float32(0))


def through_relu(gradient: NDArray[np.float32], random: np.random.Generator) -> NDArray[np.float32]:
    """What the backward pass of such a ReLU leaves of `gradient`."""
    output = after_relu(random.standard_normal(gradient.shape, np.float32), random)
    return np.where(output > 0, gradient, np.float32(0))
