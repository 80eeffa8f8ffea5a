"""The networks whose jitted steps are timed, in plain JAX and laid out as Flax lays them out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_CLASSES, _TISSUES = 1000, 4

#: At full scale a fresh ResNet amplifies rounding so much that no two loss curves agree.
_BRANCH_SCALE = 0.1


class Weights:
    """Hands a network its parameters in order. Without any, it draws them, and keeps them."""

    def __init__(self, given: Iterable[Array] | None = None) -> None:
        self._given = None if given is None else iter(given)
        self._random = np.random.default_rng(0)
        self.drawn: list[np.typing.NDArray[np.float32]] = []

    def take(self, like: Array, shape: tuple[int, ...], fill: float | None = None) -> Array:
        """The next parameter: a constant at first, or else scaled for a ReLU."""
        if self._given is not None:
            return next(self._given)
        if fill is None:
            spread = math.sqrt(2 / math.prod(shape[:-1]))
            self.drawn.append(self._random.standard_normal(shape, np.float32) * spread)
        else:
            self.drawn.append(np.full(shape, fill, np.float32))
        return jnp.zeros(shape, like.dtype)


def _layout(x: Array) -> tuple[str, str, str]:
    axes = "DHW"[5 - x.ndim :]
    return f"N{axes}C", f"{axes}IO", f"N{axes}C"


def _conv(p: Weights, x: Array, width: int, taps: int, stride: int = 1, groups: int = 1) -> Array:
    dims = x.ndim - 2
    weight = p.take(x, (*(taps,) * dims, x.shape[-1] // groups, width))
    padding = [(taps // 2, taps // 2)] * dims
    return lax.conv_general_dilated(
        x, weight, (stride,) * dims, padding, None, None, _layout(x), groups
    )


def _norm(p: Weights, x: Array, scale: float = 1) -> Array:
    axes, wide = tuple(range(x.ndim - 1)), x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean = wide.mean(axes)
    variance = jnp.maximum(jnp.square(wide).mean(axes) - jnp.square(mean), 0)
    factor = lax.rsqrt(variance + 1e-5) * p.take(x, x.shape[-1:], scale)
    return ((wide - mean) * factor + p.take(x, x.shape[-1:], 0)).astype(x.dtype)


def _pool(x: Array, taps: int, padding: str) -> Array:
    dims = x.ndim - 2
    window, strides = (1, *(taps,) * dims, 1), (1, *(2,) * dims, 1)
    pooled: Array = lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)
    return pooled


def _classify(p: Weights, x: Array) -> Array:
    return x.mean((1, 2)) @ p.take(x, (x.shape[-1], _CLASSES)) + p.take(x, (_CLASSES,), 0)


def _basic_branch(p: Weights, x: Array, width: int, stride: int) -> Array:
    x = jax.nn.relu(_norm(p, _conv(p, x, width, 3, stride)))
    return _conv(p, x, width, 3)


def _bottleneck_branch(p: Weights, x: Array, width: int, stride: int) -> Array:
    x = jax.nn.relu(_norm(p, _conv(p, x, width, 1)))
    x = jax.nn.relu(_norm(p, _conv(p, x, width, 3, stride)))
    return _conv(p, x, 4 * width, 1)


def _resnet(
    branch: Callable[[Weights, Array, int, int], Array], depths: Iterable[int], p: Weights, x: Array
) -> Array:
    x = _pool(jax.nn.relu(_norm(p, _conv(p, x, 64, 7, 2))), 3, "SAME")
    for stage, depth in enumerate(depths):
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            y = _norm(p, branch(p, x, 64 << stage, stride), _BRANCH_SCALE)
            if y.shape != x.shape:
                x = _norm(p, _conv(p, x, y.shape[-1], 1, stride))
            x = jax.nn.relu(x + y)
    return _classify(p, x)


def _mobilenet_v2(p: Weights, x: Array) -> Array:
    x = jax.nn.relu6(_norm(p, _conv(p, x, 32, 3, 2)))
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (width, depth, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (depth - 1):
            y = jax.nn.relu6(_norm(p, _conv(p, x, 6 * x.shape[-1], 1))) if stage else x
            y = jax.nn.relu6(_norm(p, _conv(p, y, y.shape[-1], 3, stride, y.shape[-1])))
            y = _norm(p, _conv(p, y, width, 1))
            x = x + y if y.shape == x.shape else y
    return _classify(p, jax.nn.relu6(_norm(p, _conv(p, x, 1280, 1))))


def _two_layers(p: Weights, x: Array, width: int) -> Array:
    for _ in range(2):
        x = jax.nn.relu(_norm(p, _conv(p, x, width, 3)))
    return x


def _level(p: Weights, x: Array, width: int, below: int) -> Array:
    skipped = _two_layers(p, x, width)
    if not below:
        return skipped
    coarse = _level(p, _pool(skipped, 2, "VALID"), 2 * width, below - 1)
    weight = p.take(x, (2, 2, 2, 2 * width, width))
    fine = lax.conv_transpose(coarse, weight, (2, 2, 2), "VALID", dimension_numbers=_layout(x))
    return _two_layers(p, jnp.concatenate([skipped, fine], -1), width)


def _unet3d(p: Weights, x: Array) -> Array:
    return _conv(p, _level(p, x, 32, 3), _TISSUES, 1)


@dataclass(frozen=True)
class Model:
    """A network with its batch, channels last."""

    network: Callable[[Weights, Array], Array]
    input: tuple[int, ...]

    def loss(self, weights: Weights, batch: Array) -> Array:
        """The cross entropy with fixed labels, one for each sample or voxel."""
        scores = self.network(weights, batch).astype(jnp.promote_types(batch.dtype, jnp.float32))
        labels = jnp.arange(scores[..., 0].size).reshape(scores.shape[:-1]) % scores.shape[-1]
        chosen = jax.nn.one_hot(labels, scores.shape[-1]) * jax.nn.log_softmax(scores)
        return -chosen.sum(-1).mean()


MODELS = {
    "resnet-18": Model(partial(_resnet, _basic_branch, (2, 2, 2, 2)), (8, 224, 224, 3)),
    "resnet-50": Model(partial(_resnet, _bottleneck_branch, (3, 4, 6, 3)), (8, 224, 224, 3)),
    "mobilenet-v2": Model(_mobilenet_v2, (8, 224, 224, 3)),
    "unet3d": Model(_unet3d, (1, 48, 48, 48, 1)),
}
