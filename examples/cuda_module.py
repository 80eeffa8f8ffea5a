"""Call a generated CUDA module: a few steps of gradient descent on a strided 3-D layer.

    convgen build --dims 3 --target cuda
    PYTHONPATH=generated python examples/cuda_module.py

Without a GPU, add --emulate to both commands. The same kernels then run on NumPy arrays.
"""

import sys

import numpy as np
from conv3d_cuda import Conv

if "--emulate" in sys.argv:
    to_device = np.asarray
else:
    import torch

    def to_device(array):
        return torch.from_numpy(array).cuda()  # cupy.asarray(array) works as well


random = np.random.default_rng(0)
volume = to_device(random.standard_normal((2, 8, 9, 9, 9), np.float32))
wanted_weight = to_device(random.standard_normal((16, 8, 3, 3, 3), np.float32))
weight = 0 * wanted_weight

# Results are arrays of the same library, on the same GPU, computed on its current stream.
conv = Conv(stride=2, padding=1)
target = conv.forward(volume, wanted_weight)

for step in range(4):
    residual = conv.forward(volume, weight) - target
    print(f"step {step}: mean squared error {float((residual**2).mean()):.2f}")
    weight -= 0.002 * conv.grad_weight(volume, weight.shape, residual)

# The gradient with respect to the input has the input's shape, whatever the stride left over.
print("grad_input:", tuple(conv.grad_input(volume.shape, weight, residual).shape))
