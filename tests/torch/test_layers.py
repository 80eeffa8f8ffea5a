"""`convgen.torch.conv` and `convgen.torch.Conv`."""

import copy
import enum
import pickle

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import convgen
import convgen.torch
from convgen.torch import conv
from convgen.torch._terms import encode

#: Input shape, weight shape and options, for what PyTorch's operators cannot say.
LAYERS = {
    "causal": ((2, 2, 7), (4, 1, 3), {"padding": "causal", "dilation": 2, "groups": 2}),
    "unbatched": ((2, 7), (3, 2, 2), {"padding": [(2, 1)], "stride": 2}),
    "same-strided": ((2, 2, 5, 4), (3, 2, 2, 3), {"padding": "same", "stride": 2}),
    "same-transposed": (
        (2, 2, 3, 2),
        (2, 2, 3, 2),
        {"padding": "same", "stride": 2, "transposed": True, "output_size": (5, 4), "groups": 2},
    ),
    "reflect-transposed": (
        (2, 2, 4),
        (2, 3, 3),
        {"padding": 1, "stride": 2, "transposed": True, "padding_mode": "reflect"},
    ),
    "four-axes": ((1, 2, 3, 2, 3, 2), (2, 2, 2, 1, 2, 2), {"padding": "same_lower"}),
}


def leaves(*shapes, dtype=torch.float64):
    return tuple(torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes)


def layer(name, dtype=torch.float64):
    """A function of an input, a weight and a bias, and those."""
    x, w, options = LAYERS[name]
    channels = w[1] * options.get("groups", 1) if options.get("transposed") else w[0]
    return lambda *tensors: conv(*tensors, **options), leaves(x, w, channels, dtype=dtype)


def stock_causal(x, w, bias):
    return functional.conv1d(functional.pad(x, (4, 0)), w, bias, dilation=2, groups=2)


@pytest.mark.parametrize("name", LAYERS)
def test_values_are_those_of_the_numpy_interface(name):
    function, tensors = layer(name)
    options = dict(LAYERS[name][2])
    size = options.pop("output_size", None)
    arrays = (tensor.detach().numpy() for tensor in tensors)
    expected = convgen.Conv(**options).forward(*arrays, output_size=size)
    np.testing.assert_array_equal(function(*tensors).detach(), expected)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_first_and_second_derivatives(name, dtype):
    function, tensors = layer(name, dtype)
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, tensors, check_forward_ad=True, **checks)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, **checks)


def test_fourth_derivatives(agree):
    function, tensors = layer("causal")

    def fourth(convolve):
        loss = convolve(*tensors).sin().sum()
        for _ in range(4):
            found = torch.autograd.grad(loss, tensors, create_graph=True)
            loss = sum(each.square().mean() for each in found)
        return found

    agree(fourth(function), fourth(stock_causal))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_nested_jacobians(outer, inner, agree):
    function, tensors = layer("causal")

    def hessian(convolve):
        def loss(*tensors):
            return convolve(*tensors).sin().sum()

        return outer(inner(loss, (0, 1, 2)), (0, 1, 2))(*tensors)

    agree(hessian(function), hessian(stock_causal))


def test_forward_mode_three_deep(agree):
    def third(convolve):
        def loss(v):
            return convolve(v.view(1, 2, 3), v.view(2, 1, 3), v[:2]).sin().sum()

        return func.jacfwd(func.jacfwd(func.jacfwd(loss)))(torch.linspace(-1, 1, 6).double())

    agree(third(layer("causal")[0]), third(stock_causal))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "axes", [(0, None, None), (None, -1, None), (None, None, 0), (1, 0, 1)], ids=str
)
def test_vmap_of_gradients_equals_a_loop(name, axes, agree):
    function, tensors = layer(name)
    gradients = func.grad_and_value(lambda *each: function(*each).sin().sum(), (0, 1, 2))
    problems = [
        [t if axis is None else torch.randn_like(t) for t, axis in zip(tensors, axes, strict=True)]
        for _ in range(3)
    ]
    stacked = [
        each[0] if axis is None else torch.stack(each, axis)
        for each, axis in zip(zip(*problems, strict=True), axes, strict=True)
    ]
    looped = [gradients(*problem) for problem in problems]
    expected = torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *looped)
    agree(func.vmap(gradients, axes)(*stacked), expected)


@pytest.mark.slow
def test_six_axes():
    x, w = leaves((1, 2, *[2] * 6), (2, 1, *[2, 1] * 3))
    assert gradcheck(lambda x, w: conv(x, w, padding="same", groups=2), (x, w), fast_mode=True)


def test_uneven_padding_does_not_copy_the_input():
    function, (x, w, bias) = layer("causal")
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function(x, w, bias)
    assert {each.data_ptr() for each in saved} == {x.data_ptr(), w.data_ptr()}


def test_a_result_can_be_changed_in_place_but_a_saved_operand_cannot(agree):
    function, (x, w, bias) = layer("causal")
    ours, stock = (each(x, w, bias).relu_().sum() for each in (function, stock_causal))
    agree(torch.autograd.grad(ours, w), torch.autograd.grad(stock, w))
    changed = x + 0
    y = function(changed, w, bias)
    changed.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_channels_last_is_kept():
    x, w = leaves((2, 3, 5, 5), (4, 3, 3, 3))
    y = conv(x.contiguous(memory_format=torch.channels_last), w, padding="same")
    assert y.is_contiguous(memory_format=torch.channels_last)


def test_an_empty_batch_has_zero_gradients():
    x, w = leaves((0, 2, 5), (3, 2, 3))
    y = conv(x, w)
    assert y.shape == (0, 3, 3)
    assert torch.equal(torch.autograd.grad(y.sum(), w)[0], torch.zeros_like(w))


def test_autocast_lowers_the_precision(agree):
    x, w = leaves((2, 4, 8, 8), (4, 4, 3, 3), dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        ours, stock = conv(x, w), functional.conv2d(x, w)
    agree(ours, stock)
    assert torch.autograd.grad(ours.sum(), w)[0].dtype == torch.float32


@pytest.mark.parametrize("result", ["output", "input", "weight", "bias"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_operator_passes_pytorch_s_own_checks(result, layout):
    tensors = leaves((2, 3, 5, 5), (4, 3, 3, 3), (2, 4, 3, 3))
    x, w, g = (each.detach().to(memory_format=layout).requires_grad_() for each in tensors)
    arguments = {
        "output": ((), x, w),
        "input": (x.shape, w, g),
        "weight": (w.shape, x, g),
        "bias": ((), g, None),
    }
    term = (result, encode(convgen.Conv()._layer), *arguments[result], None)
    outcomes = torch.library.opcheck(torch.ops.convgen.partial.default, term)
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_module_compiles_into_one_graph(backend, agree):
    torch.compiler.reset()
    model = convgen.torch.Conv(2, 3, (3, 3), 2, "same", transposed=True, dtype=torch.float64)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for size in (4, 5):
        (x,) = leaves((2, 2, size, size))
        losses = [each(x, (2 * size - 1, 2 * size)).sin().sum() for each in (compiled, model)]
        agree(*(torch.autograd.grad(loss, (x, *model.parameters())) for loss in losses))


def test_forward_mode_inside_a_compiled_function(agree):
    function, tensors = layer("causal")
    tensors = tuple(each.detach() for each in tensors)
    compiled = torch.compile(lambda *each: func.jvp(function, each, each), backend="aot_eager")
    agree(compiled(*tensors), func.jvp(stock_causal, tensors, tensors))


@pytest.mark.parametrize(("stock", "transposed"), [(nn.Conv2d, False), (nn.ConvTranspose2d, True)])
def test_the_module_starts_and_saves_as_torch_nn_does(stock, transposed, agree):
    torch.manual_seed(1)
    theirs = stock(4, 6, 3, 2, 1, groups=2)
    torch.manual_seed(1)
    ours = convgen.torch.Conv(4, 6, 3, 2, 1, groups=2, dims=2, transposed=transposed)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, 7, 7)
    for each in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        agree(each(x), theirs(x))


def test_the_module_prints_its_options_and_runs_on_the_meta_device():
    model = convgen.torch.Conv(2, 4, (3, 5), padding="causal", bias=False, device="meta")
    assert repr(model) == "Conv(2, 4, kernel_size=(3, 5), padding='causal', bias=False)"
    assert model(torch.empty(1, 2, 9, 9, device="meta")).shape == (1, 4, 9, 9)


X, W = torch.ones(1, 2, 5), torch.ones(2, 2, 3)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: convgen.torch.Conv(2, 2, 3), ValueError, "give dims"),
        (lambda: convgen.torch.Conv(2, 2, (3, 3), dims=3), ValueError, "kernel_size"),
        (lambda: convgen.torch.Conv(2, 2, 3, dims=7), ValueError, "dims=7"),
        (lambda: convgen.torch.Conv(2, 3, (3,), groups=2), ValueError, "groups=2"),
        (lambda: convgen.torch.Conv(2, 2, (3,), padding="wide"), ValueError, "wide"),
        (lambda: convgen.torch.Conv(2, 2, (3,), padding=(3, 0)), ValueError, r"\[\(3, 0\)\]"),
        (lambda: conv(X, W, output_size=(1, 2, 3)), ValueError, "spatial sizes only"),
        (lambda: conv(X.numpy(), W), TypeError, "input"),
        (lambda: conv(X, W.double()), TypeError, "weight"),
        (lambda: conv(X.long(), W.long()), TypeError, "int64"),
        (lambda: conv(X, W.to("meta")), ValueError, "one device"),
        (lambda: conv(X, W, torch.ones(3)), ValueError, "bias"),
        (lambda: conv(X, W, padding=(3, 0)), ValueError, r"\[\(3, 0\)\]"),
        (lambda: conv(X, W, output_size=4), ValueError, "output_size"),
    ],
)
def test_mistakes_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", LAYERS)
def test_cuda_tensors(name, agree):
    function, tensors = layer(name)

    def second(device):
        y = function(*(each.to(device) for each in tensors))
        assert y.device.type == device
        slopes = torch.autograd.grad(y.sin().sum(), tensors, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in slopes), tensors)

    agree(second("cuda"), second("cpu"))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_the_module_can_be_traced_and_saved(tmp_path, agree):
    model = nn.Sequential(convgen.torch.Conv(2, 4, (3, 2), stride=2, padding="same"))
    torch.jit.trace(model, torch.randn(1, 2, 5, 5)).save(tmp_path / "model.pt")
    larger = torch.randn(3, 2, 8, 7)
    agree(torch.jit.load(tmp_path / "model.pt")(larger), model(larger))
    agree(torch.fx.symbolic_trace(model)(larger), model(larger))


def test_a_name_may_be_any_kind_of_text(agree):
    mode = enum.Enum("Mode", {"MIRROR": "reflect"}, type=str).MIRROR
    x, w = torch.randn(1, 2, 5), torch.randn(3, 2, 2)
    found = conv(x, w, padding=np.str_("same"), padding_mode=mode)
    agree(found, conv(x, w, padding="same", padding_mode="reflect"))


def test_the_module_counts_the_axes_of_its_options_at_once():
    with pytest.raises(ValueError, match="stride"):
        convgen.torch.Conv(2, 2, (3, 3), stride=(1, 2, 3))
