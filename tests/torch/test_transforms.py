"""The switch beneath PyTorch's other machinery."""

import os
import subprocess
import sys

import pytest
import torch
from torch import func, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import convgen.torch

PASSES = ("forward", "grad_input", "grad_weight")


@pytest.fixture
def compare(ran, agree):
    """Asserts that a function gives the same with the switch on, and that our kernels ran."""

    def check(function, operations=PASSES):
        stock = function()
        with convgen.torch.enabled():
            ours = function()
        agree(ours, stock)
        return ran(*operations)

    return check


def network(dtype=torch.float64):
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 4, 3, stride=2, groups=2),
    ).to(dtype)


def gradients(model, x, run=None):
    loss = (run or model)(x).square().sum()
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def images(dtype=torch.float64):
    return torch.randn(3, 4, 8, 8, dtype=dtype)


def test_third_derivatives(compare):
    model, x = network(), images().requires_grad_()
    leaves = [x, *model.parameters()]

    def third():
        loss = model(x).sin().sum()
        for _ in range(3):
            found = torch.autograd.grad(loss, leaves, create_graph=True)
            loss = sum(each.square().sum() for each in found)
        return found

    compare(third)


def test_third_derivatives_with_output_padding(ran):
    """Stock PyTorch raises here, so finite differences are the reference."""

    def slopes(x, w):
        y = functional.conv_transpose1d(x, w, stride=2, output_padding=1, groups=2)
        return torch.autograd.grad(y.sin().sum(), (x, w), create_graph=True)

    x, w = (torch.randn(n, 2, 3, dtype=torch.float64, requires_grad=True) for n in (1, 2))
    convgen.torch.enable()
    assert torch.autograd.gradgradcheck(slopes, (x, w))
    ran(*PASSES)


def test_a_gradient_penalty_has_no_loop_over_groups(compare):
    def calls(groups):
        layer = nn.Conv2d(groups, groups, 3, groups=groups).double()
        x = torch.randn(2, groups, 6, 6, dtype=torch.float64, requires_grad=True)

        def penalty():
            (slope,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), layer.weight)

        return sum(entry.calls for entry in compare(penalty))

    assert calls(64) == calls(2) <= 6


def test_the_bias_gradient_alone_has_a_derivative(compare):
    layer, x = nn.Conv1d(2, 3, 3).double(), torch.randn(2, 2, 7, dtype=torch.float64)

    def second():
        (slope,) = torch.autograd.grad(layer(x).sin().sum(), layer.bias, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

    compare(second, ("grad_bias", "grad_weight"))


def test_per_sample_gradients(compare):
    model, x = network(), images()

    def loss(parameters, image):
        return func.functional_call(model, parameters, image).square().sum()

    compare(lambda: func.vmap(func.grad(loss), (None, 0))(dict(model.named_parameters()), x))


def test_vmap_over_weights(compare):
    x, weights = images(), torch.randn(5, 6, 2, 3, 3, dtype=torch.float64)
    convolve = func.vmap(lambda w: functional.conv2d(x, w, groups=2))
    compare(lambda: convolve(weights), ["forward"])


def test_jvp(compare):
    model, x, tangent = network(), images(), images()
    compare(lambda: func.jvp(model, (x,), (tangent,)), ["forward"])


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_nested_jacobians(compare, outer, inner):
    def loss(v):
        return functional.conv1d(v.view(1, 2, 6), v[:6].view(2, 1, 3), groups=2).sin().sum()

    v = torch.randn(12, dtype=torch.float64)
    compare(lambda: outer(inner(loss))(v), ["forward"])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(compare, reentrant):
    model, x = network(), images().requires_grad_()

    def run():
        model.zero_grad()
        checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
        return [each.grad for each in model.parameters()]

    compare(run)


def test_autocast(compare):
    model, x = network(torch.float32), images(torch.float32)

    def run():
        with torch.autocast("cpu", torch.bfloat16):
            loss, found = gradients(model, x)
        assert all(each.dtype == torch.float32 for each in found)
        return [each.bfloat16() for each in (loss, *found)]

    assert all("bfloat16" in entry.layer for entry in compare(run))


def test_inference_mode_and_another_default_device(compare):
    model, x = network(), images()

    def run():
        with torch.inference_mode(), torch.device("meta"):
            return model(x)

    compare(run, ["forward"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_holds_only_stock_operators(agree):
    model, x = network(), images()
    with convgen.torch.enabled():
        traced = torch.jit.trace(model, images())
    agree(traced(x), model(x))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_compile(ran, agree, backend, layout):
    torch.compiler.reset()
    model = network(torch.float32).to(memory_format=layout)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for batch in (3, 5):  # the second makes the shapes dynamic
        x = torch.randn(batch, 4, 8, 8).to(memory_format=layout)
        with convgen.torch.enabled():
            ours = gradients(model, x, compiled)
        ran(*PASSES)
        agree(ours, gradients(model, x))


def test_eager_code_inside_a_compiled_region(compare):
    model, x = network(), images()
    graphs = []

    @torch.compiler.disable(recursive=False)
    def eager(x):
        return functional.conv2d(x, model[0].weight)

    compiled = torch.compile(lambda x: eager(x), backend=lambda g, _: graphs.append(g) or g)
    compare(lambda: compiled(x), ["forward"])
    assert not graphs


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_convolve_after_the_parent_has(agree):
    layer, batches = nn.Conv2d(16, 16, 3), torch.randn(4, 4, 16, 48, 48)
    expected = [layer(batch).detach() for batch in batches]
    convgen.torch.enable()
    layer(batches[0])

    def collate(batch):
        convgen.torch.report(clear=True)
        return layer(batch).detach(), [entry.kernel for entry in convgen.torch.report()]

    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    outputs, kernels = zip(*DataLoader(batches, None, collate_fn=collate, **options), strict=True)
    agree(outputs, expected)
    assert all(len(each) == 1 and each[0] for each in kernels)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_set_num_threads_decides_how_many_threads_run():
    script = """
import os, torch, convgen.torch
torch.set_num_threads(1)
x, w = torch.randn(8, 32, 48, 48), torch.randn(32, 32, 3, 3)
convgen.torch.enable()
results = []
for threads in (1, 5):
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    results.append(torch.nn.functional.conv2d(x, w))
    print(len(os.listdir("/proc/self/task")) - before)
assert torch.equal(*results) and not convgen.torch.report().fallbacks
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["0", "4"]
