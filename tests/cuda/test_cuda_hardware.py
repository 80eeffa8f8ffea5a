"""What only a GPU can show: streams, real libraries' arrays, and layers of a real size."""

import pytest
import torch
from cuda_support import require_gpu
from torch.nn import functional

import convgen
from convgen.bench.cuda import Bench
from convgen.bench.results import Settings
from convgen.layer_files.layer import Layer

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    require_gpu()
    torch.manual_seed(0)


def assert_close(result, exact):
    assert (result.double() - exact).abs().max() <= 1e-5 * exact.abs().max()


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 128), (2, 128), (1, 32)])
def test_large_layers_are_right_and_the_same_every_time(order, stride, groups):
    x = torch.randn(16, 128, 56, 56, device="cuda").contiguous(memory_format=order)
    w = torch.randn(128, 128 // groups, 3, 3, device="cuda")
    wide = [tensor.double().requires_grad_() for tensor in (x, w)]
    y = functional.conv2d(*wide, None, stride, 1, 1, groups)
    g = torch.randn(y.shape, device="cuda").contiguous(memory_format=order)
    exact = (y.detach(), *torch.autograd.grad(y, wide, g.double()), g.double().sum((0, 2, 3)))
    conv = convgen.Conv(stride, 1, groups=groups)
    first, *again = ((conv.forward(x, w), *conv.backward(x, w, g)) for _ in range(5))
    for result, expected in zip(first, exact, strict=True):
        assert_close(result, expected)
    assert all(torch.equal(a, b) for results in again for a, b in zip(first, results, strict=True))


def test_a_pass_waits_its_turn_on_the_current_stream():
    conv, w = convgen.Conv(), torch.ones(16, 16, 1, 1, device="cuda")
    x = torch.zeros(1, 16, 8, 8, device="cuda")
    conv.forward(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert (conv.forward(x.fill_(1), w) == 16).all()


def test_a_pass_can_be_captured_in_a_graph():
    conv, w = convgen.Conv(), torch.ones(16, 16, 1, 1, device="cuda")
    x, graph = torch.zeros(1, 16, 8, 8, device="cuda"), torch.cuda.CUDAGraph()
    conv.forward(x, w)
    with torch.cuda.graph(graph):
        y = conv.forward(x, w)
    x.fill_(2)
    graph.replay()
    assert (y == 32).all()


def test_a_second_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, w = torch.ones(1, 2, 4, 4, device="cuda:1"), torch.ones(2, 2, 3, 3, device="cuda:1")
    y = convgen.Conv().forward(x, w)
    assert y.device == x.device and (y == 18).all() and torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="weight is on GPU 0, but input is on GPU 1"):
        convgen.Conv().forward(x, w.to("cuda:0"))


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, w = cupy.ones((1, 2, 4, 8), "complex64")[..., ::-2], cupy.ones((2, 2, 3, 3), "complex64")
        y = convgen.Conv().forward(x, w)
        assert isinstance(y, cupy.ndarray) and (y == 18).all()


def test_other_dlpack_arrays():
    class Other:
        def __init__(self, *shape):
            self.tensor = torch.ones(shape, device="cuda")
            self.__dlpack__ = self.tensor.__dlpack__
            self.__dlpack_device__ = self.tensor.__dlpack_device__

    out = Other(1, 2, 2, 2)
    convgen.Conv().forward(Other(1, 2, 4, 4), Other(2, 2, 3, 3), out=out, workspace=Other(9000))
    assert (out.tensor == 18).all()


def test_jax_arrays_are_read_and_never_written(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    x, w = torch.ones(1, 2, 4, 4, device="cuda"), jax.numpy.ones((2, 2, 3, 3))
    assert (convgen.Conv().forward(x, w) == 18).all()
    with pytest.raises(ValueError, match="out is read-only"):
        convgen.Conv().forward(x, w, out=jax.numpy.zeros((1, 2, 2, 2)))


def test_the_benchmark():
    layer = Layer("small", "dense", (2, 64, 28, 28), (64, 64, 3, 3), (1, 1), (1, 1), (1, 1), (0, 0))
    result = Bench(Settings(target="cuda", seconds=0.1)).measure(layer, "last")
    assert result.failure is None and result.ratio > 0 and result.others["cuDNN TF32"] > 0
