"""The training loops that people write, through the backend and eagerly."""

import torch
from backend_support import agree, assert_whole
from torch import nn


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return y.relu_()


def classifier():
    layers = [nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), Residual(8), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))


def test_a_classifier_compiles_whole():
    agree(classifier(), torch.randn(4, 3, 10, 10))
    assert_whole()
