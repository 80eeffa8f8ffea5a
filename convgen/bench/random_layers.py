"""Layers like those of real models, drawn from a seed, for finding shapes on which we are slow."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from convgen.layer_files.layer import Layer, family_of
from convgen.runtime import relations
from convgen.runtime.arguments import Shape

_WIDTHS = (12, 16, 20, 21, 24, 32, 40, 48, 64, 72, 80, 96, 100, 128, 160, 192, 256, 320, 512, 768)
_HUGE_WIDTHS = (960, 1000, 1024, 1280, 2048, 3072, 4096, 8192)
_FEW = (1, 1, 2, 3, 3, 4, 6, 8)
_BATCHES = (1, 1, 1, 2, 3, 4, 8, 8, 16, 32, 64)
_SIZES = {
    1: (5, 16, 50, 128, 250, 500, 1000, 3000, 4096, 16000, 48000),
    2: (2, 3, 4, 7, 8, 10, 14, 17, 20, 28, 32, 35, 56, 64, 75, 112, 128, 224),
    3: (2, 4, 8, 12, 14, 16, 20, 28, 32, 48, 64),
}
_TAPS = {1: (1, 2, 3, 3, 5, 7, 9, 11, 15), 2: (1, 1, 2, 3, 3, 3, 3, 4, 5, 7), 3: (1, 2, 3, 3, 3, 5)}
_DEPTHWISE_TAPS = {1: (3, 4, 7, 15, 31, 63), 2: (3, 3, 3, 5, 5, 7, 9, 13, 21), 3: (3, 3, 5, 7)}
_HUGE_TAPS = {1: (41, 64, 128, 251, 400, 512, 1024, 2048), 2: (11, 15, 21, 31, 51), 3: (7, 9, 11)}
_HUGE_STRIDES = {1: (8, 10, 16, 32, 160, 256), 2: (4, 8, 14, 16, 32), 3: (4, 8)}

#: Smaller layers measure only the cost of a call, and larger ones only take longer.
_MULTIPLICATIONS = range(50_000, 2_000_000_000)
_MOST_ELEMENTS = 17_000_000


@dataclass(frozen=True)
class _Draft:
    """A layer before its batch and padding are drawn. The channels are those of one group."""

    inputs: int
    outputs: int
    image: Shape
    kernel: Shape
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    padded: bool = True
    batches: tuple[int, ...] = _BATCHES


def _image(random: Random, dims: int) -> Shape:
    sizes = random.choices(_SIZES[dims], k=dims)
    return tuple(sizes) if random.random() < 0.3 else (sizes[0],) * dims


def _dense(random: Random, dims: int, taps: dict[int, Shape] = _TAPS) -> _Draft:
    size, stride = random.choice(taps[dims]), random.choice((1, 1, 1, 1, 1, 2, 2, 3))
    kernel = [size] * dims
    if dims > 1 and stride == 1 and random.random() < 0.12:
        kernel[random.randrange(dims)] = 1
    dilated = stride == 1 and size > 1 and random.random() < 0.2
    dilation = random.choice((2, 3, 4, 8, 12, 64)) if dilated else 1
    wide = random.choice(_WIDTHS)
    outputs = random.choice((wide, 2 * wide, random.choice(_WIDTHS)))
    padded = size > stride and random.random() < 0.85
    image = _image(random, dims)
    return _Draft(wide, outputs, image, tuple(kernel), stride, dilation, padded=padded)


def _transposed(random: Random, dims: int) -> _Draft:
    stride = random.choice((2, 2, 4, 5, 8) if dims == 1 else (1, 2, 2, 2, 4))
    taps = random.choice((stride, stride + 1, 2 * stride, 2 * stride + 1))
    draft = replace(_dense(random, dims), kernel=(taps,) * dims, stride=stride, dilation=1)
    return replace(draft, transposed=True, padded=taps > stride)


def _thin(random: Random, dims: int) -> _Draft:
    draft = (_transposed if random.random() < 0.15 else _dense)(random, dims)
    few, wide = random.choice(_FEW), draft.inputs
    inputs, outputs = random.choice(((few, wide), (wide, few), (few, random.choice(_FEW))))
    return replace(draft, inputs=inputs, outputs=outputs)


def _grouped(random: Random, dims: int) -> _Draft:
    draft = (_transposed if random.random() < 0.1 else _dense)(random, dims)
    width = random.choice((2, 3, 4, 4, 6, 8, 8, 10, 16, 24, 32, 48, 56, 64))
    groups = random.choice((2, 3, 4, 5, 7, 8, 13, 16, 32))
    return replace(draft, groups=groups, inputs=width, outputs=width * random.choice((1, 1, 2)))


def _depthwise(random: Random, dims: int) -> _Draft:
    upsamples = random.random() < 0.1
    draft = _transposed(random, dims) if upsamples else _dense(random, dims, _DEPTHWISE_TAPS)
    return replace(draft, groups=draft.inputs, inputs=1, outputs=random.choice((1, 1, 1, 1, 2, 4)))


def _huge_stride(random: Random, dims: int) -> _Draft:
    """Patch embeddings, reductions before attention, filter banks and upsampling heads."""
    draft = random.choice((_dense, _thin))(random, dims)
    stride, windows = random.choice(_HUGE_STRIDES[dims]), random.choice((1, 1, 2))
    transposed = random.random() < 0.4
    image = draft.image if transposed else tuple(stride * size for size in draft.image)
    draft = replace(draft, image=image, kernel=(windows * stride,) * dims, stride=stride)
    return replace(draft, dilation=1, transposed=transposed, padded=windows > 1)


def _huge_kernel(random: Random, dims: int) -> _Draft:
    draft = random.choice((_thin, _thin, _depthwise, _grouped))(random, dims)
    return replace(draft, kernel=(random.choice(_HUGE_TAPS[dims]),) * dims, dilation=1)


def _huge_width(random: Random, dims: int) -> _Draft:
    """The last stages of a network, and the projections of a transformer."""
    widths = [random.choice(_HUGE_WIDTHS), random.choice(_WIDTHS + _HUGE_WIDTHS)]
    random.shuffle(widths)
    taps = random.choice((1, 1, 1, 3))
    return _Draft(widths[0], widths[1], _image(random, dims), (taps,) * dims)


def _one_position(random: Random, dims: int) -> _Draft:
    """A streamed frame, squeeze-and-excite, a classifier, or a generator's first layer."""
    draft = random.choice((_dense, _dense, _huge_width, _depthwise))(random, dims)
    transposed = random.random() < 0.15
    image = (1,) * dims if transposed else draft.kernel
    draft = replace(draft, image=image, stride=1, dilation=1, transposed=transposed)
    return replace(draft, padded=False, batches=(1, 1, 1, 1, 2, 4, 8, 32))


def _flat(random: Random, dims: int) -> _Draft:
    """An axis of length 1, in the input or, since the kernel spans it, in the output."""
    draft = random.choice((_dense, _dense, _thin, _depthwise))(random, dims)
    axis, image, kernel = random.randrange(dims), list(draft.image), list(draft.kernel)
    if random.random() < 0.4:
        kernel = [size if each == axis else 1 for each, size in enumerate(image)]
        return replace(draft, kernel=tuple(kernel), stride=1, dilation=1, padded=False)
    image[axis], kernel[axis] = 1, random.choice((1, kernel[axis]))
    return replace(draft, image=tuple(image), kernel=tuple(kernel), padded=True)


#: Each kind, and how often it is drawn.
_KINDS: dict[Callable[[Random, int], _Draft], int] = {
    _dense: 5,
    _transposed: 2,
    _thin: 2,
    _grouped: 2,
    _depthwise: 2,
    _huge_stride: 2,
    _one_position: 2,
    _huge_kernel: 1,
    _huge_width: 1,
    _flat: 1,
}


def draw_layers(count: int, seed: int) -> list[Layer]:
    """`count` layers of every kind in 1 to 3 axes. A larger count extends a smaller one's list."""
    random = Random(seed)
    layers: list[Layer] = []
    while len(layers) < count:
        (kind,) = random.choices(list(_KINDS), list(_KINDS.values()))
        dims = random.choice((1, 1, 2, 2, 2, 2, 3))
        while not _plausible(layer := _complete(random, kind(random, dims))):
            pass
        layers.append(replace(layer, name=f"random-{len(layers) + 1}", family=family_of(layer)))
    return layers


def _complete(random: Random, draft: _Draft) -> Layer:
    dims, groups = len(draft.kernel), draft.groups
    extents = [relations.extent(taps, draft.dilation) for taps in draft.kernel]
    padding = [max(extent - draft.stride + 1, 0) // 2 * draft.padded for extent in extents]
    uneven = draft.transposed and (extents[0] - draft.stride) % 2 and draft.stride > 1
    inputs, outputs = draft.inputs, draft.outputs
    channels = (groups * inputs, outputs) if draft.transposed else (groups * outputs, inputs)
    return Layer(
        name="",
        family="",
        input=(random.choice(draft.batches), groups * inputs, *draft.image),
        weight=(*channels, *draft.kernel),
        stride=(draft.stride,) * dims,
        padding=tuple(padding),
        dilation=(draft.dilation,) * dims,
        output_padding=(random.randrange(2) if uneven else 0,) * dims,
        groups=groups,
        transposed=draft.transposed,
    )


def _plausible(layer: Layer) -> bool:
    try:
        shapes = (layer.input, layer.weight, layer.output)
    except ValueError:
        return False
    # No model has a window far larger than its image, except along an axis of length 1.
    extents = map(relations.extent, layer.weight[2:], layer.dilation)
    image = layer.output[2:] if layer.transposed else layer.input[2:]
    fits = all(size == 1 or extent <= 2 * size for extent, size in zip(extents, image, strict=True))
    small = min(layer.output) > 0 and max(map(math.prod, shapes)) <= _MOST_ELEMENTS
    return fits and small and layer.multiplications in _MULTIPLICATIONS
