"""`Conv` classes that run the CUDA kernels on NumPy arrays: in the emulator, or on a GPU."""

import ctypes
from functools import cache

import numpy as np
import pytest
from support import forced, plan_of

import convgen
from convgen.compiler import stages
from convgen.compiler.plan.spec import Spec
from convgen.runtime import conv, gpu, sources
from convgen.runtime.names import REAL_DTYPES


@cache
def library(dims, dtype, arch, tf32=False):
    """Every pass of one rank and real dtype, emulating `arch`."""
    spec = Spec("cuda_test", dims, "cuda", (dtype,), archs=(arch,), emulate=True, tf32=tf32)
    return stages.load([spec])[0]


class Libraries(sources.Source):
    """`emulate` says which arrays a call takes. Without an `arch`, the libraries are the GPU's."""

    def __init__(self, arch, emulate):
        self.arch, self.emulate = arch, emulate

    def libraries(self, target, dims, dtype, transposed, grads, tf32=False):
        if self.arch is None:
            return convgen.Conv._source.libraries("cuda", dims, dtype, transposed, grads, tf32)
        return dict.fromkeys(grads, library(dims, REAL_DTYPES[dtype], self.arch, tf32))

    def device(self, values, workspace):
        return gpu.device(values, workspace, self.emulate)


@cache
def emulated(arch="sm_80"):
    """A `Conv` class that takes NumPy arrays and runs the emulator."""
    return type("Emulated", (conv.Conv,), {"_source": Libraries(arch, emulate=True)})


def uploading(to_device, arch=None):
    """A `Conv` class that moves NumPy arrays to a device and back. `to_device` moves a tensor."""
    import torch

    def upload(array):
        """The same strides and the same distance from a 16-byte boundary."""
        dtype, size = getattr(torch, array.dtype.name), array.itemsize
        strides = [stride // size for stride in array.strides]
        offset = array.ctypes.data % 16 // size
        span = sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
        memory = to_device(torch.empty(offset + max(span, 0) + 1, dtype=dtype))
        tensor = memory.as_strided(array.shape, strides, offset)
        wide = np.array(array, "complex128" if array.dtype.kind == "c" else "float64")
        return tensor.copy_(torch.from_numpy(wide))

    def download(tensor):
        wide = torch.empty_like(tensor, device="cpu").copy_(tensor).as_subclass(torch.Tensor)
        wide = wide.to(torch.complex128 if tensor.is_complex() else torch.float64)
        return wide.numpy().astype(str(tensor.dtype).removeprefix("torch."))

    class Uploading(conv.Conv):
        _source = Libraries(arch, emulate=False)

        def _dispatch(self, call):
            tensors = {name: a if a is None else upload(a) for name, a in call.arrays.items()}
            results = self._execute(conv.Call(call.method, tensors, call.options, None))
            arrays = [result if result is None else download(result) for result in results]
            if call.arrays.get("out") is None:
                return arrays
            call.arrays["out"][...] = arrays[0]
            return [call.arrays["out"]]

    return Uploading


def require_gpu():
    """A test that was asked to run on a GPU must not pass without one."""
    import torch

    if not torch.cuda.is_available():
        pytest.fail(f"PyTorch {torch.__version__} finds no NVIDIA GPU", pytrace=False)


@cache
def conv_class(arch):
    """The class for an emulated architecture, or for the GPU if `arch` is None."""
    if arch:
        return emulated(arch)
    require_gpu()
    return uploading(lambda tensor: tensor.cuda())


def candidates(conv, case, grad):
    """Each candidate of a pass, and its kernel's name."""
    numbers = range(1, plan_of(conv, case, grad).candidates + 1)
    return {number: plan_of(forced(conv, number), case, grad).kernel for number in numbers}


def _target(arch, dims, dtype, *marks):
    return pytest.param(arch, dims, dtype, marks=marks, id=f"{arch or 'gpu'}-{dims}d-{dtype}")


_QUICK = (
    ("sm_80", 2, "float32"),
    ("sm_80", 3, "float16"),
    ("sm_75", 1, "bfloat16"),
    ("sm_80", 1, "float64"),
)
_OTHERS = (
    ("sm_75", 2, "float16"),
    ("sm_80", 2, "bfloat16"),
    ("sm_75", 3, "float32"),
    ("sm_80", 4, "float32"),
    ("sm_80", 5, "float32"),
    ("sm_80", 6, "float32"),
)

#: Each is a library to compile, so `make test` takes one per dtype.
each_target = pytest.mark.parametrize(
    ("arch", "dims", "dtype"),
    [_target(*target) for target in _QUICK]
    + [_target(*target, pytest.mark.slow) for target in _OTHERS]
    + [_target(None, *target[1:], pytest.mark.gpu) for target in (*_QUICK, *_OTHERS)],
)
each_machine = pytest.mark.parametrize(
    "arch", ["sm_80", pytest.param(None, marks=pytest.mark.gpu, id="gpu")]
)


def _counts(kind, dims, dtype, arch):
    counts = (ctypes.c_uint64 * 2)()
    path = library(dims, dtype, arch).folder / "libcuda_test.so"
    ctypes.CDLL(str(path))[f"cuda_test_emulator_{kind}"](counts)
    return np.array(counts, np.int64)


def main_loop_counts(dims, dtype, arch="sm_80"):
    """The emulator's totals: shared-memory instructions in main loops, and their bank conflicts."""
    return _counts("counts", dims, dtype, arch)


def sector_counts(dims, dtype, arch="sm_80"):
    """The emulator's totals: bytes of the operands' sectors that warps fetched, and used."""
    return _counts("sectors", dims, dtype, arch)
