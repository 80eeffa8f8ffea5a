"""Small networks with the blocks of real ones."""

import torch
from torch import nn
from torch.nn import functional


class Lambda(nn.Module):
    """`function(x, *parts)`, whose parts are modules or parameters."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.count = function, len(parts)
        for index, part in enumerate(parts):
            setattr(self, f"part{index}", part)

    def forward(self, x):
        return self.function(x, *(getattr(self, f"part{index}") for index in range(self.count)))


def residual(*layers, shortcut=None):
    return Lambda(lambda x, f, g: f(x) + g(x), nn.Sequential(*layers), shortcut or nn.Identity())


def normed(inputs, outputs, taps, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def head(width, classes=5):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def resnet():
    def block(inputs, outputs, stride):
        layers = normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3)
        shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else None
        return nn.Sequential(residual(*layers, shortcut=shortcut), nn.ReLU())

    stem = normed(3, 16, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, block(16, 16, 1), block(16, 16, 1), block(16, 24, 2), head(24))


def mobilenet():
    def block(inputs, outputs, stride, activation):
        wide = 3 * inputs
        gate = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid()
        layers = [normed(inputs, wide, 1), nn.ReLU6(), normed(wide, wide, 3, stride, wide)]
        layers += [activation, Lambda(lambda x, f: x * f(x), nn.Sequential(*gate))]
        return (residual if stride == 1 else nn.Sequential)(*layers, normed(wide, outputs, 1))

    blocks = (
        block(8, 8, 1, nn.Hardswish()),
        block(8, 12, 2, nn.SiLU()),
        block(12, 12, 1, nn.ReLU6()),
    )
    return nn.Sequential(normed(3, 8, 3, 2), nn.ReLU6(), *blocks, head(12))


def densenet():
    def grow(x, *layers):
        features = [x]
        for layer in layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)

    def layer(inputs, outputs, taps):
        conv = nn.Conv2d(inputs, outputs, taps, padding=taps // 2, bias=False)
        return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), conv)

    def block(inputs):
        return Lambda(grow, *(layer(inputs + 6 * i, 6, 3) for i in range(3)))

    middle = block(8), layer(26, 10, 1), nn.AvgPool2d(2), block(10)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), *middle, nn.BatchNorm2d(28), nn.ReLU(), head(28))


def convnext():
    def mix(x, layers, scale):
        return (scale * layers(x.permute(0, 2, 3, 1))).movedim(-1, 1)

    def block(width):
        layers = nn.LayerNorm(width), nn.Linear(width, 48), nn.GELU(), nn.Linear(48, width)
        mixer = Lambda(mix, nn.Sequential(*layers), nn.Parameter(torch.rand(width)))
        return residual(nn.Conv2d(width, width, 7, padding=3, groups=width), mixer)

    return nn.Sequential(nn.Conv2d(3, 20, 4, 4), block(20), block(20), head(20))


def unet3d():
    def level(x, encode, descend, decode):
        skipped = encode(x)
        return decode(torch.cat([skipped, descend(skipped)], 1))

    def layer(inputs, outputs, norm, activation):
        return nn.Sequential(nn.Conv3d(inputs, outputs, 3, padding=1), norm, activation)

    deep = layer(8, 16, nn.GroupNorm(4, 16), nn.PReLU(16))
    descend = nn.Sequential(nn.MaxPool3d(2), deep, nn.ConvTranspose3d(16, 8, 2, 2))
    encode = layer(1, 8, nn.InstanceNorm3d(8, affine=True), nn.LeakyReLU(0.1))
    decode = layer(16, 8, nn.BatchNorm3d(8), nn.ReLU())
    return nn.Sequential(Lambda(level, encode, descend, decode), nn.Conv3d(8, 3, 1), nn.Softmax(1))


def codec():
    def causal(inputs, outputs, taps, stride=1, dilation=1):
        pad = Lambda(lambda x: functional.pad(x, (dilation * (taps - 1), 0)))
        return nn.Sequential(pad, nn.Conv1d(inputs, outputs, taps, stride, dilation=dilation))

    unit = residual(nn.ELU(), causal(8, 4, 3, dilation=3), nn.ELU(), nn.Conv1d(4, 8, 1))
    up = nn.ConvTranspose1d(12, 8, 4, 2), Lambda(lambda x: x[..., :-2])
    out = (
        nn.Upsample(scale_factor=2, mode="linear"),
        nn.Conv1d(8, 1, 5, 1, 2, padding_mode="reflect"),
    )
    return nn.Sequential(
        causal(1, 8, 7), unit, causal(8, 24, 4, 2), nn.GLU(1), *up, *out, nn.Tanh()
    )


#: Each with the shape of a sample.
NETWORKS = {
    resnet: (3, 40, 36),
    mobilenet: (3, 22, 26),
    densenet: (3, 21, 25),
    convnext: (3, 24, 20),
    unet3d: (1, 6, 8, 10),
    codec: (1, 64),
}
