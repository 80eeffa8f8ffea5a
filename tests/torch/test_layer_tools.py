"""`convgen.torch.Conv` under the tools of `torch.nn` that know convolutions."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.ao.quantization import fuse_modules
from torch.nn.utils import fusion, parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from convgen.torch import Conv

both_kinds = pytest.mark.parametrize("transposed", [False, True])


def twins(transposed, groups=1, **options):
    """A layer of PyTorch's and one of ours, with the same parameters."""
    stock = nn.ConvTranspose2d if transposed else nn.Conv2d
    theirs = stock(6, 10, 4, 2, 1, groups=groups, **options).double()
    ours = Conv(6, 10, (4, 4), 2, 1, groups=groups, transposed=transposed, **options).double()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def images():
    return torch.randn(3, 6, 7, 8, dtype=torch.float64)


def step(layer, x):
    y = layer(x)
    return y, torch.autograd.grad(y.sin().sum(), list(layer.parameters()))


class Mine(Conv):
    def __init__(self, channels):
        super().__init__(channels, channels, (2, 2), 2, transposed=True)


@pytest.mark.parametrize(
    ("dims", "transposed", "stock"),
    [
        (1, False, nn.Conv1d),
        (2, False, nn.Conv2d),
        (3, False, nn.Conv3d),
        (1, True, nn.ConvTranspose1d),
        (2, True, nn.ConvTranspose2d),
        (3, True, nn.ConvTranspose3d),
    ],
)
def test_class_and_attributes_are_torch_nn_s(dims, transposed, stock):
    ours, theirs = Conv(2, 4, 3, 2, 1, dims=dims, transposed=transposed), stock(2, 4, 3, 2, 1)
    for layer in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(layer, stock) and isinstance(layer, Conv)
        for name in (*stock.__constants__, "transposed"):
            assert getattr(layer, name) == getattr(theirs, name), name
    assert not isinstance(type(ours)(2, 2, (1,) * (dims % 3 + 1)), stock)


def test_a_subclass_is_recognised_and_pickles():
    for layer in (
        Mine(2),
        pickle.loads(pickle.dumps(Mine(2))),
        nn.utils.skip_init(Conv, 2, 2, (2, 2), transposed=True),
    ):
        assert isinstance(layer, nn.ConvTranspose2d)
    assert isinstance(copy.deepcopy(Mine(2)), Mine)
    assert repr(Mine(2)) == "Mine(2, 2, kernel_size=(2, 2), stride=2, transposed=True)"


def test_a_saved_module_loads_once_its_class_is_allowed(agree):
    layer, x, file = twins(True)[0], images(), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    with torch.serialization.safe_globals([Conv]):
        agree(torch.load(file, weights_only=True)(x), layer(x))


def test_a_pickle_with_options_as_the_user_gave_them(agree):
    layer, x, loaded = twins(True)[0], images(), object.__new__(Conv)
    given = {"stride": 2, "padding": [1, [1, 1]], "dilation": 1, "output_padding": None}
    loaded.__setstate__({name: it for name, it in vars(layer).items() if name != "tf32"} | given)
    assert isinstance(loaded, nn.ConvTranspose2d) and loaded.stride == (2, 2)
    agree(loaded(x), layer(x))


def test_changed_attributes_take_effect(agree):
    layers, x = twins(False), images()
    for layer in layers:
        layer(x)
        layer.stride, layer.padding_mode = (1, 2), "circular"
    agree(*(layer(x) for layer in layers))


def test_output_size_is_read_as_torch_nn_reads_it(agree):
    layers, x = twins(True, output_padding=1), images()
    for size in ((14, 17), (3, 10, 15, 16)):
        agree(*(layer(x, output_size=size) for layer in layers))
    agree(torch.fx.symbolic_trace(layers[0])(x), layers[1](x))


TOOLS = {
    "spectral_norm": parametrizations.spectral_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "old weight_norm": nn.utils.weight_norm,
    "orthogonal": lambda layer: parametrizations.orthogonal(layer),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.4),
    "structured pruning": lambda layer: prune.ln_structured(layer, "weight", 0.5, n=2, dim=0),
    "channels-last": lambda layer: nn.utils.convert_conv2d_weight_memory_format(
        layer, torch.channels_last
    ),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
@pytest.mark.parametrize("tool", TOOLS)
@both_kinds
def test_a_tool_does_the_same_to_both(tool, transposed, agree):
    (ours, theirs), x = twins(transposed), images()
    for layer in (ours, theirs):
        torch.manual_seed(1)
        TOOLS[tool](layer)
    agree(step(ours, x), step(theirs, x))
    assert ours.weight.stride() == theirs.weight.stride()
    theirs(x)  # one more power iteration, which only the checkpoint can bring over
    ours.load_state_dict(theirs.state_dict())
    agree(ours.eval()(x), theirs.eval()(x))


def test_a_parametrization_is_copied_and_removed(agree):
    layer, x = parametrizations.spectral_norm(twins(True)[0]).eval(), images()
    expected = layer(x)
    agree(copy.deepcopy(layer)(x), expected)
    parametrize.remove_parametrizations(layer, "weight")
    agree(pickle.loads(pickle.dumps(layer))(x), expected)


def test_spectral_norm_knows_a_transposed_layer_of_four_axes():
    layer = nn.utils.spectral_norm(Conv(2, 5, 2, dims=4, transposed=True))
    assert layer.weight_u.shape == (5,)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("groups", "bias"), [(1, True), (2, False)])
@both_kinds
def test_batch_normalisation_folds(transposed, groups, bias, agree):
    layer, norm, x = twins(transposed, groups, bias=bias)[0], nn.BatchNorm2d(10).double(), images()
    model = nn.Sequential(layer, norm, nn.ReLU())
    nn.init.normal_(norm.weight)
    model(x)
    model.eval()
    for names in (["0", "1"], ["0", "1", "2"]):
        fused = fuse_modules(model, [names])
        assert isinstance(fused[1], nn.Identity)
        agree(fused(x), model(x))
    if groups == 1:
        agree(fusion.fuse_conv_bn_eval(layer, norm, transposed)(x), model[:2](x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_relu_alone_is_fused(agree):
    model, x = nn.Sequential(twins(False)[0], nn.ReLU()).eval(), images()
    fused = fuse_modules(model, [["0", "1"]])
    assert isinstance(fused[1], nn.Identity)
    agree(fused(x), model(x))


@both_kinds
def test_flops_are_counted_as_torch_nn_s(transposed):
    def count(layer, backward):
        with FlopCounterMode(display=False) as counter:
            y = layer(images().requires_grad_())
            if backward:
                y.sum().backward()
        return counter.get_total_flops()

    ours, theirs = twins(transposed)
    assert count(ours, True) == count(theirs, True) > 0
    ours, theirs = twins(transposed, groups=2)
    assert count(ours, True) == 3 * count(theirs, False)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, agree):
    layers, x = twins(False), images().requires_grad_()
    for layer in layers:
        checkpoint(layer, x, use_reentrant=reentrant).sin().sum().backward()
    agree(*([each.grad for each in layer.parameters()] for layer in layers))


def test_a_checkpoint_is_differentiated_twice(agree):
    def penalty(layer):
        y = checkpoint(layer, x, use_reentrant=False)
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weight)

    x = images().requires_grad_()
    agree(*map(penalty, twins(True)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_is_scripted_and_saved(agree):
    (ours, theirs), x, file = twins(True, output_padding=1, bias=False), images(), io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Sequential(ours)), file)
    file.seek(0)
    agree(step(torch.jit.load(file), x), step(theirs, x))
    agree(torch.jit.script(ours)(x, [14, 17]), theirs(x, [14, 17]))
    causal = Conv(6, 2, (2, 3), padding=[(1, 0), 2], dtype=torch.float64)
    agree(torch.jit.script(causal)(x), causal(x))


def test_a_subclass_of_tensor_comes_back():
    class Image(torch.Tensor):
        pass

    assert type(twins(False)[0](images().as_subclass(Image))) is Image


@pytest.mark.parametrize("grad", [False, True])
def test_a_known_call_is_still_checked(grad, agree):
    (ours, theirs), x = twins(False), images()
    with torch.set_grad_enabled(grad):
        for view in (x, x, x.transpose(2, 3).contiguous().transpose(2, 3), x.flip(0), x[:, :, 1:]):
            agree(ours(view), theirs(view))
        with pytest.raises(TypeError, match="share one dtype"):
            ours(x.float())
        with pytest.raises(TypeError, match="input must be a PyTorch tensor"):
            ours(None)
        x.untyped_storage().resize_(0)
        with pytest.raises(TypeError, match="no data"):
            ours(x)
