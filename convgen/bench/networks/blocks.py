"""What several of the networks are made of."""

from __future__ import annotations

import torch
from torch import Tensor, nn

CLASSES = 1000


class Residual(nn.Module):
    """The sum of some layers' output and their input, which may go through a `shortcut`."""

    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.branch(x), self.shortcut(x))


def normed(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Module:
    """A square convolution with "same" padding, and batch normalisation."""
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def pooled() -> list[nn.Module]:
    """The layers that leave each channel's mean over the image."""
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
