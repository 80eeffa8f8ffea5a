"""Networks whose time goes to dense convolutions."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from convgen.bench.networks.blocks import CLASSES, Residual, normed, pooled

_TISSUES = 4

#: At full scale a fresh ResNet amplifies rounding so much that no two loss curves agree.
_BRANCH_SCALE = 0.1


def resnet50() -> nn.Module:
    """ResNet-50, with each stage's stride in its first 3x3 layer."""
    layers = [normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in [first_stride] + [1] * (blocks - 1):
            outputs = 4 * width
            expand = normed(width, outputs, 1)
            nn.init.constant_(expand.get_parameter("1.weight"), _BRANCH_SCALE)
            block = Residual(
                normed(inputs, width, 1),
                nn.ReLU(inplace=True),
                normed(width, width, 3, stride),
                nn.ReLU(inplace=True),
                expand,
                shortcut=normed(inputs, outputs, 1, stride) if inputs != outputs else None,
            )
            layers += [block, nn.ReLU(inplace=True)]
            inputs = outputs
    return nn.Sequential(*layers, *pooled(), nn.Linear(inputs, CLASSES))


def _two_layers(inputs: int, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, width):
        conv = nn.Conv3d(channels, width, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm3d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class _Level(nn.Module):
    """One resolution of a U-Net, around the coarser ones."""

    def __init__(self, inputs: int, width: int, below: int) -> None:
        super().__init__()
        coarser = _Level(width, 2 * width, below - 1) if below else _two_layers(width, 2 * width)
        upsample = nn.ConvTranspose3d(2 * width, width, 2, 2)
        self.encode = _two_layers(inputs, width)
        self.descend = nn.Sequential(nn.MaxPool3d(2), coarser, upsample)
        self.decode = _two_layers(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        skipped = self.encode(x)
        decoded: Tensor = self.decode(torch.cat([skipped, self.descend(skipped)], 1))
        return decoded


def unet3d() -> nn.Module:
    """A 3-D U-Net of four resolutions, with 32 to 256 channels."""
    return nn.Sequential(_Level(1, 32, 2), nn.Conv3d(32, _TISSUES, 1))


class _DenseBlock(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def _activated(inputs: int, outputs: int, taps: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, taps, padding=taps // 2, bias=False)
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv]


def densenet121() -> nn.Module:
    """DenseNet-121, which grows by 32 channels a layer."""
    layers = [normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    width = 64
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            layers += [*_activated(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        necks = (_activated(width + 32 * index, 128, 1) for index in range(count))
        layers.append(_DenseBlock(nn.Sequential(*neck, *_activated(128, 32, 3)) for neck in necks))
        width += 32 * count
    layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Linear(width, CLASSES))


def vgg13() -> nn.Module:
    """VGG-13 with batch normalisation, for 32x32 images of ten classes."""
    layers: list[nn.Module] = []
    inputs = 3
    for width in (64, 128, 256, 512, 512):
        layers += [normed(inputs, width, 3), nn.ReLU(inplace=True)]
        layers += [normed(width, width, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        inputs = width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs, 10))


def generator() -> nn.Module:
    """A DCGAN's generator, from 100 channels of 1x1 noise to a 64x64 image."""
    layers: list[nn.Module] = [nn.ConvTranspose2d(100, 512, 4, bias=False)]
    for inputs, outputs in ((512, 256), (256, 128), (128, 64), (64, 3)):
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)]
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)]
    return nn.Sequential(*layers, nn.Tanh())
