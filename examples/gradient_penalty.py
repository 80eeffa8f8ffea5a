"""Train a critic with a gradient penalty, clipping each sample's gradient on its own.

    python examples/gradient_penalty.py

The critic learns to tell scikit-learn's digits from shuffled ones. The penalty needs a second
derivative and the clipping needs per-sample gradients, and both are written in plain torch.func.
With the switch on, neither loops over the groups of a layer.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.func import functional_call, grad, vmap

import convgen.torch

BATCH = 32
PENALTY = 10.0
LARGEST_NORM = 1.0


def make_critic():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16),
        nn.Conv2d(16, 32, 1),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 1),
    )


def per_sample_gradients(critic, real, fake):
    """Each parameter's gradient for each pair of images, and the pairs' gaps in score."""

    def score(image, parameters):
        return functional_call(critic, parameters, image.unsqueeze(0)).squeeze()

    def loss(parameters, real, fake, share):
        gap = score(real, parameters) - score(fake, parameters)
        slope = grad(score)(torch.lerp(real, fake, share), parameters)
        return PENALTY * (slope.norm() - 1) ** 2 - gap, gap

    parameters = {name: value.detach() for name, value in critic.named_parameters()}
    for_each_pair = vmap(grad(loss, has_aux=True), in_dims=(None, 0, 0, 0))
    return for_each_pair(parameters, real, fake, torch.rand(len(real)))


def clipped_mean(gradients):
    """The mean gradient, after scaling each sample's down to at most LARGEST_NORM."""
    norms = torch.cat([each.flatten(1) for each in gradients.values()], dim=1).norm(dim=1)
    weights = (LARGEST_NORM / norms).clamp(max=1) / len(norms)
    return {name: torch.tensordot(weights, each, dims=1) for name, each in gradients.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    convgen.torch.enable()

    torch.manual_seed(0)
    digits = torch.tensor(load_digits().images, dtype=torch.float32).unsqueeze(1) / 16
    critic = make_critic()
    optimiser = torch.optim.Adam(critic.parameters(), lr=3e-3)
    for step in range(steps):
        real = digits[torch.randint(len(digits), (BATCH,))]
        fake = real.flatten(1)[:, torch.randperm(real[0].numel())].view_as(real)
        gradients, gaps = per_sample_gradients(critic, real, fake)
        for name, gradient in clipped_mean(gradients).items():
            critic.get_parameter(name).grad = gradient
        optimiser.step()
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step + 1}: real digits score {gaps.mean():+.3f} above shuffled ones")
    print(convgen.torch.report())


if __name__ == "__main__":
    main()
