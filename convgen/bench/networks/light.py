"""Networks of depthwise separable layers."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from convgen.bench.networks.blocks import CLASSES, Residual, normed, pooled

_KEYWORDS = 12


def mobilenet_v2() -> nn.Module:
    """MobileNetV2 at width 1."""
    layers = [normed(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    inputs = 32
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (outputs, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * inputs if stage else inputs
            block = [normed(inputs, wide, 1), nn.ReLU6(inplace=True)] if stage else []
            block += [normed(wide, wide, 3, stride, wide), nn.ReLU6(inplace=True)]
            block += [normed(wide, outputs, 1)]
            layers += [Residual(*block)] if inputs == outputs else block
            inputs = outputs
    layers += [normed(inputs, 1280, 1), nn.ReLU6(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Dropout(0.2), nn.Linear(1280, CLASSES))


class _PerPixel(nn.Sequential):
    """Layers that act on the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.movedim(super().forward(input.movedim(1, -1)), -1, 1)  # type: ignore[no-untyped-call]


class _Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


def _convnext_block(width: int) -> nn.Module:
    mixer = (nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    return Residual(
        nn.Conv2d(width, width, 7, padding=3, groups=width),
        _PerPixel(nn.LayerNorm(width), *mixer, _Scale(width)),
    )


def convnext_tiny() -> nn.Module:
    """ConvNeXt-T, without stochastic depth."""
    layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, 4), _PerPixel(nn.LayerNorm(96))]
    for width, blocks in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += [_PerPixel(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [_convnext_block(width) for _ in range(blocks)]
    return nn.Sequential(*layers, *pooled(), nn.LayerNorm(768), nn.Linear(768, CLASSES))


def keyword_spotter() -> nn.Module:
    """A DS-CNN of four separable layers with 64 channels, for 49 frames of 10 coefficients."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    for _ in range(4):
        layers += [normed(64, 64, 3, groups=64), nn.ReLU(inplace=True)]
        layers += [normed(64, 64, 1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Linear(64, _KEYWORDS))


def critic() -> nn.Module:
    """A GAN's critic of depthwise separable layers, with 32 to 256 channels."""
    layers: list[nn.Module] = [nn.Conv2d(3, 32, 3, padding=1), nn.LeakyReLU(0.2)]
    for width in (32, 64, 128):
        for stride in (1, 2):
            depthwise = nn.Conv2d(width, width, 3, stride, 1, groups=width)
            layers += [depthwise, nn.Conv2d(width, stride * width, 1), nn.LeakyReLU(0.2)]
    network = nn.Sequential(*layers, *pooled(), nn.Linear(256, 1))
    # With nothing to normalise them, the default weights would leave no slope to penalise.
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.kaiming_normal_(parameter)
    return network


class _SqueezeExcite(nn.Module):
    def __init__(self, width: int, narrow: int) -> None:
        super().__init__()
        self.squeeze, self.excite = nn.Conv2d(width, narrow, 1), nn.Conv2d(narrow, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        summary = functional.silu(self.squeeze(x.mean((2, 3), keepdim=True)))
        return x * torch.sigmoid(self.excite(summary))


def efficientnet_b0() -> nn.Module:
    """EfficientNet-B0, without stochastic depth."""
    layers = [normed(3, 32, 3, 2), nn.SiLU(inplace=True)]
    inputs = 32
    stages = (
        (16, 3, 1, 1),
        (24, 3, 2, 2),
        (40, 5, 2, 2),
        (80, 3, 3, 2),
        (112, 5, 3, 1),
        (192, 5, 4, 2),
        (320, 3, 1, 1),
    )
    for stage, (outputs, taps, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * inputs if stage else inputs
            block = [normed(inputs, wide, 1), nn.SiLU(inplace=True)] if stage else []
            block += [normed(wide, wide, taps, stride, wide), nn.SiLU(inplace=True)]
            block += [_SqueezeExcite(wide, inputs // 4), normed(wide, outputs, 1)]
            layers += [Residual(*block)] if inputs == outputs else block
            inputs = outputs
    layers += [normed(inputs, 1280, 1), nn.SiLU(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Dropout(0.2), nn.Linear(1280, CLASSES))


class _ShuffleUnit(nn.Module):
    """Works on half of the channels, or on all of them twice to downsample, and shuffles."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        half = outputs // 2
        self.branch = nn.Sequential(
            normed(inputs if stride > 1 else half, half, 1),
            nn.ReLU(inplace=True),
            normed(half, half, 3, stride, half),
            normed(half, half, 1),
            nn.ReLU(inplace=True),
        )
        self.shortcut: nn.Module | None = None
        if stride > 1:
            depthwise = normed(inputs, inputs, 3, stride, inputs)
            self.shortcut = nn.Sequential(depthwise, normed(inputs, half, 1), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        if self.shortcut is None:
            kept, x = x.chunk(2, dim=1)
        else:
            kept = self.shortcut(x)
        joined = torch.cat([kept, self.branch(x)], 1)
        batch, channels, height, width = joined.shape
        halves = joined.view(batch, 2, channels // 2, height, width)
        return halves.transpose(1, 2).contiguous().view(batch, channels, height, width)


def shufflenet_v2() -> nn.Module:
    """ShuffleNetV2 at width 1."""
    layers = [normed(3, 24, 3, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 24
    for outputs, blocks in ((116, 4), (232, 8), (464, 4)):
        for stride in [2] + [1] * (blocks - 1):
            layers.append(_ShuffleUnit(inputs, outputs, stride))
            inputs = outputs
    layers += [normed(inputs, 1024, 1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Linear(1024, CLASSES))
