"""Generate a module, import it, and train a small NumPy network on 8x8 digits with it.

python examples/train_digits.py [--out generated]
"""

import argparse
import importlib
import subprocess
import sys

import numpy as np
from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MODULE = "digits_conv"
EPOCHS = 20
BATCH = 32
GOAL = 0.97


def generate(out):
    """Build 2-D kernels for 3x3 layers, and import them."""
    flags = ["--dims", "2", "--kernel-size", "3", "--no-transposed", "--name", MODULE, "--out", out]
    subprocess.run([sys.executable, "-m", "convgen", "build", *flags], check=True)
    sys.path.insert(0, out)
    return importlib.import_module(MODULE)


class Network:
    """Two ReLU convolutions, then one whose window covers all that is left: 8x8, 8x8, 3x3, 1x1."""

    def __init__(self, Conv, rng):
        self.layers = [Conv(padding="same"), Conv(stride=2), Conv()]
        shapes = [(32, 1, 3, 3), (64, 32, 3, 3), (10, 64, 3, 3)]
        self.weights = [
            rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
            for shape in shapes
        ]
        self.biases = [np.zeros(shape[0], np.float32) for shape in shapes]

    def forward(self, images):
        """The scores of the ten digits. Keeps each layer's input for `backward`."""
        self.inputs = []
        values = images
        for layer, weight, bias in zip(self.layers, self.weights, self.biases, strict=True):
            self.inputs.append(np.maximum(values, 0))
            values = layer.forward(self.inputs[-1], weight, bias)
        return values[:, :, 0, 0]

    def backward(self, grad_scores):
        """The gradients of the weights, then those of the biases."""
        grad_weights, grad_biases = [], []
        grad_output = grad_scores[:, :, None, None]
        for depth in reversed(range(len(self.layers))):
            input, weight = self.inputs[depth], self.weights[depth]
            # Nobody needs the images' own gradient, and a masked result costs nothing.
            mask = (depth > 0, True, True)
            grads = self.layers[depth].backward(input, weight, grad_output, mask=mask)
            grad_weights.insert(0, grads.weight)
            grad_biases.insert(0, grads.bias)
            if depth > 0:
                grad_output = grads.input * (input > 0)
        return grad_weights + grad_biases


def cross_entropy(scores, labels):
    """The mean loss, and its gradient with respect to the scores."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances = odds / odds.sum(axis=1, keepdims=True)
    truth = np.eye(10, dtype=np.float32)[labels]
    return -np.log((chances * truth).sum(axis=1)).mean(), (chances - truth) / len(labels)


def train(network, images, labels, rng):
    """Gradient descent with momentum, at a rate that falls to zero."""
    parameters = network.weights + network.biases
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    with Progress() as progress:
        task = progress.add_task("Training", total=EPOCHS)
        for epoch in range(EPOCHS):
            rate = 0.05 * (1 - epoch / EPOCHS)
            for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
                loss, grad_scores = cross_entropy(network.forward(images[batch]), labels[batch])
                grads = network.backward(grad_scores)
                for parameter, velocity, grad in zip(parameters, velocities, grads, strict=True):
                    velocity[...] = 0.9 * velocity + grad
                    parameter -= rate * velocity
            progress.update(task, advance=1, description=f"Training, loss {loss:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", default="generated", help="the folder that the module goes in")
    module = generate(parser.parse_args().out)

    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    rng = np.random.default_rng(0)
    network = Network(module.Conv, rng)
    train(network, train_images, train_labels, rng)

    accuracy = (network.forward(test_images).argmax(axis=1) == test_labels).mean()
    print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} digits")
    if accuracy < GOAL:
        sys.exit(f"That is below the expected {GOAL:.0%}.")


if __name__ == "__main__":
    main()
