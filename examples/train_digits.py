"""Describe a small network in ONNX, compile it, and train it on 8x8 digits.

python examples/train_digits.py [--out generated]

It leaves digits.onnx, the trained digits.state and the held-out digits.data for fine_tune.c.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MODULE = "digits_net"
EPOCHS = 20
BATCH = 32
GOAL = 0.97

# Your own would come from torch.onnx.export. Written out, this one needs no PyTorch.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
digits (float[batch, 1, 8, 8] images) => (float[batch, 10] scores) {
    a = Conv <pads = [1, 1, 1, 1]> (images, stem_weight, stem_bias)
    b = Relu (a)
    c = Conv <strides = [2, 2]> (b, block_weight, block_bias)
    d = Relu (c)
    e = Flatten (d)
    scores = Gemm <transB = 1> (e, head_weight, head_bias)
}
"""
WEIGHTS = {"stem": (32, 1, 3, 3), "block": (64, 32, 3, 3), "head": (10, 64 * 3 * 3)}


def compile_network(out, rng):
    """Write the model with fresh weights, build its module, and import that."""
    model = onnx.parser.parse_model(GRAPH)
    for layer, shape in WEIGHTS.items():
        weight = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        for name, array in ((f"{layer}_weight", weight), (f"{layer}_bias", np.zeros(shape[0]))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, out / "digits.onnx")

    flags = ["--model", out / "digits.onnx", "--input-shape", f"{BATCH},1,8,8"]
    flags += ["--name", MODULE, "--out", out]
    subprocess.run([sys.executable, "-m", "convgen", "build", *flags], check=True)
    sys.path.insert(0, str(out))
    return importlib.import_module(MODULE).Network()


def batches(indices):
    """The last one is smaller."""
    return np.split(indices, range(BATCH, len(indices), BATCH))


def train(net, images, labels, rng):
    """Gradient descent with momentum, at a rate that falls to zero."""
    for epoch in track(range(EPOCHS), "Training"):
        for batch in batches(rng.permutation(len(images))):
            _, grad = net.cross_entropy(net.forward(images[batch]), labels[batch])
            net.backward(grad)
            net.step(0.05 * (1 - epoch / EPOCHS) * len(batch) / BATCH, momentum=0.9)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default="generated", help="the folder to write to")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    net = compile_network(out, rng)

    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    train(net, train_images, train_labels, rng)
    net.save(out / "digits.state")
    np.column_stack([test_labels, test_images.reshape(-1, 64)]).astype("f4").tofile(
        out / "digits.data"
    )

    scores = np.concatenate([net.forward(batch, training=False) for batch in batches(test_images)])
    accuracy = (scores.argmax(axis=1) == test_labels).mean()
    print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} digits")
    if accuracy < GOAL:
        sys.exit(f"That is below the expected {GOAL:.0%}.")


if __name__ == "__main__":
    main()
