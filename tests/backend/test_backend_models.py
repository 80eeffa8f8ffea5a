"""Small models of the kinds that people train. Each compiles whole, and agrees with float64."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import assert_as_accurate_as_pytorch, assert_whole, compiled
from torch import nn

from convgen.torch._backend.partition import partitioned


def unit(inputs, outputs, size=3, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class Detector(nn.Module):
    """Split stages, a pyramid of poolings, two scales, and boxes that are decoded in place."""

    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.join = unit(3, 16, 3, 2), unit(8, 8), unit(24, 16, 1)
        self.down, self.pyramid = unit(16, 16, 3, 2), unit(48, 16, 1)
        self.heads = nn.ModuleList([nn.Conv2d(32, 14, 1), nn.Conv2d(16, 14, 1)])

    def forward(self, x):
        halves = self.stem(x).chunk(2, 1)
        fine = self.join(torch.cat([*halves, halves[1] + self.inner(halves[1])], 1))
        pooled = [self.down(fine)]
        pooled.extend(F.max_pool2d(pooled[-1], 5, 1, 2) for _ in range(2))
        coarse = self.pyramid(torch.cat(pooled, 1))
        fine = torch.cat([fine, F.interpolate(coarse, scale_factor=2.0)], 1)
        boxes = []
        for head, features in zip(self.heads, (fine, coarse), strict=True):
            raw = head(features).unflatten(1, (2, 7)).permute(0, 1, 3, 4, 2).contiguous()
            cells = torch.meshgrid(*map(torch.arange, raw.shape[2:4]), indexing="ij")
            raw[..., :2] = raw[..., :2].sigmoid() * 2 + torch.stack(cells, 2)
            raw[..., 2:4] = (raw[..., 2:4].sigmoid() * 2) ** 2
            boxes.append(raw.flatten(1, 3))
        return torch.cat(boxes, 1)


class Volumes(nn.Module):
    """A 3-D U-Net whose odd sizes need padding on the way up."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv3d(1, 8, 3, padding=1), nn.InstanceNorm3d(8, affine=True)
        self.middle, self.up = nn.Conv3d(8, 16, 3, padding=1), nn.ConvTranspose3d(16, 8, 2, 2)
        self.last = nn.Conv3d(16, 2, 1)

    def forward(self, x):
        skip = F.leaky_relu(self.norm(self.first(x)))
        up = self.up(F.dropout3d(self.middle(F.max_pool3d(skip, 2)).relu(), 0.2))
        up = F.pad(up, [0, skip.shape[-1] - up.shape[-1]])
        return self.last(torch.cat([skip, up], 1)).softmax(1)


class Denoiser(nn.Module):
    """A diffusion model's block, with its timesteps and attention."""

    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 32))
        self.first, self.norm = nn.Conv2d(3, 16, 3, 2, 1), nn.GroupNorm(4, 16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.last = nn.Conv2d(16, 3, 3, padding=1, padding_mode="reflect")

    def forward(self, x, steps):
        angles = steps[:, None] * torch.exp(-torch.arange(4, dtype=x.dtype))
        scale, shift = self.time(torch.cat([angles.sin(), angles.cos()], 1)).chunk(2, 1)
        h = F.silu(self.norm(self.first(x)) * (1 + scale[..., None, None]) + shift[..., None, None])
        tokens = h.flatten(2).mT
        h = h + self.attention(tokens, tokens, tokens, need_weights=False)[0].mT.view_as(h)
        return self.last(F.interpolate(h, x.shape[2:], mode="bilinear"))


class Autoencoder(nn.Module):
    """A variational one, with a block of ConvNeXt's under stochastic depth, and its own loss."""

    def __init__(self):
        super().__init__()
        self.stem, self.wide = nn.Conv2d(1, 8, 2, 2), nn.Conv2d(8, 8, 7, padding=3, groups=8)
        self.mix = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))
        self.decoder = nn.ConvTranspose2d(4, 1, 4, 2, 1)

    def forward(self, x):
        h = self.stem(x)
        branch = self.mix(self.wide(h).movedim(1, 3)).movedim(3, 1)
        h = h + branch * h.new_empty(len(h), 1, 1, 1).bernoulli_(0.7).div_(0.7)
        mean, log_variance = h.chunk(2, 1)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
        return F.binary_cross_entropy_with_logits(logits, x.sigmoid()) + divergence


class Speech(nn.Module):
    """Strided layers on a waveform, and a grouped one under weight normalisation."""

    def __init__(self):
        super().__init__()
        first = [nn.Conv1d(1, 16, 10, 5, bias=False), nn.GroupNorm(16, 16), nn.GELU()]
        self.front = nn.Sequential(*first, nn.Conv1d(16, 16, 3, 2), nn.GELU())
        wide = nn.Conv1d(16, 16, 16, padding=8, groups=4)
        self.positions = nn.utils.parametrizations.weight_norm(wide, dim=2)

    def forward(self, x):
        h = self.front(x[:, None])
        return F.layer_norm((h + F.gelu(self.positions(h)[..., :-1])).mT, [16])


INPUTS = {
    Detector: lambda: [torch.randn(2, 3, 24, 32)],
    Volumes: lambda: [torch.randn(2, 1, 6, 8, 9)],
    Denoiser: lambda: [torch.randn(3, 3, 12, 12), torch.randint(20, (3,))],
    Autoencoder: lambda: [torch.randn(6, 1, 14, 14)],
    Speech: lambda: [torch.randn(2, 400)],
}


@pytest.mark.parametrize("model", INPUTS)
def test_a_model_is_one_part(model, monkeypatch):
    found = []

    def assembled(nodes, *_):
        found.append(len(partitioned(nodes).parts))
        found.extend(own.name for own in nodes if own.kind == "foreign")
        return nodes[0].node.graph.owning_module.forward

    monkeypatch.setattr("convgen.torch._backend.assembly.assembled", assembled)
    run, inputs = compiled(model()), INPUTS[model]()
    for _ in range(3):
        run(*inputs)
    assert found == [1, "output"]


@pytest.mark.slow
@pytest.mark.parametrize("model", INPUTS)
def test_a_model_agrees_with_float64(model):
    assert_as_accurate_as_pytorch(model(), *INPUTS[model]())
    assert_whole()
