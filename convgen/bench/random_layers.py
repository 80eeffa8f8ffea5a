"""Plausible layers drawn from a seed, for finding shapes on which the kernels are slow."""

from __future__ import annotations

import math
from dataclasses import replace
from random import Random

from convgen.bench.layers import Layer, Shape, family_of
from convgen.runtime import relations

_WIDTHS = (12, 16, 20, 24, 32, 40, 48, 64, 72, 96, 100, 128, 160, 192, 256, 320, 384, 512, 768)
_FEW = (1, 1, 2, 3, 3, 4, 6, 8)
_BATCHES = (1, 1, 2, 3, 4, 8, 8, 16, 32, 64)
_SIZES = {
    1: (50, 128, 250, 500, 1000, 3000, 4096, 16000),
    2: (4, 7, 8, 14, 17, 20, 28, 32, 35, 56, 64, 75, 112, 128, 224),
    3: (4, 8, 12, 14, 16, 20, 28, 32, 48, 64),
}
_TAPS = {1: (1, 2, 3, 3, 5, 7, 9, 11, 15), 2: (1, 1, 2, 3, 3, 3, 3, 4, 5, 7), 3: (1, 2, 3, 3, 3, 5)}
_DEPTHWISE_TAPS = {1: (3, 4, 7, 15, 31, 63), 2: (3, 3, 3, 5, 5, 7, 9, 13, 21), 3: (3, 3, 5, 7)}
_KINDS = ("dense",) * 4 + ("transposed", "thin", "grouped", "depthwise") * 2 + ("patches",)

#: Smaller layers measure the cost of a call, and larger ones only take longer.
_MULTIPLICATIONS = range(2_000_000, 3_000_000_000)
_MOST_ELEMENTS = 16_000_000


def draw_layers(count: int, seed: int) -> list[Layer]:
    """`count` layers of every kind in 1 to 3 axes. A larger count extends a smaller one's list."""
    random = Random(seed)
    layers: list[Layer] = []
    while len(layers) < count:
        kind, dims = random.choice(_KINDS), random.choice((1, 2, 2, 2, 3))
        while not _plausible(layer := _draw(random, kind, dims)):
            pass
        layers.append(replace(layer, name=f"random-{len(layers) + 1}", family=family_of(layer)))
    return layers


def _draw(random: Random, kind: str, dims: int) -> Layer:
    groups, inputs, outputs = _channels(random, kind)
    transposed = kind == "transposed" or (kind != "dense" and random.random() < 0.1)
    taps, stride, dilation = _window(random, kind, dims, transposed)
    kernel = [taps] * dims
    if dims > 1 and stride == 1 and random.random() < 0.12:
        kernel[random.randrange(dims)] = 1
    padded = taps > stride and random.random() < 0.85
    padding = [(relations.extent(k, dilation) - 1) // 2 if padded else 0 for k in kernel]
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    return Layer(
        name="",
        family="",
        input=(random.choice(_BATCHES), groups * inputs, *_image(random, dims)),
        weight=(*channels, *kernel),
        stride=(stride,) * dims,
        padding=tuple(padding),
        dilation=(dilation,) * dims,
        output_padding=(random.choice((0, stride - 1)) if transposed and taps % 2 else 0,) * dims,
        groups=groups,
        transposed=transposed,
    )


def _channels(random: Random, kind: str) -> tuple[int, int, int]:
    """The groups, and one group's input and output channels."""
    wide = random.choice(_WIDTHS)
    if kind == "depthwise":
        return wide, 1, random.choice((1, 1, 1, 1, 2, 4))
    if kind == "grouped":
        width = random.choice((2, 4, 8, 16, 24, 32, 64))
        return random.choice((2, 3, 4, 8, 16, 32)), width, width * random.choice((1, 1, 2))
    if kind in ("thin", "patches"):
        few = random.choice(_FEW)
        return random.choice(((1, few, wide), (1, wide, few), (1, few, random.choice(_FEW))))
    return 1, wide, random.choice((wide, 2 * wide, random.choice(_WIDTHS)))


def _window(random: Random, kind: str, dims: int, transposed: bool) -> tuple[int, int, int]:
    """Taps, stride and dilation."""
    if kind == "patches":
        size = random.choice((2, 4, 8, 16))
        return size, size, 1
    if transposed:
        stride = random.choice((2, 2, 4, 5, 8) if dims == 1 else (1, 2, 2, 2, 4))
        return random.choice((stride, stride + 1, 2 * stride, 2 * stride + 1)), stride, 1
    taps = random.choice((_DEPTHWISE_TAPS if kind == "depthwise" else _TAPS)[dims])
    stride = random.choice((1, 1, 1, 1, 1, 2, 2, 3))
    dilated = stride == 1 and taps > 1 and random.random() < 0.2
    return taps, stride, random.choice((2, 3, 4, 8)) if dilated else 1


def _image(random: Random, dims: int) -> Shape:
    sizes = random.choices(_SIZES[dims], k=dims)
    return tuple(sizes) if random.random() < 0.3 else (sizes[0],) * dims


def _plausible(layer: Layer) -> bool:
    try:
        shapes = (layer.input, layer.weight, layer.output)
    except ValueError:
        return False
    extents = map(relations.extent, layer.weight[2:], layer.dilation)
    fits = all(extent <= size for extent, size in zip(extents, layer.input[2:], strict=True))
    small = max(map(math.prod, shapes)) <= _MOST_ELEMENTS
    return fits and small and layer.multiplications in _MULTIPLICATIONS
