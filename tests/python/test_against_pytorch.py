"""Random layers against PyTorch's autograd in double precision."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from support import Reference, assert_close, cases
from support.reference import NUMPY_MODES
from torch.nn import functional

import convgen


def pytorch_forward(case, input, weight, bias):
    """The layer from PyTorch's parts. Transposed, it is the plain one's adjoint by autograd."""
    reference = Reference(case)
    convolve = getattr(functional, f"conv{case.dims}d")

    def pad(x):
        """`F.pad` has no "symmetric", and passes through an axis only once."""
        if case.padding_mode == "zeros":
            return functional.pad(x, [width for pad in reversed(reference.pads) for width in pad])
        for axis, widths in enumerate(reference.pads, -case.dims):
            sources = np.pad(np.arange(x.shape[axis]), widths, NUMPY_MODES[case.padding_mode])
            x = x.index_select(axis, torch.from_numpy(sources))
        return x

    def plain(x):
        y = convolve(pad(x), weight, None, case.stride, 0, case.dilation, case.groups)
        return y[(..., *map(slice, reference.g_size))]

    if case.transposed:
        x = torch.zeros(reference.output_shape, dtype=input.dtype, requires_grad=True)
        output = torch.autograd.grad(plain(x), x, input.conj(), create_graph=True)[0].conj()
    else:
        output = plain(input)
    return output + bias.reshape(-1, *(1,) * case.dims)


def tensors(arrays):
    return [torch.tensor(array.copy(), requires_grad=True) for array in arrays]


def compare(results, expected):
    for result, exact in zip(results, expected, strict=True):
        assert_close(result, exact.detach().resolve_conj().numpy(), floor=1.0)


@pytest.mark.parametrize(("dtype", "examples"), [("float64", 150), ("complex128", 40)])
def test_every_pass(dtype, examples):
    @settings(max_examples=examples)
    @given(cases(dtype=dtype, channels=9))
    def check(case):
        conv = convgen.Conv(**case.options)
        x, w, b, g = arrays = case.arrays()
        ggs = case.arrays(seed=1)[:3]
        tx, tw, tb, tg = tensors(arrays)
        output = pytorch_forward(case, tx, tw, tb)
        first = torch.autograd.grad(output, (tx, tw, tb), tg, create_graph=True)
        pairs = zip(tensors(ggs), first, strict=True)
        inner = sum((gg.conj() * grad).real.sum() for gg, grad in pairs)
        second = torch.autograd.grad(inner, (tx, tw, tg), materialize_grads=True)
        compare([conv.forward(x, w, b, output_size=case.output_size)], [output])
        compare(conv.backward(x, w, g), first)
        compare(conv.double_backward(x, w, g, *ggs), second)

    check()


@settings(max_examples=60)
@given(cases(dtype="complex128", channels=4))
def test_the_reference_of_the_other_tests(case):
    x, w, b, g = arrays = case.arrays()
    tx, tw, tb, tg = tensors(arrays)
    output = pytorch_forward(case, tx, tw, tb)
    expected = (output, *torch.autograd.grad(output, (tx, tw, tb), tg))
    reference = Reference(case)
    x, g = (array.reshape(-1, *array.shape[-case.dims - 1 :]) for array in (x, g))
    results = (
        reference.forward(x, w, b),
        reference.grad_input(w, g),
        reference.grad_weight(x, g),
        reference.grad_bias(g),
    )
    compare([a.reshape(t.shape) for a, t in zip(results, expected, strict=True)], expected)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (2,)])
class TestFunctions:
    def test_plain(self, dims, batch):
        options = {"stride": 2, "padding": [1], "dilation": (1, 2, 1)[:dims], "groups": 2}
        self.check(f"conv{dims}d", (*batch, 4, *(6,) * dims), (6, 2, *(3,) * dims), options)

    def test_transposed(self, dims, batch):
        options = {"stride": 2, "padding": 1, "output_padding": 2, "groups": 2, "dilation": 3}
        shapes = (*batch, 4, *(3,) * dims), (4, 3, *(2,) * dims)
        self.check(f"conv_transpose{dims}d", *shapes, options)

    @staticmethod
    def check(name, input_shape, weight_shape, options):
        rng = np.random.default_rng(0)
        x, w = rng.standard_normal(input_shape), rng.standard_normal(weight_shape)
        leaves = tensors((x, w, np.zeros(6)))
        output = getattr(functional, name)(*leaves, **options)
        g = rng.standard_normal(output.shape)
        results = (
            getattr(convgen.grad, f"{name}_input")(x.shape, w, g, **options),
            getattr(convgen.grad, f"{name}_weight")(x, w.shape, g, **options, algorithm="direct"),
            getattr(convgen.grad, f"{name}_bias")(g),
        )
        compare(results, torch.autograd.grad(output, leaves, torch.tensor(g)))


def test_positional_arguments_are_ordered_as_in_pytorch():
    x, w, g = torch.randn(1, 4, 9, 9), torch.randn(6, 2, 2, 2), torch.randn(1, 6, 4, 4)
    for name, operands in [("conv2d_input", (x.shape, w, g)), ("conv2d_weight", (x, w.shape, g))]:
        ours, theirs = (
            getattr(m, name)(*operands, 2, 1, 3, 2) for m in (convgen.grad, torch.nn.grad)
        )
        torch.testing.assert_close(ours, theirs)
    with pytest.raises(TypeError, match="positional"):
        convgen.grad.conv_transpose2d_input(x.shape, w, g, 2, 1, 1)
