"""The switch itself: its state, its results and errors, and what falls back."""

import io
import itertools
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import torch
from torch import nn
from torch.nn import functional

import convgen.torch
from convgen.runtime import plans
from convgen.torch import _internals

aten = torch.ops.aten
PASSES = ("forward", "grad_input", "grad_weight", "grad_bias")


def step(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y, torch.autograd.grad(y.sin().sum(), (x, *layer.parameters()))


def both_sides(function):
    stock = function()
    with convgen.torch.enabled():
        return function(), stock


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def test_only_calls_inside_the_switch_are_ours(ran):
    layer, x = nn.Conv2d(4, 6, 3), torch.randn(2, 4, 8, 8)
    step(layer, x)
    assert not convgen.torch.report()
    convgen.torch.enable()
    convgen.torch.enable()
    step(layer, x)
    assert [entry.calls for entry in ran(*PASSES)] == [1] * 4
    convgen.torch.disable()
    convgen.torch.disable()
    step(layer, x)
    assert not convgen.torch.report()
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_convolution", "CPU")


def test_blocks_nest_and_survive_an_exception():
    layer, x = nn.Conv2d(32, 32, 3, padding=1), torch.randn(2, 32, 16, 16)

    def kernel():
        layer(x)
        (entry,) = convgen.torch.report(clear=True)
        return entry.kernel

    with convgen.torch.enabled("winograd"):
        with pytest.raises(KeyError), convgen.torch.enabled(algorithm="direct"):
            assert "winograd" not in kernel()
            raise KeyError
        assert "winograd" in kernel()
    assert not convgen.torch.is_enabled()


def test_a_wrong_algorithm_is_named_at_once():
    with pytest.raises(ValueError, match="fastest"):
        convgen.torch.enable("fastest")
    assert not convgen.torch.is_enabled()


def test_the_decorator_needs_its_parentheses():
    decorated = convgen.torch.enabled()(convgen.torch.is_enabled)
    assert [decorated(), decorated(), convgen.torch.is_enabled()] == [True, True, False]
    with pytest.raises(TypeError, match=r"@enabled\(\)"):
        convgen.torch.enabled(step)


def test_tune_gives_the_same_results(ran, agree):
    layer, x = nn.Conv2d(16, 16, 3, padding=1), torch.randn(2, 16, 9, 9)
    with convgen.torch.enabled("tune"):
        ours = step(layer, x)
    ran(*PASSES)
    agree(ours, step(layer, x))


def test_the_report_names_layers_and_kernels():
    assert "No convolution" in str(convgen.torch.report())
    with convgen.torch.enabled():
        step(nn.ConvTranspose2d(8, 8, 4, stride=2, groups=8), torch.randn(2, 8, 5, 5))
    report = convgen.torch.report()
    assert "ConvTranspose2d(8, 8, kernel_size=(4, 4), stride=(2, 2), groups=8)" in str(report)
    assert all(entry.kernel in str(report) for entry in report)
    assert {entry.input_shape for entry in report} == {(2, 8, 5, 5)}


def random_problem(random):
    dims, groups = random.randint(1, 3), random.choice((1, 1, 2, 5))
    inputs, outputs = random.choice((1, 3, 17)), random.choice((1, 2, 18))
    transposed, dtype = random.random() < 0.4, random.choice((torch.float32, torch.float64))
    taps, stride, dilation = ([random.randint(1, n) for _ in range(dims)] for n in (4, 2, 2))
    sizes = [k * d + random.randint(2, 4) for k, d in zip(taps, dilation, strict=True)]
    extra = [random.randrange(s) if transposed else 0 for s in stride]
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    views = (
        lambda t: t,
        channels_last,
        channels_last,
        lambda t: t.repeat_interleave(2, -1)[..., ::2],
    )

    def tensor(*shape):
        return random.choice(views)(torch.randn(shape, dtype=dtype))

    x, w = tensor(random.randint(1, 3), groups * inputs, *sizes), tensor(*channels, *taps)
    bias = torch.randn(groups * outputs, 2, dtype=dtype)[:, 0]
    geometry = (stride, [random.randint(0, 1)], dilation, transposed, extra, groups)
    return x, w, bias, tensor(*aten.convolution(x, w, None, *geometry).shape), geometry


@pytest.mark.parametrize("seed", range(4))
def test_values_and_strides_are_stock_for_any_views(seed, ran, agree):
    random = Random(seed)
    for _ in range(40):
        x, w, bias, g, geometry = random_problem(random)

        def passes(x=x, w=w, bias=bias, g=g, geometry=geometry):
            gradients = aten.convolution_backward(g, x, w, bias.shape, *geometry, [True] * 3)
            return aten.convolution(x, w, bias, *geometry), *gradients

        ours, stock = both_sides(passes)
        ran(*PASSES)
        agree(ours, stock)
        for mine, theirs in zip(ours, stock, strict=True):
            # An axis of length one has no stride to speak of.
            assert mine.squeeze().stride() == theirs.squeeze().stride()


def test_strides_follow_the_backend_that_pytorch_would_have_used():
    layer, x = nn.Conv3d(4, 4, 3), channels_last(torch.randn(2, 4, 6, 6, 6))
    strides = set()
    for onednn in (True, False, True):
        with torch.backends.mkldnn.flags(enabled=onednn, allow_tf32=None):
            ours, stock = both_sides(lambda: layer(x))
        assert ours.stride() == stock.stride()
        strides.add(ours.stride())
    assert len(strides) == 2 or not torch.backends.mkldnn.is_available()


@pytest.mark.parametrize("mask", list(itertools.product((False, True), repeat=3))[1:], ids=str)
def test_masked_results_are_none_and_unused_operands_unread(mask, agree):
    x, w = torch.randn(2, 4, 40, 40), torch.randn(6, 4, 3, 3)
    g = torch.tensor(0.5).expand(2, 6, 38, 38)
    rest = ([6], [1], [0], [1], False, [0], 1)
    expected = aten.convolution_backward(g, x, w, *rest, [True] * 3)
    x = x if mask[1] else torch.full((1,), torch.nan).expand_as(x)
    w = w if mask[0] else torch.full((1,), torch.nan).expand_as(w)
    with convgen.torch.enabled():
        ours = aten.convolution_backward(g, x, w, *rest, mask)
    assert tuple(each is not None for each in ours) == mask
    agree(*(list(itertools.compress(side, mask)) for side in (ours, expected)))


def backward_with(g, **changes):
    arguments = {"stride": [1], "padding": [0], "dilation": [1], "transposed": False}
    arguments |= {"output_padding": [0], "groups": 1, "output_mask": [True] * 3} | changes
    x, w = torch.ones(2, 2, 5, 5, dtype=torch.float64), torch.ones(2, 2, 3, 3, dtype=torch.float64)
    return aten.convolution_backward(g, x, w, None, **arguments)


X, W = torch.ones(2, 2, 5, 5), torch.ones(2, 2, 3, 3)
MISTAKES = {
    "mixed dtypes": lambda: functional.conv2d(X, W.double()),
    "bias dtype": lambda: aten.convolution(X, W, X[0, :, 0, 0].double(), [1], [0], [1], 0, [0], 1),
    "bias size": lambda: functional.conv_transpose2d(X, W, torch.ones(3)),
    "output_padding": lambda: functional.conv_transpose2d(X, W, stride=2, output_padding=2),
    "cropped away": lambda: functional.conv_transpose2d(X, W, padding=4),
    "transposed groups": lambda: functional.conv_transpose2d(X, W, groups=3),
    "zero stride": lambda: functional.conv2d(X, W, stride=0),
    "empty image": lambda: functional.conv2d(X[:, :, :0], W, padding=2),
    "four axes": lambda: aten.convolution(X[..., None, None], W[..., None, None], None,
                                          [1], [0], [1], False, [0], 1),
    "grad_output shape": lambda: backward_with(X.double()),
    "grad_output dtype": lambda: backward_with(W),
    "plain output_padding": lambda: backward_with(W.double(), output_padding=[1]),
}  # fmt: skip


@pytest.mark.parametrize("name", MISTAKES)
@pytest.mark.filterwarnings("error:convgen")
def test_mistakes_raise_the_stock_errors(name):
    with pytest.raises(RuntimeError) as stock:
        MISTAKES[name]()
    convgen.torch.enable()
    functional.conv2d(X, W, torch.ones(2))  # a plan for a near miss must not be reused
    for _ in range(2):
        with pytest.raises(RuntimeError) as ours:
            MISTAKES[name]()
        assert str(ours.value) == str(stock.value)
    assert not convgen.torch.report().fallbacks


@pytest.mark.parametrize(("x", "w"), [((0, 2, 5), (4, 2, 3)), ((3, 0, 5), (4, 0, 3))])
@pytest.mark.filterwarnings("error")
def test_empty_problems_go_to_pytorch_quietly(x, w):
    def passes():
        operands = [torch.ones(shape, requires_grad=True) for shape in (x, w)]
        y = functional.conv1d(*operands)
        return y, torch.autograd.grad(y.sum(), operands)

    torch.testing.assert_close(*both_sides(passes))
    assert not convgen.torch.report()


def test_what_we_cannot_do_falls_back_with_one_warning():
    x, w = torch.arange(50).view(1, 2, 5, 5), torch.arange(36).view(2, 2, 3, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours, stock = both_sides(lambda: [functional.conv2d(x, w, stride=s) for s in (1, 1, 2)])
    torch.testing.assert_close(ours, stock)
    (warning,) = caught
    assert "int64" in str(warning.message)
    assert [entry.calls for entry in convgen.torch.report().fallbacks] == [2, 1]
    assert "fell back to PyTorch" in str(convgen.torch.report())


def test_a_layer_that_the_algorithm_cannot_run_falls_back(agree):
    layer, x = nn.Conv2d(4, 4, 1), torch.randn(2, 4, 6, 6)
    with pytest.warns(RuntimeWarning) as caught, convgen.torch.enabled("winograd"):
        ours = step(layer, x)
    agree(ours, step(layer, x))
    assert len(caught) == 1
    assert all("inograd" in entry.fallback for entry in convgen.torch.report().fallbacks)


def test_other_internals_leave_the_switch_off_with_one_warning(monkeypatch):
    _internals.difference.cache_clear()
    monkeypatch.delattr(torch._C, "_select_conv_backend")
    try:
        with pytest.warns(RuntimeWarning, match="_select_conv_backend") as caught:
            for _ in range(2):
                with convgen.torch.enabled():
                    assert not convgen.torch.is_enabled()
                    assert functional.conv2d(X, W).eq(18).all()
    finally:
        _internals.difference.cache_clear()
    assert len(caught) == 1


def test_without_a_compiler_training_goes_on_with_one_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path / "empty"))
    script = """
import warnings, torch, convgen.torch
warnings.simplefilter("always")
convgen.torch.enable()
model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.Conv2d(2, 2, 3))
model(torch.ones(1, 2, 5, 5)).sum().backward()
print(convgen.torch.report())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("RuntimeWarning:") == 1
    assert "no-such-compiler" in done.stdout


def test_a_warm_cache_serves_the_switch_without_a_compiler(tmp_path):
    script = """
import torch, convgen.torch
convgen.torch.enable()
torch.nn.Conv2d(2, 2, 3)(torch.ones(1, 2, 5, 5)).sum().backward()
print(len(convgen.torch.report()), len(convgen.torch.report().fallbacks))
"""
    for environment in (os.environ, os.environ | {"PATH": str(tmp_path), "CC": ""}):
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout == "3 0\n", done.stderr


def test_checkpoints_are_stock():
    layer = nn.Conv2d(2, 3, 3)

    def saved():
        step(layer, X)
        torch.save(layer, file := io.BytesIO())
        return file.getvalue()

    ours, stock = both_sides(saved)
    assert ours == stock


def test_operands_stay_resizable():
    x = torch.ones(1, 2, 5, 5)
    with convgen.torch.enabled():
        y = functional.conv2d(x, W)
    assert x.resize_(10_000).numel() == y.resize_(10_000).numel()


def test_plans_are_bounded(monkeypatch, ran):
    monkeypatch.setattr(plans, "slot", plans.slots(8))
    convgen.torch.enable()
    for size in range(3, 40):
        assert functional.conv1d(torch.ones(1, 2, size), W[..., 0]).eq(6).all()
    assert plans.slot.cache_info().currsize == 8
    assert sum(entry.calls for entry in ran("forward")) == 37


def test_threads_share_the_switch(ran):
    layer, batches = nn.Conv2d(8, 8, 3), torch.randn(16, 2, 8, 20, 20)
    convgen.torch.enable()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: step(layer, x), batches))
    ran(*PASSES)
    torch.testing.assert_close(together, [step(layer, x) for x in batches], rtol=0, atol=0)


def test_tensors_at_odd_addresses(agree, ran):
    def misaligned(tensor):
        memory = bytearray(tensor.nbytes + 1)
        view = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
        return view.copy_(tensor)

    tensors = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(4)
    with convgen.torch.enabled():
        ours = functional.conv2d(*map(misaligned, tensors))
    assert ran("forward")[0].calls == 1
    agree(ours, functional.conv2d(*tensors))


@pytest.mark.filterwarnings("error:convgen")
def test_an_output_cropped_to_nothing_is_an_empty_problem():
    layer, x = nn.ConvTranspose2d(3, 4, (3, 2), padding=(0, 1)), torch.randn(3, 3, 2, 1)
    ours, stock = both_sides(lambda: step(layer, x))
    torch.testing.assert_close(ours, stock)
    assert not ours[0].numel() and not convgen.torch.report()
