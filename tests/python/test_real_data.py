"""The default algorithm on data that Winograd alone gets wrong, through each way to call it."""

import functools
import importlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import Case, Reference, assert_close
from support.remote import Remote

import convgen
import convgen.torch
from convgen.compiler.toolchain import host
from convgen.runtime import plans, tuning


class Switched:
    """`Conv`'s passes as PyTorch's autograd runs them, with the switch on."""

    def __init__(self, **options):
        self._options = options

    def forward(self, *arrays):
        return self._forward(*map(torch.from_numpy, arrays)).numpy()

    def backward(self, x, w, g, mask=(True, True, True)):
        leaves = [torch.tensor(a, requires_grad=True) for a in (x, w, np.zeros(len(w), w.dtype))]
        wanted = [leaf for leaf, asked in zip(leaves, mask, strict=True) if asked]
        with convgen.torch.enabled():
            self._forward(*leaves).backward(torch.from_numpy(g), inputs=wanted)
        return [None if leaf.grad is None else leaf.grad.numpy() for leaf in leaves]

    def grad_input(self, shape, w, g):
        return self.backward(np.zeros(shape, w.dtype), w, g, (True, False, False))[0]

    def grad_weight(self, x, shape, g):
        return self.backward(x, np.zeros(shape, x.dtype), g, (False, True, False))[1]

    def _forward(self, x, *others):
        if self._options["padding"] != 1:  # which torch.nn cannot say
            return convgen.torch.conv(x, *others, **self._options)
        with convgen.torch.enabled():
            return getattr(torch, f"conv{x.ndim - 2}d")(x, *others, padding=1)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Gives the `Conv` of a module of some rank."""
    out = tmp_path_factory.mktemp("modules")

    @functools.cache
    def build(dims):
        flags = f"--dims {dims} --name real{dims}d --isa {host.best_isa().name} --out".split()
        subprocess.run([sys.executable, "-m", "convgen", "build", *flags, out], check=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(out)
            return importlib.import_module(f"real{dims}d").Conv

    return build


@pytest.fixture(
    params=["auto", "tune", "switch", "C", pytest.param("module", marks=pytest.mark.slow)]
)
def layer(request, monkeypatch, tmp_path, generated):
    """Makes a case's layer. Tuning takes the last candidate, which is Winograd if any is."""
    monkeypatch.setattr(tuning, "_winners", plans.slots(100))
    monkeypatch.setattr(plans, "slot", plans.slots(100))
    monkeypatch.setattr(tuning, "_timer", lambda *_: lambda k: -k.request.candidate)
    if request.param == "C":
        with Remote(tmp_path) as remote:
            yield lambda case: remote.Conv(**case.options)
    elif request.param == "module":
        yield lambda case: generated(len(case.weight) - 2)(**case.options)
    elif request.param == "switch":
        convgen.torch.report(clear=True)
        yield lambda case: Switched(**case.options)
        assert all(entry.kernel for entry in convgen.torch.report())
    else:
        yield lambda case: convgen.Conv(**case.options, algorithm=request.param)


def assert_guarded(case, name):
    explanation = convgen.Conv(**case.options).explain(case.input, case.weight)
    assert explanation.passes[name].algorithm == "winograd"


@pytest.mark.parametrize("fill", [-50, -300, -9999, 1e20, np.finfo("float32").min])
def test_a_fill_under_a_masked_loss(layer, fill):
    case = Case((4, 32, 32, 32), (32, 32, 3, 3), padding=1)
    x, w, _, g = case.arrays()
    x[..., :10], g[..., :11] = fill, 0
    assert_guarded(case, "grad_weight")
    assert_close(layer(case).grad_weight(x, w.shape, g), Reference(case).grad_weight(x, g))


@pytest.mark.parametrize("value", [30, 150, 1000])
def test_one_bright_voxel(layer, value):
    case = Case((1, 48, 16, 16, 16), (48, 48, 3, 3, 3), padding=1)
    x, w, _, _ = case.arrays()
    assert_guarded(case, "forward")
    for place in range(4, 8):
        bright = x.copy()
        bright[0, 0, place, place, place] = value
        assert_close(layer(case).forward(bright, w), Reference(case).forward(bright, w))


def test_a_saliency_map(layer):
    case = Case((2, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, _, g = case.arrays()
    g[:] = 0
    g[:, :, 10, 10] = 1
    assert_guarded(case, "grad_input")
    saliency = layer(case).grad_input(x.shape, np.abs(w), g)
    assert np.count_nonzero(saliency) == np.count_nonzero(saliency > 0) == 1152


def test_one_infinity(layer):
    case = Case((2, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, bias, _ = case.arrays()
    x[1, 7, 10, 10] = np.inf
    assert_guarded(case, "forward")
    y = layer(case).forward(x, w, bias)
    assert (np.isinf(y).sum(), np.isnan(y).sum()) == (576, 0)


@pytest.mark.parametrize(
    ("case", "time", "reached"),
    [
        (Case((4, 128, 2000), (128, 128, 3), padding=((3, 0),)), 1001, range(1002, 1005)),
        (Case((3, 96, 1500), (96, 96, 6), 2, ((0, 4),), transposed=True), 702, range(1404, 1410)),
    ],
    ids=["padded", "upsampling"],
)
def test_causal_layers_hide_the_future_to_the_bit(layer, case, time, reached):
    x, w, _, _ = case.arrays()
    past = layer(case).forward(x, w)[..., : reached.start]
    for value in (2, np.nan):
        x[..., time] = value
        y = layer(case).forward(x, w)
        assert np.array_equal(y[..., : reached.start], past)
    assert np.flatnonzero(np.isnan(y).any((0, 1))).tolist() == list(reached)


def test_a_masked_row_of_the_weight_hides_its_inputs(layer):
    case = Case((2, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, _, g = case.arrays()
    w[:, :, 2], g[:, :, 11:] = 0, 0
    assert_guarded(case, "grad_input")
    gradient = layer(case).grad_input(x.shape, w, g)
    assert gradient[:, :, :11].all() and not gradient[:, :, 11:].any()


def test_a_mask_changes_no_bit_of_a_refused_pass(layer):
    case = Case((2, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, _, g = case.arrays()
    x[..., :10], g[..., :11] = 1e20, 0
    together = layer(case).backward(x, w, g)
    for place, mask in enumerate(np.eye(3, dtype=bool).tolist()):
        assert np.array_equal(layer(case).backward(x, w, g, mask=mask)[place], together[place])


@pytest.mark.parametrize("algorithm", ["auto", "tune"])
def test_adam_moves_no_weight_whose_gradient_is_zero(algorithm):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(64, 64, 3, padding=1)
    x = (torch.randn(8, 64, 28, 28) - 1.5).relu()

    def backward():
        conv.zero_grad()
        conv(x).amax((2, 3)).square().sum().backward()

    with convgen.torch.enabled("direct"):
        backward()
    idle, before = conv.weight.grad == 0, conv.weight.detach().clone()
    with convgen.torch.enabled(algorithm):
        backward()
    torch.optim.Adam(conv.parameters()).step()
    assert idle.sum() > 10_000 and torch.equal(conv.weight[idle], before[idle])
    assert (conv.weight[~idle] != before[~idle]).float().mean() > 0.999


def test_weights_without_a_term_get_exactly_zero(layer):
    """Sparse inputs under a global max pool, as above."""
    case = Case((8, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, _, g = case.arrays()
    x, g = np.maximum(x - 1.5, 0), np.where(g == g.max((2, 3), keepdims=True), g, 0)
    assert_guarded(case, "grad_weight")
    idle = Reference(case).grad_weight(x, g) == 0
    gradient = layer(case).grad_weight(x, w.shape, g)
    assert idle.sum() > 10_000 and not gradient[idle].any()
    assert np.count_nonzero(gradient) > 0.999 * np.count_nonzero(~idle)


def test_forced_winograd_is_not_guarded():
    case = Case((2, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, _, _ = case.arrays()
    x[1, 7, 10, 10] = np.nan
    assert np.isnan(convgen.Conv(padding=1, algorithm="winograd").forward(x, w)).sum() > 576
