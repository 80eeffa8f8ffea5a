"""The host's share of calls on a GPU: `python tests/cuda/host_time.py`.

CPU tensors take the GPU's path through the runtime, and each launch is a C function that does
nothing. CUDA's own time for a launch, and its allocator's, are not in these figures.
"""

import ctypes
import sys
from pathlib import Path

import torch

import convgen.torch
from convgen.bench.timing import race
from convgen.runtime.gpu.frameworks import Torch
from convgen.runtime.kernel import Kernel

LAYERS = 20


def stand_in():
    sys.path.append(str(Path(__file__).parents[1]))
    from cuda_support import Libraries

    # Any C function that reads no argument and returns 0 would do.
    nothing = ctypes.cast(ctypes.CDLL(None).pthread_getconcurrency, ctypes.c_void_p).value

    class Idle(Libraries):
        def device(self, values, workspace):
            return Torch(values["input"])

        def kernel(self, library, request, device, threads):
            kernel = Kernel(library, request, threads)
            kernel.function = library.ffi.cast(library.ffi.typeof(kernel.function), nothing)
            return kernel

    convgen.Conv._source = Idle("sm_80", emulate=False)
    torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream = (-1).__int__, abs


def main():
    stand_in()
    model = torch.nn.Sequential(*(convgen.torch.Conv(8, 8, (3, 3), 1, 1) for _ in range(LAYERS)))
    layer, conv = model[0], convgen.Conv(padding=1)
    x, g = torch.ones(2, 8, 8, 8, requires_grad=True), torch.ones(2, 8, 8, 8)
    w, of_layer, of_model = (
        layer.weight.detach(),
        (x, *layer.parameters()),
        (x, *model.parameters()),
    )
    calls = {
        "Conv.backward, all three gradients": (1, lambda: conv.backward(g, w, g)),
        "a lone layer, forward and backward": (
            1,
            lambda: torch.autograd.grad(layer(x), of_layer, g),
        ),
        "a layer within a model": (LAYERS, lambda: torch.autograd.grad(model(x), of_model, g)),
    }
    seconds = race([call for _, call in calls.values()], 2)
    for (name, (count, _)), each in zip(calls.items(), seconds, strict=True):
        print(f"{name:36} {1e6 * each / count:5.1f} µs")


if __name__ == "__main__":
    main()
