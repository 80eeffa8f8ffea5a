"""The networks whose training steps are timed, in plain `torch.nn`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 1000
_TISSUES = 4
_KEYWORDS = 12

#: At full scale a fresh ResNet amplifies rounding so much that no two loss curves agree.
_BRANCH_SCALE = 0.1


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.branch(x), self.shortcut(x))


def _normed(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _pooled() -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def resnet50() -> nn.Module:
    """ResNet-50, with each stage's stride in its first 3x3 layer."""
    layers = [_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in [first_stride] + [1] * (blocks - 1):
            outputs = 4 * width
            expand = _normed(width, outputs, 1)
            nn.init.constant_(expand.get_parameter("1.weight"), _BRANCH_SCALE)
            block = _Residual(
                _normed(inputs, width, 1),
                nn.ReLU(inplace=True),
                _normed(width, width, 3, stride),
                nn.ReLU(inplace=True),
                expand,
                shortcut=_normed(inputs, outputs, 1, stride) if inputs != outputs else None,
            )
            layers += [block, nn.ReLU(inplace=True)]
            inputs = outputs
    return nn.Sequential(*layers, *_pooled(), nn.Linear(inputs, CLASSES))


def mobilenet_v2() -> nn.Module:
    """MobileNetV2 at width 1."""
    layers = [_normed(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    inputs = 32
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (outputs, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * inputs if stage else inputs
            block = [_normed(inputs, wide, 1), nn.ReLU6(inplace=True)] if stage else []
            block += [_normed(wide, wide, 3, stride, wide), nn.ReLU6(inplace=True)]
            block += [_normed(wide, outputs, 1)]
            layers += [_Residual(*block)] if inputs == outputs else block
            inputs = outputs
    layers += [_normed(inputs, 1280, 1), nn.ReLU6(inplace=True)]
    return nn.Sequential(*layers, *_pooled(), nn.Dropout(0.2), nn.Linear(1280, CLASSES))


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
    return _Residual(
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
    return nn.Sequential(*layers, *_pooled(), nn.LayerNorm(768), nn.Linear(768, CLASSES))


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
    layers = [_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    width = 64
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            layers += [*_activated(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        necks = (_activated(width + 32 * index, 128, 1) for index in range(count))
        layers.append(_DenseBlock(nn.Sequential(*neck, *_activated(128, 32, 3)) for neck in necks))
        width += 32 * count
    layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *_pooled(), nn.Linear(width, CLASSES))


def keyword_spotter() -> nn.Module:
    """A DS-CNN of four separable layers with 64 channels, for 49 frames of 10 coefficients."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    for _ in range(4):
        layers += [_normed(64, 64, 3, groups=64), nn.ReLU(inplace=True)]
        layers += [_normed(64, 64, 1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *_pooled(), nn.Linear(64, _KEYWORDS))


def critic() -> nn.Module:
    """A GAN's critic of depthwise separable layers, with 32 to 256 channels."""
    layers: list[nn.Module] = [nn.Conv2d(3, 32, 3, padding=1), nn.LeakyReLU(0.2)]
    for width in (32, 64, 128):
        for stride in (1, 2):
            depthwise = nn.Conv2d(width, width, 3, stride, 1, groups=width)
            layers += [depthwise, nn.Conv2d(width, stride * width, 1), nn.LeakyReLU(0.2)]
    network = nn.Sequential(*layers, *_pooled(), nn.Linear(256, 1))
    # With nothing to normalise them, the default weights would leave no slope to penalise.
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.kaiming_normal_(parameter)
    return network


def _labels(scores: Tensor) -> Tensor:
    """Fixed labels, one for each sample or voxel."""
    like = scores[:, 0]
    return torch.arange(like.numel()).remainder(scores.shape[1]).view(like.shape)


def _cross_entropy(network: nn.Module, batch: Tensor) -> Tensor:
    scores = network(batch)
    return functional.cross_entropy(scores, _labels(scores))


def _gradient_penalty(network: nn.Module, real: Tensor) -> Tensor:
    fake = real.flip(0) * 0.5
    mixed = torch.lerp(real, fake, 0.3).requires_grad_()
    (slope,) = torch.autograd.grad(network(mixed).sum(), mixed, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
    loss: Tensor = network(fake).mean() - network(real).mean() + 10 * penalty
    return loss


@dataclass(frozen=True)
class Model:
    """A network with its batch and its loss, and the speed-up that is aimed for."""

    build: Callable[[], nn.Module]
    input: tuple[int, ...]
    target: float
    loss: Callable[[nn.Module, Tensor], Tensor] = _cross_entropy


MODELS = {
    "unet3d": Model(unet3d, (1, 1, 48, 48, 48), 1.8),
    "mobilenet-v2": Model(mobilenet_v2, (8, 3, 224, 224), 1.4),
    "resnet-50": Model(resnet50, (8, 3, 224, 224), 1.35),
    "convnext-t": Model(convnext_tiny, (8, 3, 224, 224), 1.25),
    "critic": Model(critic, (8, 3, 64, 64), 2.0, _gradient_penalty),
}

#: Those that are compiled whole.
COMPILED = {
    "unet3d": replace(MODELS["unet3d"], target=4.5),
    "mobilenet-v2": replace(MODELS["mobilenet-v2"], target=1.8),
    "resnet-50": replace(MODELS["resnet-50"], target=1.5),
    "convnext-t": replace(MODELS["convnext-t"], target=1.25),
    "densenet-121": Model(densenet121, (8, 3, 224, 224), 1.9),
    "keywords": Model(keyword_spotter, (1, 1, 49, 10), 4.0),
}
