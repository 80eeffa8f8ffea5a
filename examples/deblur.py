"""Deblur a photograph with SciPy's least-squares solver.

A solver needs the blur and its exact adjoint, borders included. The adjoint is `grad_input`.

    python examples/deblur.py [picture.png]

Needs SciPy, scikit-learn (for the photograph), Pillow and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.datasets import load_sample_image

import convgen

NOISE = 0.002


def shake(size=11):
    """The kernel of a shaken camera, an arc, once for each colour: (3, 1, size, size)."""
    kernel = np.zeros((size, size), "float32")
    along = np.linspace(0, 1, 200)
    rows, columns = np.rint(np.stack([along**2, along]) * (size - 1)).astype(int)
    np.add.at(kernel, (rows, columns), 1 / len(along))
    return np.tile(kernel, (3, 1, 1, 1))


def blur_operator(kernel, shape):
    """The blur of images of this shape, (3, height, width), as a matrix that is never formed."""
    conv = convgen.Conv(padding="same", padding_mode="reflect", groups=3)

    def image(vector):
        return vector.astype("float32").reshape(shape)

    return LinearOperator(
        (np.prod(shape),) * 2,
        matvec=lambda vector: conv.forward(image(vector), kernel).ravel(),
        rmatvec=lambda vector: conv.grad_input(shape, kernel, image(vector)).ravel(),
        dtype="float32",
    )


def psnr(image, original):
    """The peak signal-to-noise ratio in decibels, for values from 0 to 1."""
    return -10 * np.log10(np.mean((image - original) ** 2))


def main(path="deblur.png"):
    photograph = load_sample_image("china.jpg")[60:316, 80:400]
    original = photograph.transpose(2, 0, 1).astype("float32") / 255
    blur = blur_operator(shake(), original.shape)
    noise = np.random.default_rng(0).normal(0, NOISE, original.size)
    blurred = blur @ original.ravel() + noise

    # Damping and stopping early keep the noise from growing.
    restored = lsqr(blur, blurred, x0=blurred, damp=0.02, iter_lim=60)[0]

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    images = {"original": original, "blurred": blurred, "restored": restored}
    for axes, (title, values) in zip(figure.subplots(1, 3), images.items(), strict=True):
        image = values.reshape(original.shape).clip(0, 1)
        if title != "original":
            title = f"{title}: {psnr(image, original):.1f} dB"
            print(title)
        axes.imshow(image.transpose(1, 2, 0))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
