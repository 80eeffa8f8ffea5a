"""Fine-tune a pretrained ResNet-18 with an ordinary loop, eagerly and through the backend.

    pip install timm scikit-learn
    python examples/fine_tune_resnet.py [--bfloat16]

The weights are `timm/resnet18.a1_in1k`, from Hugging Face's hub, and the images are scikit-learn's
digits, enlarged. Both runs start from the same weights and see the same batches.
"""

import argparse
import copy
import statistics
import time

import timm
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

BATCH, TRAINING_IMAGES = 32, 1408


def digits(side):
    """Shuffled images with three channels, and their labels."""
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = F.interpolate(images.float().view(-1, 1, 8, 8) / 8 - 1, side, mode="bilinear")
    order = torch.randperm(len(labels))
    return images[order].repeat(1, 3, 1, 1), labels[order]


def train(model, images, labels, epochs, bfloat16):
    """Returns each step's seconds."""
    batches = list(zip(images.split(BATCH), labels.split(BATCH), strict=True)) * epochs
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=len(batches))
    seconds = []
    for batch, wanted in batches:
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(model(batch), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        seconds.append(time.perf_counter() - start)
    return seconds


@torch.no_grad()
def accuracy(model, images, labels):
    return (model.eval()(images).argmax(1) == labels).float().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--side", type=int, default=64, help="of an enlarged image")
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    options = parser.parse_args()

    torch.manual_seed(0)
    pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    training, test = zip(
        *(it.tensor_split([TRAINING_IMAGES]) for it in digits(options.side)), strict=True
    )
    steps = []
    for name in ("PyTorch", "convgen"):
        model = copy.deepcopy(pretrained)
        run = torch.compile(model, backend="convgen") if name == "convgen" else model
        seconds = train(run, *training, options.epochs, options.bfloat16)
        steps.append(statistics.median(seconds))
        print(
            f"{name}: {1000 * steps[-1]:.0f} ms a step, {sum(seconds):.1f} s in all, "
            f"test accuracy {accuracy(model, *test):.1%}"
        )
    print(f"A step is {steps[0] / steps[1]:.2f} times as fast.")


if __name__ == "__main__":
    main()
