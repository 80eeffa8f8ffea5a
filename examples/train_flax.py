"""Train a small Flax U-Net to remove noise, first on XLA and then on convgen.

python examples/train_flax.py

The model knows nothing of convgen. Needs flax, which brings optax.
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import convgen.jax


class Denoiser(nnx.Module):
    """Dense, strided, depthwise and transposed layers, which predict the noise."""

    def __init__(self, width, rngs):
        self.stem = nnx.Conv(1, width, (3, 3), rngs=rngs)
        self.down = nnx.Conv(width, 2 * width, (3, 3), 2, rngs=rngs)
        self.mix = nnx.Conv(2 * width, 2 * width, (5, 5), feature_group_count=2 * width, rngs=rngs)
        self.up = nnx.ConvTranspose(2 * width, width, (4, 4), (2, 2), rngs=rngs)
        self.head = nnx.Conv(width, 1, (3, 3), rngs=rngs)

    def __call__(self, noisy):
        fine = nnx.relu(self.stem(noisy))
        coarse = nnx.relu(self.mix(nnx.relu(self.down(fine))))
        return noisy - self.head(fine + nnx.relu(self.up(coarse)))


@nnx.jit
def train_step(model, optimizer, noisy, clean):
    loss, grads = nnx.value_and_grad(lambda model: jnp.square(model(noisy) - clean).mean())(model)
    optimizer.update(model, grads)
    return loss


def waves(rng, batch, size):
    """Plane waves, with noise and without."""
    rows, columns = np.mgrid[:size, :size]
    down, across, phase = rng.uniform(-1, 1, (3, batch, 1, 1))
    clean = np.sin(0.4 * (down * rows + across * columns) + np.pi * phase)[..., None]
    return (clean + 0.5 * rng.standard_normal(clean.shape)).astype("f4"), clean.astype("f4")


def train(name, options):
    """Returns the median time of a step."""
    model, rng = Denoiser(32, nnx.Rngs(0)), np.random.default_rng(0)
    optimizer = nnx.Optimizer(model, optax.adam(2e-3), wrt=nnx.Param)
    losses, seconds = [], []
    for _ in range(options.steps):
        batch = waves(rng, options.batch, options.size)
        start = time.perf_counter()
        losses.append(float(jax.block_until_ready(train_step(model, optimizer, *batch))))
        seconds.append(time.perf_counter() - start)
    step = statistics.median(seconds)
    print(f"{name:8} loss {losses[0]:.4f} to {losses[-1]:.4f}, {step * 1e3:.1f} ms a step")
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=64, help="of an image; even")
    options = parser.parse_args()
    if min(options.steps, options.batch, options.size) < 1 or options.size % 2:
        parser.error("--steps, --batch and --size must be positive, and --size even")

    stock = train("XLA", options)
    convgen.jax.enable()
    ours = train("convgen", options)
    print(f"{stock / ours:.1f} times as fast\n\n{convgen.jax.report()}")


if __name__ == "__main__":
    main()
