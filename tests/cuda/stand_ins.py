"""Arrays in the host's memory that present themselves as a GPU's, for the emulated library."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch


class Tensor(torch.Tensor):
    """A CPU tensor that says that it is on a GPU. Tensors made from it are of its class."""

    is_cuda = True
    ordinal = 0

    def get_device(self):
        return self.ordinal


class SecondTensor(Tensor):
    ordinal = 1


class Devices:
    """The current GPU of a library. Its current stream on GPU n is 100 + n."""

    def __init__(self):
        self.current = 0

    @contextlib.contextmanager
    def use(self, ordinal):
        before, self.current = self.current, ordinal
        yield
        self.current = before

    def stream(self, ordinal=None):
        handle = 100 + (self.current if ordinal is None else ordinal)
        return SimpleNamespace(cuda_stream=handle, ptr=handle, synchronize=lambda: None)

    def stand_in_for_torch(self, monkeypatch):
        """Be PyTorch's, which a build for the CPU lacks."""
        monkeypatch.setattr(torch.cuda, "device", self.use)
        monkeypatch.setattr(torch.cuda, "current_stream", self.stream)
        for name, function in (
            ("_cuda_getDevice", lambda: self.current),
            ("_cuda_getCurrentRawStream", lambda ordinal: self.stream(ordinal).cuda_stream),
        ):
            assert (
                f"def {name}("
                in Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text()
            )
            monkeypatch.setattr(torch._C, name, function, raising=False)


class _Pointer:
    """Like CuPy's MemoryPointer: an address within `memory`, a flat array of bytes."""

    def __init__(self, memory, ptr):
        self.memory, self.ptr = memory, ptr

    def __add__(self, offset):
        return _Pointer(self.memory, self.ptr + offset)


def fake_cupy():
    """A module with what the runtime uses of CuPy. `asarray` uploads, and `.host` is a view."""
    devices = Devices()

    class ndarray:
        def __init__(self, shape, dtype, memptr, strides):
            offset = memptr.ptr - memptr.memory.ctypes.data
            self.host = np.ndarray(shape, dtype, memptr.memory, offset, strides)
            self.shape, self.dtype, self.strides = (
                self.host.shape,
                self.host.dtype,
                self.host.strides,
            )
            self.data, self.device = memptr, SimpleNamespace(id=devices.current)

        def view(self, host):
            with devices.use(self.device.id):
                pointer = _Pointer(self.data.memory, host.ctypes.data)
                return ndarray(host.shape, host.dtype, pointer, host.strides)

        def __getitem__(self, index):
            return self.view(self.host[index])

        real = property(lambda self: self.view(self.host.real))
        imag = property(lambda self: self.view(self.host.imag))

        def reshape(self, shape):
            return self.view(self.host.reshape(shape))

        def transpose(self, axes):
            return self.view(self.host.transpose(axes))

        def fill(self, value):
            self.host.fill(value)

        def __dlpack_device__(self):
            return 2, self.device.id

    def empty(shape, dtype):
        memory = np.empty(int(np.prod(shape)) * np.dtype(dtype).itemsize, np.uint8)
        return ndarray(shape, dtype, _Pointer(memory, memory.ctypes.data), None)

    def asarray(values):
        array = empty(values.shape, values.dtype)
        array.host[...] = values
        return array

    return SimpleNamespace(
        ndarray=ndarray,
        empty=empty,
        asarray=asarray,
        copyto=lambda to, source: np.copyto(to.host, source.host),
        negative=lambda source, out: np.negative(source.host, out=out.host),
        cuda=SimpleNamespace(
            Device=devices.use,
            get_current_stream=devices.stream,
            runtime=SimpleNamespace(getDevice=lambda: devices.current),
        ),
        devices=devices,
    )


class Foreign:
    """An array of some other library, with capsules made by NumPy or PyTorch."""

    def __init__(self, host, versioned=True):
        self.host, self.versioned, self.streams = host, versioned, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword argument 'max_version'")
        self.streams.append(stream)
        return self.host.__dlpack__(**options)
