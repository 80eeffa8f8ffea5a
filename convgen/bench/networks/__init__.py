"""The networks whose training steps are timed, in plain `torch.nn`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from convgen.bench.networks import attention, dense, light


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
    "unet3d": Model(dense.unet3d, (1, 1, 48, 48, 48), 1.8),
    "mobilenet-v2": Model(light.mobilenet_v2, (8, 3, 224, 224), 1.4),
    "resnet-50": Model(dense.resnet50, (8, 3, 224, 224), 1.35),
    "convnext-t": Model(light.convnext_tiny, (8, 3, 224, 224), 1.25),
    "critic": Model(light.critic, (8, 3, 64, 64), 2.0, _gradient_penalty),
}

#: Those that are compiled whole.
COMPILED = {
    "unet3d": replace(MODELS["unet3d"], target=4.5),
    "mobilenet-v2": replace(MODELS["mobilenet-v2"], target=1.8),
    "resnet-50": replace(MODELS["resnet-50"], target=1.5),
    "convnext-t": replace(MODELS["convnext-t"], target=1.25),
    "densenet-121": Model(dense.densenet121, (8, 3, 224, 224), 1.9),
    "keywords": Model(light.keyword_spotter, (1, 1, 49, 10), 4.0),
    "efficientnet-b0": Model(light.efficientnet_b0, (8, 3, 224, 224), 1.0),
    "shufflenet-v2": Model(light.shufflenet_v2, (16, 3, 224, 224), 1.0),
    "generator": Model(dense.generator, (32, 100, 1, 1), 1.0),
    "vgg-13": Model(dense.vgg13, (64, 3, 32, 32), 1.0),
    "hybrid-vit": Model(attention.hybrid_vit, (8, 3, 224, 224), 1.0),
}
