"""A network of convolutions and attention."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from convgen.bench.networks.blocks import CLASSES, Residual, normed, pooled

_HEADS = 4


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        heads = self.qkv(x).view(batch, tokens, 3, _HEADS, width // _HEADS)
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(query, key, value)
        projected: Tensor = self.project(mixed.transpose(1, 2).reshape(batch, tokens, width))
        return projected


class _Transformer(nn.Module):
    """Transformer layers whose tokens are an image's pixels."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(depth):
            mixer = (nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            self.layers.append(Residual(nn.LayerNorm(width), _Attention(width)))
            self.layers.append(Residual(nn.LayerNorm(width), *mixer))

    def forward(self, x: Tensor) -> Tensor:
        tokens: Tensor = self.layers(x.flatten(2).transpose(1, 2))
        return tokens.transpose(1, 2).reshape(x.shape)


def hybrid_vit() -> nn.Module:
    """Inverted bottlenecks, with transformers between them on 28x28, 14x14 and 7x7 tokens."""
    layers = [normed(3, 16, 3, 2), nn.SiLU(inplace=True)]
    inputs = 16
    for outputs, stride, depth in ((32, 1, 0), (48, 2, 0), (64, 2, 1), (128, 2, 3), (192, 2, 3)):
        wide = 3 * inputs
        layers += [normed(inputs, wide, 1), nn.SiLU(inplace=True)]
        layers += [normed(wide, wide, 3, stride, wide), nn.SiLU(inplace=True)]
        layers += [normed(wide, outputs, 1)]
        if depth:
            layers.append(_Transformer(outputs, depth))
        inputs = outputs
    layers += [normed(inputs, 512, 1), nn.SiLU(inplace=True)]
    return nn.Sequential(*layers, *pooled(), nn.Linear(512, CLASSES))
