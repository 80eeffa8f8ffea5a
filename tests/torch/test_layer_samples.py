"""Per-sample gradients through `ExpandedWeights` and Opacus."""

import copy

import pytest
import torch
from opacus import GradSampleModule, PrivacyEngine
from torch import nn
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.utils.data import DataLoader, TensorDataset

import convgen.torch
from convgen.torch import Conv, _opacus, grad_sampler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STOCK = {
    "plain": lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2),
    "same": lambda: nn.Conv1d(4, 2, 4, padding="same", dilation=3, bias=False),
    "reflect": lambda: nn.Conv2d(4, 4, (3, 2), padding=(2, 1), padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
}
OURS = {
    "causal": lambda: Conv(4, 6, (3,), padding="causal", padding_mode="symmetric"),
    "upsampling": lambda: Conv(4, 2, (3, 3), 2, "same", groups=2, transposed=True),
}


def batch(layer, samples=3):
    return torch.randn(samples, 4, *(7, 6)[: layer.weight.ndim - 2], dtype=torch.float64)


def looped(model, x):
    parameters = [each for each in model.parameters() if each.requires_grad]
    rows = [torch.autograd.grad(model(one[None]).sin().sum(), parameters) for one in x]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def collected(model):
    return [each.grad_sample for each in model.parameters() if each.requires_grad]


@pytest.fixture(autouse=True)
def _opacus_as_it_was():
    before = dict(GradSampleModule.GRAD_SAMPLERS)
    yield
    GradSampleModule.GRAD_SAMPLERS.clear()
    GradSampleModule.GRAD_SAMPLERS.update(before)


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_expanded_weights(name, reduction, agree):
    layer = OURS[name]()
    first = Conv(4, 4, 2, dims=layer.weight.ndim - 2)
    first.bias.requires_grad_(False)
    model, x = nn.Sequential(first, nn.ReLU(inplace=True), layer).double(), batch(layer)
    y = call_for_per_sample_grads(model, loss_reduction=reduction)(x)
    (y.sin().sum() / (len(x) if reduction == "mean" else 1)).backward()
    agree(collected(model), looped(model, x))


def test_expanded_weights_need_a_batch():
    with pytest.raises(ValueError, match="batch axis"):
        call_for_per_sample_grads(OURS["causal"]())(torch.ones(4, 7))


@pytest.mark.parametrize("name", STOCK | OURS)
def test_opacus_calls_our_sampler(name, agree):
    layer = (STOCK | OURS)[name]().double()
    x = batch(layer)
    expected = looped(layer, x)
    convgen.torch.register_grad_samplers()
    assert GradSampleModule.GRAD_SAMPLERS[type(layer)] is grad_sampler
    GradSampleModule(layer, loss_reduction="sum")(x).sin().sum().backward()
    agree(collected(layer), expected)


@pytest.mark.parametrize("mode", ["hooks", "functorch", "ew"])
def test_opacus_s_own_ways_take_our_layer(mode, agree):
    from opacus.grad_sample import wrap_model

    layer = OURS["upsampling"]().double()
    x = batch(layer)
    expected = looped(layer, x)
    wrap_model(layer, mode, loss_reduction="sum")(x).sin().sum().backward()
    agree(collected(layer), expected)


@pytest.mark.parametrize("name", STOCK)
def test_the_grouped_call_that_a_gpu_makes(name, agree):
    layer = STOCK[name]().double()
    x = batch(layer)
    agree(_opacus._as_groups(layer, x, layer(x).cos().detach()), looped(layer, x)[0])


def test_the_sampler_with_an_output_size_a_frozen_bias_and_no_samples(agree):
    layer = STOCK["transposed"]().double()
    layer.bias.requires_grad_(False)
    x = batch(layer)
    y = layer(x, output_size=(13, 12))
    (found,) = grad_sampler(layer, [x], y.cos()).values()
    agree(found.sum(0), torch.autograd.grad(y.sin().sum(), layer.weight)[0])
    assert grad_sampler(layer, [x[:0]], y[:0])[layer.weight].shape == (0, *layer.weight.shape)


def test_private_training_takes_the_same_steps(agree):
    model = nn.Sequential(STOCK["plain"](), nn.Tanh(), Conv(6, 2, (2, 2), transposed=True)).double()
    data = TensorDataset(batch(model[0], 8))

    def trained(model):
        torch.manual_seed(1)
        private, optimizer, loader = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.1),
            data_loader=DataLoader(data, 4),
            noise_multiplier=0.5,
            max_grad_norm=0.3,
        )
        for (x,) in loader:
            optimizer.zero_grad()
            private(x).square().mean().backward()
            optimizer.step()
        return list(model.parameters())

    expected = trained(copy.deepcopy(model))
    convgen.torch.register_grad_samplers()
    agree(trained(model), expected)
