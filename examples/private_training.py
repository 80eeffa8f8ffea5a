"""Time a step of private training with Opacus: stock, with the switch, and with our grad sampler.

    pip install opacus
    python examples/private_training.py

The images are random, since only the time is of interest.
"""

import argparse
import statistics
import time
import warnings

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

import convgen.torch


def block(in_channels, out_channels, stride):
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
    return nn.Sequential(conv, nn.GroupNorm(8, out_channels), nn.ReLU())


def make_step(batch):
    widths = [(3, 32, 1), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    model = GradSampleModule(nn.Sequential(*(block(*each) for each in widths), *head))
    optimizer = DPOptimizer(
        torch.optim.SGD(model.parameters(), 0.1),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        expected_batch_size=batch,
    )
    images, labels = torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,))

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def median_seconds(step, steps):
    step()  # the first one plans, and may compile
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Full backward hook")  # the images need no gradient

    step = make_step(options.batch)
    seconds = {"stock PyTorch": median_seconds(step, options.steps)}
    convgen.torch.enable()
    seconds["the switch"] = median_seconds(step, options.steps)
    convgen.torch.register_grad_samplers()
    seconds["and the sampler"] = median_seconds(step, options.steps)

    for name, each in seconds.items():
        print(f"{name:16} {1e3 * each:7.1f} ms a step  {seconds['stock PyTorch'] / each:.2f}x")


if __name__ == "__main__":
    main()
