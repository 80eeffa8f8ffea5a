"""Train a small CNN on scikit-learn's digits, with convgen under DistributedDataParallel.

    torchrun --nproc-per-node 2 examples/train_distributed.py

Only the lines that mention convgen differ from stock PyTorch. torchrun gives each process one
thread unless OMP_NUM_THREADS says otherwise, and convgen uses as many as PyTorch does.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import convgen.torch


def digits():
    """The training set, and the held-out images and labels."""
    data = load_digits()
    images = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(data.target)
    held_out = torch.arange(len(labels)) % 5 == 0
    return TensorDataset(images[~held_out], labels[~held_out]), images[held_out], labels[held_out]


def network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=6)
    epochs = parser.parse_args().epochs

    convgen.torch.enable()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    training_set, images, labels = digits()
    sampler = DistributedSampler(training_set)
    loader = DataLoader(training_set, batch_size=16, sampler=sampler)
    model = nn.parallel.DistributedDataParallel(network())
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for batch, targets in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(batch), targets).backward()
            optimiser.step()
        if dist.get_rank() == 0:
            with torch.no_grad():
                accuracy = (model.module(images).argmax(1) == labels).float().mean()
            print(f"epoch {epoch + 1}: held-out accuracy {accuracy:.1%}")

    if dist.get_rank() == 0:
        print(convgen.torch.report())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
