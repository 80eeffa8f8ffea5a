"""Seeded random graphs, as PyTorch modules."""

import random

import torch
from small_networks import Lambda
from torch import nn
from torch.nn import functional

ACTIVATIONS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.Sigmoid, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU),
    *(nn.Hardswish, nn.Hardsigmoid, nn.Softplus, nn.Mish, nn.SELU, nn.CELU, nn.Softsign),
    lambda: nn.GELU("tanh"),
    lambda: Lambda(lambda x: x + torch.sin(x) ** 2),
    lambda: Lambda(lambda x: (x.abs() + 1).log() - (x * x + 1).sqrt() + (-x * x).exp()),
)


def _named(prefix, x):
    return getattr(nn, f"{prefix}{x.ndim - 2}d")


def _convolution(rng, x):
    channels, smallest = x.shape[1], min(x.shape[2:])
    groups = rng.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
    outputs = groups * rng.choice([1, 2] if groups > 2 else [1, 3, 8, 17])
    options = {"groups": groups, "bias": rng.random() < 0.6, "stride": rng.choice([1, 1, 2])}
    if smallest < 5:
        return _named("ConvTranspose", x)(channels, outputs, rng.randint(2, 3), **options)
    mode = rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    options |= {"padding": rng.randint(0, 2), "dilation": rng.randint(1, 2), "padding_mode": mode}
    return _named("Conv", x)(channels, outputs, rng.randint(1, 3), **options)


def _normalisation(rng, x):
    channels = x.shape[1]
    if x[0, 0].numel() < 4:
        return nn.Identity()
    groups = rng.choice([g for g in range(1, channels + 1) if channels % g == 0])
    last = nn.LayerNorm(channels) if channels > 2 else nn.Identity()
    return rng.choice(
        [
            _named("BatchNorm", x)(channels),
            _named("BatchNorm", x)(channels, momentum=0.3, eps=1e-2),
            _named("InstanceNorm", x)(channels, affine=True),
            nn.GroupNorm(groups, channels),
            nn.LayerNorm(x.shape[1:]),
            Lambda(lambda x, f: f(x.transpose(1, -1)).transpose(1, -1), last),
        ]
    )


def _window(rng, x):
    dims, taps, stride = x.ndim - 2, rng.randint(2, 3), rng.randint(1, 2)
    smooth = ("linear", "bilinear", "trilinear")[dims - 1]
    if min(x.shape[2:]) < 4:
        corners = rng.random() < 0.5
        mode = rng.choice([{"mode": smooth, "align_corners": corners}, {"mode": "nearest"}])
        return nn.Upsample(scale_factor=rng.choice([2, 1.5]), **mode)
    widths = [rng.randint(0, 2) for _ in range(2 * dims)]
    mode = rng.choice(["constant", "reflect", "replicate"])
    return rng.choice(
        [
            _named("MaxPool", x)(taps, stride, rng.randint(0, 1), ceil_mode=rng.random() < 0.3),
            _named("AvgPool", x)(taps, stride, 1, count_include_pad=rng.random() < 0.5),
            Lambda(lambda x: functional.pad(x, widths, mode)),
            Lambda(lambda x: x[..., 1::stride]),
        ]
    )


def _shaping(rng, x):
    channels, half = x.shape[1], x.shape[1] // 2
    spatial = tuple(range(2, x.ndim))
    weight = nn.Parameter(torch.randn(channels, *[1] * len(spatial[1:]), x.shape[-1]))
    options = [
        Lambda(lambda x, w: x * w + w, weight),
        Lambda(lambda x: x * x.mean(spatial, keepdim=True).sigmoid()),
        Lambda(lambda x: x - x.amax(1, keepdim=True) / 2),
        Lambda(lambda x: x.transpose(2, -1).flip(-1)),
        Lambda(lambda x: x + x.transpose(1, -1).reshape(-1, *x.shape[1:])),
        nn.Softmax(rng.randrange(1, x.ndim)),
        nn.LogSoftmax(-1),
    ]
    if channels % 2 == 0:
        shuffled = Lambda(lambda x: x.unflatten(1, (2, half)).transpose(1, 2).flatten(1, 2))
        options += [nn.GLU(1), shuffled, Lambda(lambda x: torch.cat(x.split(half, 1)[::-1], 1))]
    return rng.choice(options)


def _product(rng, x):
    attention = Lambda(lambda x: x + (x @ x.transpose(-1, -2) / 8).softmax(-1) @ x)
    others = [nn.Linear(x.shape[-1], rng.randint(3, 9)), attention]
    return _convolution(rng, x) if rng.random() < 0.7 else rng.choice(others)


def _activation(rng, x):
    return rng.choice(ACTIVATIONS)()


JOINS = (
    torch.add,
    torch.mul,
    lambda a, b: a - b.tanh(),
    lambda a, b: a / (b * b + 1),
    lambda a, b: torch.cat([a, b], 1),
    lambda a, b: torch.cat([b, a, b], -1),
)


class RandomGraph(nn.Module):
    """Layers in a row, whose results are now and then joined with earlier ones."""

    def __init__(self, seed, batch, products=True):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        dims = rng.choice([1, 2, 2, 3])
        sizes = [rng.randint(3, (90, 24, 8)[dims - 1]) for _ in range(dims)]
        self.example = torch.randn(batch, rng.choice([1, 3, 4, 8, 18, 32]), *sizes)
        self.layers, self.joins = nn.ModuleList(), []
        kinds = [_normalisation, _activation, _window, _shaping, *[_product] * 2 * products]
        values = [self.example]
        for _ in range(rng.randint(4, 9)):
            self.layers.append(rng.choice(kinds)(rng, values[-1]))
            y = self.layers[-1](values[-1])
            alike = [i for i, value in enumerate(values) if value.shape == y.shape]
            joins = alike and y.numel() < 50_000 and rng.random() < 0.5
            self.joins.append((rng.choice(JOINS), rng.choice(alike)) if joins else None)
            values.append(self._joined(y, self.joins[-1], values))

    @staticmethod
    def _joined(y, join, values):
        return join[0](y, values[join[1]]) if join else y

    def forward(self, x):
        values = [x]
        for layer, join in zip(self.layers, self.joins, strict=True):
            values.append(self._joined(layer(values[-1]), join, values))
        return values[-1]
