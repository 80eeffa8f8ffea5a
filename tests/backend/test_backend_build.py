"""`convgen.torch.build`: a module from a live model."""

import copy
import importlib
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backend_support import assert_close, classifier
from torch import nn

import convgen.torch
from convgen.compiler.toolchain import host


@pytest.fixture
def built(tmp_path, monkeypatch):
    def build(model, inputs, name, **options):
        isa = host.best_isa().name
        folder = convgen.torch.build(model, inputs, name=name, out=tmp_path, isa=isa, **options)
        assert folder == tmp_path / name
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(name).Network()

    return build


def tensors(arrays):
    return {name: torch.tensor(array) for name, array in arrays.items()}


class OwnLoss(nn.Module):
    """It has a frozen layer, one in `eval()`, a shared one, an unused one and a stopped branch."""

    def __init__(self):
        super().__init__()
        self.words, self.first = nn.Embedding(7, 6), nn.Linear(6, 6).requires_grad_(False)
        self.learning, self.fixed = nn.BatchNorm1d(6), nn.BatchNorm1d(6).eval()
        self.last, self.unused, self.teacher = nn.Linear(6, 6), nn.Linear(1, 1), nn.Linear(6, 6)
        self.again = self.last
        self.register_buffer("average", torch.zeros(6))
        self.register_buffer("order", torch.tensor([5, 3, 1, 0, 2, 4]))

    def forward(self, words, labels):
        h = self.fixed(self.learning(self.first(self.words(words).mean(1))).tanh())
        if self.training:
            self.average = 0.9 * self.average + 0.1 * h.detach().mean(0)
        scores = self.again(self.last(h).relu())[:, self.order] + self.teacher(h).detach()
        return F.cross_entropy(scores, labels)


def test_a_model_with_integers_and_its_own_loss_trains_as_in_pytorch(built):
    model, inputs = OwnLoss(), (torch.randint(7, (8, 3)), torch.randint(6, (8,)))
    before, generator = copy.deepcopy(model), torch.get_rng_state()
    net = built(model, inputs, "own_loss")
    assert torch.equal(generator, torch.get_rng_state())
    assert_close(model.state_dict(), before.state_dict(), 0)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert all(parameter.grad is None for parameter in model.parameters())

    optimiser = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)
    for batch in (8, 5, 8):
        optimiser.zero_grad()
        (loss := model(*(it[:batch] for it in inputs))).backward()
        optimiser.step()
        assert_close(torch.tensor(net.forward(*(it[:batch].numpy() for it in inputs))), loss)
        net.backward()
        net.step(0.1, weight_decay=0.1)
    assert set(net.gradients) == {n for n, it in model.named_parameters() if it.grad is not None}
    weights = tensors({**net.parameters, **net.statistics})
    assert_close(weights, {name: model.state_dict()[name] for name in weights})
    assert {"average", "fixed.running_var", "unused.bias"} <= weights.keys()
    found = net.forward(*(it.numpy() for it in inputs), training=False)
    assert_close(torch.tensor(found), model.eval()(*inputs))
    with pytest.raises((ValueError, IndexError), match="out of its range"):
        net.forward(inputs[0].numpy() + 7, inputs[1].numpy())


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        x = x * self.gain
        depth = x.new_empty(x.shape[0], 1).bernoulli_(0.8)
        return x * torch.randn_like(x), x + torch.rand(x.shape), F.dropout(x, 0.25), x * depth


def test_draws_are_seeded_and_have_their_distributions(built):
    x = np.ones((400, 50), np.float32)
    net = built(Noisy(), torch.tensor(x), "noisy")
    normal, uniform, dropped, depth = first = net.forward(x)
    assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03
    assert uniform.min() >= 1 and uniform.max() <= 2 and abs(uniform.mean() - 1.5) < 0.01
    assert abs((dropped == 0).mean() - 0.25) < 0.02 and abs(dropped.mean() - 1) < 0.02
    assert (depth == depth[:, :1]).all() and abs(depth.mean() - 0.8) < 0.07
    assert not np.array_equal(net.forward(x)[0], normal)
    np.testing.assert_array_equal(type(net)().forward(x), first)
    assert net.forward(x[:7])[3].shape == (7, 50)


class Scaled(torch.autograd.Function):
    """Its slope is the true one only if `factor` is 1."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.sin() + x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.factor * gradient * (ctx.saved_tensors[0].cos() + 1), None


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.early, self.function, self.late = nn.PReLU(), function, nn.PReLU()

    def forward(self, x):
        return self.late(self.function(self.early(x)))


def test_a_gradient_that_differs_is_named_and_nothing_is_written(built, tmp_path):
    with pytest.raises(ValueError, match=r"reproduce the gradient of 'early\.weight'\. "):
        built(Between(lambda x: Scaled.apply(x, 0.99)), torch.randn(4, 9), "wrong")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_custom_function_with_its_true_slope_builds_and_a_hook_does_not(built):
    model = Between(lambda x: Scaled.apply(x, 1))
    built(model, torch.randn(4, 9), "right")
    model.late.weight.register_hook(lambda gradient: gradient * 2)
    with pytest.raises(ValueError, match=r"the gradient of 'late\.weight'"):
        built(model, torch.randn(4, 9), "hooked")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.fft.irfft(torch.fft.rfft(x)).sort()[0], r"(?s)_fft_r2c.*sort"),
        (lambda x: x if x.sum() > 0 else -x, "takes a number out of a tensor"),
        (lambda x: x * torch.tensor(x.detach().numpy()), r"calls numpy\(\)"),
        (lambda x: x.double().exp().float(), "float64"),
    ],
)
def test_what_cannot_be_compiled_is_named(built, function, message):
    with pytest.raises(ValueError, match=message):
        built(Between(function), torch.randn(4, 8), "refused")


def test_bad_arguments_are_named(built):
    x = torch.randn(4, 8)
    for model, inputs, options, error, message in (
        (torch.relu, x, {}, TypeError, "torch.nn.Module"),
        (nn.PReLU(), (x, x), {}, TypeError, "do not fit the model's forward"),
        (nn.PReLU(), x, {"dtype": "float16"}, ValueError, "float32 or bfloat16"),
        (nn.PReLU().double(), x.double(), {}, ValueError, r"model\.float\(\)"),
        (nn.PReLU().requires_grad_(False), x, {}, ValueError, "no gradient reaches"),
        (nn.Linear(3, 3), x, {}, RuntimeError, "cannot be multiplied"),
    ):
        with pytest.raises(error, match=message):
            built(model, inputs, "bad", **options)


@pytest.mark.slow
def test_a_batch_that_the_model_counts_is_fixed(built):
    with pytest.warns(UserWarning, match="The batch must be 4"):
        net = built(Between(lambda x: x / len(x)), torch.randn(4, 9), "counting")
    with pytest.raises(ValueError, match="batch"):
        net.forward(np.ones((3, 9), np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_trained_state_loads_into_the_inference_module(built, tmp_path, dtype):
    model, images = classifier(), torch.randn(4, 3, 10, 10)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = built(model, images, f"trains_{dtype}", input_grad=True, dtype=dtype)
    assert net.backward(net.forward(images.numpy())).shape == images.shape
    net.step(0.1)
    net.save(tmp_path / "net.state")
    light = built(model, images, f"infers_{dtype}", inference=True)
    light.load(tmp_path / "net.state")
    model.load_state_dict(tensors({**net.parameters, **net.statistics}), strict=False)
    assert_close(torch.tensor(light.forward(images[:3].numpy())), model.eval()(images[:3]))
