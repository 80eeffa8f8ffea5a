"""The networks whose training steps are timed, in plain `torch.nn`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from convgen.bench.networks import attention, dense, light


def _penalty(network: Callable[[Tensor], Tensor], real: Tensor) -> Tensor:
    """A Wasserstein critic's loss, whose gradient penalty differentiates the network twice."""
    fake = real.flip(0) * 0.5
    mixed = torch.lerp(real, fake, 0.3).requires_grad_()
    (slope,) = torch.autograd.grad(network(mixed).sum(), mixed, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
    loss: Tensor = network(fake).mean() - network(real).mean() + 10 * penalty
    return loss


@dataclass(frozen=True)
class Model:
    """A network and its batch's shape. Without a `loss`, its output gets a random gradient."""

    build: Callable[[], nn.Module]
    input: tuple[int, ...]
    loss: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor] | None = None


#: Those that every route can run.
COMPILED = {
    "unet3d": Model(dense.unet3d, (1, 1, 48, 48, 48)),
    "mobilenet-v2": Model(light.mobilenet_v2, (8, 3, 224, 224)),
    "resnet-50": Model(dense.resnet50, (8, 3, 224, 224)),
    "convnext-t": Model(light.convnext_tiny, (8, 3, 224, 224)),
    "densenet-121": Model(dense.densenet121, (8, 3, 224, 224)),
    "keywords": Model(light.keyword_spotter, (1, 1, 49, 10)),
    "efficientnet-b0": Model(light.efficientnet_b0, (8, 3, 224, 224)),
    "shufflenet-v2": Model(light.shufflenet_v2, (16, 3, 224, 224)),
    "generator": Model(dense.generator, (32, 100, 1, 1)),
    "vgg-13": Model(dense.vgg13, (64, 3, 32, 32)),
    "hybrid-vit": Model(attention.hybrid_vit, (8, 3, 224, 224)),
}

MODELS = COMPILED | {"critic": Model(light.critic, (8, 3, 64, 64), _penalty)}
