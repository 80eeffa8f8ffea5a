"""The runtime's handling of GPU arrays, with stand-ins for them and the emulated library."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cuda_support import Libraries, emulated, uploading
from stand_ins import Devices, Foreign, SecondTensor, Tensor, fake_cupy
from support import Case, Reference, assert_close, check_case

import convgen
from convgen.bench import cuda as bench
from convgen.bench.results import Settings
from convgen.layer_files.layer import Layer
from convgen.runtime import conv, plans

CASE = Case((2, 6, 7, 8), (10, 6, 3, 3), stride=2, padding=1)
REFERENCE = Reference(CASE)
X, W, B, G = CASE.arrays()


@pytest.fixture
def gpu(monkeypatch):
    """A layer whose launches are recorded, and the libraries' current devices."""
    devices, cupy, launches = Devices(), fake_cupy(), []
    devices.stand_in_for_torch(monkeypatch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)

    class Recording(Libraries):
        def kernel(self, library, request, device, threads):
            kernel = super().kernel(library, request, device, threads)
            function = kernel.function

            def record(problem, *arguments):
                *arrays, scratch, _, stream = (
                    int(library.ffi.cast("intptr_t", a)) for a in arguments
                )
                current = max(devices.current, cupy.devices.current)
                launch = {"arrays": arrays, "scratch": scratch, "stream": stream, "device": current}
                launches.append(SimpleNamespace(**launch))
                return function(problem, *arguments)

            kernel.function = record
            return kernel

    Conv = type("Conv", (conv.Conv,), {"_source": Recording("sm_80", emulate=False)})
    return SimpleNamespace(conv=Conv(**CASE.options), Conv=Conv, cupy=cupy, launches=launches)


def tensor(array, kind=Tensor):
    return torch.from_numpy(array).as_subclass(kind)


def test_tensors_run_without_a_copy_on_their_device_and_its_current_stream(gpu):
    x, w, b = (tensor(array, SecondTensor) for array in (X, W, B))
    x = x.contiguous(memory_format=torch.channels_last)
    y = gpu.conv.forward(x, w, b)
    [launch] = gpu.launches
    assert launch.arrays == [array.data_ptr() for array in (x, w, b, y)]
    assert (launch.device, launch.stream) == (1, 101)
    assert type(y) is SecondTensor and y.is_contiguous(memory_format=torch.channels_last)
    assert_close(y.numpy(), REFERENCE.forward(X, W, B))


def test_cupy_arrays_run_without_a_copy_on_their_device_and_its_current_stream(gpu):
    with gpu.cupy.cuda.Device(1):
        w = gpu.cupy.asarray(W)
        g = gpu.cupy.asarray(G.transpose(0, 2, 3, 1)).transpose((0, 3, 1, 2))
    result = gpu.conv.grad_input(X.shape, w, g)
    [launch] = gpu.launches
    assert launch.arrays == [array.data.ptr for array in (w, g, result)]
    assert (launch.device, launch.stream, result.device.id) == (1, 101, 1)
    assert result.strides[1] == 4
    assert_close(result.host, REFERENCE.grad_input(W, G))


@pytest.mark.parametrize(
    "case",
    [
        Case((2, 4, 6, 5), (6, 2, 3, 2), groups=2, last=(True, False, True)),
        Case((2, 3, 6, 5), (3, 2, 2, 2), stride=2, transposed=True, dtype="complex64"),
        Case((2, 4, 9), (4, 2, 3), groups=2, dtype="bfloat16"),
        Case((0, 3, 4, 4), (2, 3, 3, 3)),
        Case((2, 0, 4, 4), (2, 0, 3, 3)),
    ],
)
def test_every_pass_on_tensors(gpu, case):
    """This also tries the class through which `make test-gpu` reaches the hardware."""
    arch = "sm_75" if case.dtype == "bfloat16" else "sm_80"
    check_case(uploading(lambda memory: memory.as_subclass(Tensor), arch), case)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_views_and_complex_numbers_are_copied_by_their_own_library(gpu, library):
    upload = tensor if library == "torch" else gpu.cupy.asarray
    case = Case(CASE.input, CASE.weight, stride=2, padding=1, dtype="complex64")
    x, _, _, g = case.arrays()
    spread = upload(np.repeat(x, 2, axis=3))
    out = upload(np.ones((10, 7, 3, 3), "complex64"))
    gpu.conv.grad_weight(spread[..., 1::2], W.shape, upload(g), out=out[:, 1:], accumulate=True)
    result = out.numpy() if library == "torch" else out.host
    assert_close(result[:, 1:], Reference(case).grad_weight(x, g) + 1)
    assert (result[:, 0] == 1).all()


@pytest.mark.parametrize("versioned", [True, False])
def test_other_arrays_go_through_dlpack_with_out_and_workspace(gpu, versioned):
    y, scratch = np.empty((2, 4, 4, 10), "float32").transpose(0, 3, 1, 2), np.empty(9000, "uint8")
    x, w, out, workspace = (Foreign(array, versioned) for array in (X, W, y, scratch))
    assert gpu.conv.forward(x, w, out=out, workspace=workspace) is out
    [launch] = gpu.launches
    assert launch.arrays == [X.ctypes.data, W.ctypes.data, 0, y.ctypes.data]
    assert (launch.scratch, launch.stream) == (scratch.ctypes.data, 0)
    assert x.streams == out.streams == [1]
    assert_close(y, REFERENCE.forward(X, W))


class Unversioned(Foreign):
    """Takes `max_version` and ignores it, as JAX does, whose other interface says read-only."""

    def __init__(self, host, read_only=None):
        super().__init__(host)
        if read_only is not None:
            self.__cuda_array_interface__ = {"data": (host.ctypes.data, read_only)}

    def __dlpack__(self, *, stream=None, max_version=None):
        return self.host.__dlpack__()


class Streamless(Unversioned):
    """As TensorFlow's."""

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("cannot export with a stream")
        return self.host.__dlpack__()


@pytest.mark.parametrize("name", ["out", "workspace"])
@pytest.mark.parametrize("kind", [Unversioned, Streamless, lambda host: Unversioned(host, True)])
def test_immutable_arrays_are_read_and_never_written(gpu, kind, name):
    assert_close(gpu.conv.forward(tensor(X), kind(W)).numpy(), REFERENCE.forward(X, W))
    arrays = others()
    with pytest.raises(ValueError, match=f"{name} is read-only"):
        gpu.conv.forward(**arrays | {name: kind(arrays[name].host)})
    assert len(gpu.launches) == 1


def test_an_unversioned_array_that_says_it_is_writable_is_written(gpu):
    out = Unversioned(G.copy(), read_only=False)
    gpu.conv.forward(**others() | {"out": out})
    assert_close(out.host, REFERENCE.forward(X, W))


def test_dlpack_arrays_are_given_back(gpu):
    host = W.copy()
    references = sys.getrefcount(host)
    foreign = Foreign(host)
    y = gpu.conv.forward(tensor(X), foreign)
    assert foreign.streams == [100]
    del foreign
    assert sys.getrefcount(host) == references
    assert_close(y.numpy(), REFERENCE.forward(X, W))


class Particular(Foreign):
    """An array on GPU 1 which, like PyTorch's, is exported only while its GPU is current."""

    def __init__(self, host, devices):
        super().__init__(host)
        self.devices = devices

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, **options):
        if self.devices.current != 1:
            raise BufferError("another GPU is current")
        return super().__dlpack__(**options)


def test_an_array_is_borrowed_with_its_gpu_current(gpu):
    with gpu.cupy.cuda.Device(1):
        x = gpu.cupy.asarray(X)
    w = Particular(W, gpu.cupy.devices)
    assert_close(gpu.conv.forward(x, w).host, REFERENCE.forward(X, W))
    assert w.streams == [101]


def test_mixed_gpus_are_refused_before_any_export(gpu):
    with pytest.raises(ValueError, match="weight is on GPU 1, but input is on GPU 0"):
        gpu.conv.forward(gpu.cupy.asarray(X), Particular(W, gpu.cupy.devices))


def test_dlpack_carries_bfloat16(gpu):
    Conv = type("Conv", (conv.Conv,), {"_source": Libraries("sm_75", emulate=False)})
    x, w = (torch.full(shape, 2.0, dtype=torch.bfloat16) for shape in ((1, 2, 5), (3, 2, 3)))
    assert (Conv().forward(x.as_subclass(Tensor), Foreign(w)) == 24).all()


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def others(**changes):
    arrays = {"input": X, "weight": W, "out": G.copy(), "workspace": np.empty(9000, "uint8")}
    return {name: Foreign(a) for name, a in (arrays | changes).items() if a is not None}


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"input": X, "weight": W}, TypeError, "input is not on a GPU"),
        ({"input": tensor(X), "weight": torch.from_numpy(W)}, TypeError, "weight is not on a GPU"),
        (
            {"input": tensor(X), "weight": tensor(W, SecondTensor)},
            ValueError,
            "weight is on GPU 1, but input is on GPU 0",
        ),
        (
            {"input": tensor(X), "weight": tensor(W).requires_grad_()},
            ValueError,
            "weight requires grad",
        ),
        (
            {"input": SimpleNamespace(__cuda_array_interface__={}), "weight": tensor(W)},
            TypeError,
            "has no __dlpack__",
        ),
        (others(out=None), TypeError, "pass out= and workspace="),
        (others(workspace=None), ValueError, r"needs a workspace of \d+ bytes, but there is none"),
        (others(workspace=np.empty(9, "uint8")), ValueError, "but it has 9"),
        (others(workspace=np.empty(18000, "uint8")[::2]), ValueError, "has gaps"),
        (others(workspace=X), ValueError, "workspace overlaps input"),
        (others(out=frozen(G)), ValueError, "read-only"),
        (others(out=X.ravel()[: G.size].reshape(G.shape)), ValueError, "overlap"),
        (others(input=X.astype("int32")), TypeError, "int32"),
        (others(input=X > 0), TypeError, "DLPack type"),
        (others(input=X[..., ::-1]) | {"weight": tensor(W)}, TypeError, "arrays of one library"),
    ],
)
def test_mistakes_are_refused_before_any_launch(gpu, arguments, error, words):
    with pytest.raises(error, match=words):
        gpu.conv.forward(**arguments)
    assert not gpu.launches


def test_an_emulated_library_takes_host_arrays_only():
    layer = emulated()(**CASE.options)
    with pytest.raises(TypeError, match="built with --emulate"):
        layer.forward(Foreign(X), Foreign(W))
    with pytest.raises(ValueError, match="but it has 8"):
        layer.forward(X, W, workspace=np.empty(1))
    odd = np.empty(9001, "uint8")[1:]
    assert_close(layer.forward(X, W, workspace=odd), REFERENCE.forward(X, W))


@pytest.fixture
def facade(gpu, monkeypatch):
    """`convgen.Conv`, with the emulated library in place of those that it would build."""
    targets, libraries = [], Libraries("sm_80", emulate=False).libraries

    def load(self, target, *request):
        targets.append(target)
        return libraries(target, *request)

    monkeypatch.setattr(type(convgen.Conv._source), "libraries", load)
    monkeypatch.setattr(plans, "slot", plans.slots(100))
    return targets


@pytest.mark.parametrize("algorithm", ["auto", "tune"])
def test_the_facade_sends_gpu_arrays_to_cuda_kernels(facade, algorithm):
    case = Case((1, 2, 3, 4), (2, 2, 2, 2))
    x, w, _, _ = case.arrays()
    y = convgen.Conv(algorithm=algorithm).forward(tensor(x), tensor(w))
    assert facade == ["cuda"]
    assert_close(y.numpy(), Reference(case).forward(x, w))


def test_autograd_runs_through_the_cuda_kernels(facade):
    x, w = tensor(X).requires_grad_(), tensor(W).requires_grad_()
    y = convgen.Conv(**CASE.options).forward(x, w)
    assert set(facade) == {"cuda"} and y.grad_fn is not None
    assert_close(y.detach().numpy(), REFERENCE.forward(X, W))


def test_the_benchmark_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        bench.Bench(Settings(target="cuda")).describe()


def test_the_benchmark_checks_and_then_times_with_and_without_tf32(facade, monkeypatch):
    """A clock that ticks by the TF32 setting shows which side ran under which."""
    clock = [0.0]

    def their_pass(*_):
        return lambda: clock.append(clock[-1] + (2 if torch.backends.cudnn.allow_tf32 else 8))

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self):
            clock.append(clock[-1] + 1)
            self.time = clock[-1]

        def elapsed_time(self, end):
            return end.time - self.time

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda self: self.as_subclass(Tensor))
    monkeypatch.setattr(
        bench, "peer", SimpleNamespace(as_tensor=torch.from_numpy, their_pass=their_pass)
    )
    layer = Layer("tiny", "dense", (1, 2, 5, 5), (3, 2, 3, 3), (1, 1), (1, 1), (1, 1), (0, 0))
    result = bench.Bench(Settings(target="cuda", seconds=0)).measure(layer, "last")
    assert result.failure is None and result.error < 1e-5 and set(facade) == {"cuda"}
    assert (result.seconds, result.baseline_seconds) == (0.001, 0.009)
    assert result.others == {"cuDNN TF32": 0.003}
