"""Memory orders, odd views, `out`, masks and tensors."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from support import Case, Reference, assert_close, in_order

from convgen import Conv

CASE = Case((2, 4, 6, 5), (6, 2, 3, 2), stride=(2, 1), padding=1, groups=2)


def sliced(array):
    view = np.zeros([2 * size for size in array.shape], array.dtype)[(np.s_[::2],) * array.ndim]
    view[...] = array
    return view


def channel_slice(array):
    if array.ndim == 1:
        return sliced(array)
    return in_order(np.concatenate([array, array], 1), last=True)[:, array.shape[1] :]


def misaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def read_only(array):
    view = array.copy()
    view.flags.writeable = False
    return view


WRITABLE = {
    "sliced": sliced,
    "channel slice": channel_slice,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "Fortran": lambda array: array.copy("F"),
    "misaligned": misaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "subclass": lambda array: array.copy().view(type("Subclass", (np.ndarray,), {})),
}
READABLE = {
    **WRITABLE,
    "read-only": read_only,
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
}


def is_last(array):
    return not array.flags.c_contiguous and np.moveaxis(array, 1, -1).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
class TestOddViews:
    @pytest.mark.parametrize("view", READABLE)
    def test_operands(self, view, dtype):
        conv, reference = Conv(**CASE.options), Reference(CASE)
        dense = [array.astype(dtype) for array in CASE.arrays()]
        conv.backward(*dense[:2], dense[3])  # a plan that a view with these strides would find
        x, w, b, g = map(READABLE[view], dense)
        assert_close(conv.forward(x, w, b), reference.forward(x, w, b), dtype)
        exact = (reference.grad_input(w, g), reference.grad_weight(x, g), reference.grad_bias(g))
        exact += reference.double_backward(x, w, g, x, w, b)
        results = (*conv.backward(x, w, g), *conv.double_backward(x, w, g, x, w, b))
        for result, expected in zip(results, exact, strict=True):
            assert_close(result, expected, dtype)
            assert result.flags.c_contiguous and type(result) is np.ndarray

    @pytest.mark.parametrize("view", WRITABLE)
    @pytest.mark.parametrize("accumulate", [False, True])
    def test_out(self, view, accumulate, dtype):
        conv, reference = Conv(**CASE.options), Reference(CASE)
        x, w, _, g = (array.astype(dtype) for array in CASE.arrays())
        calls = [
            (conv.grad_input, (x.shape, w, g), {}, reference.grad_input(w, g)),
            (conv.grad_weight, (x, w.shape, g), {}, reference.grad_weight(x, g)),
            (
                conv.grad_weight,
                (x, w.shape, g),
                {"per_sample": True},
                reference.grad_weight(x, g, True),
            ),
        ]
        for method, operands, options, exact in calls:
            out = WRITABLE[view](np.full(exact.shape, 2 if accumulate else np.nan, dtype))
            assert method(*operands, out=out, accumulate=accumulate, **options) is out
            assert_close(out, exact + 2 * accumulate)


def test_out_may_interleave_with_an_operand():
    x = CASE.arrays()[0]
    both = np.stack([x, np.zeros_like(x)], axis=-1)
    conv = Conv(groups=4)
    conv.forward(both[..., 0], np.full((4, 1, 1, 1), 2, "float32"), out=both[..., 1])
    assert np.array_equal(both, np.stack([x, 2 * x], axis=-1))


@pytest.mark.parametrize("last", list(itertools.product([False, True], repeat=3)))
def test_each_result_takes_the_documented_order(last):
    conv = Conv(**CASE.options)
    x, w, b, g = CASE.arrays()
    x, w, g = map(in_order, (x, w, g), last)
    assert is_last(conv.forward(x, w)) == last[0]
    assert is_last(conv.grad_input(x.shape, w, g)) == last[2]
    assert is_last(conv.grad_weight(x, w.shape, g)) == last[0]
    assert conv.grad_weight(x, w.shape, g, per_sample=True).flags.c_contiguous
    assert tuple(map(is_last, conv.backward(x, w, g)[:2])) == last[:2]
    assert tuple(map(is_last, conv.double_backward(x, w, g, x.copy(), w.copy(), b))) == last
    assert tuple(map(is_last, conv.double_backward(x, w, g))) == last
    assert is_last(conv.forward(x[0], w)[None]) == last[0]


def test_an_ambiguous_order_gives_channels_first():
    x, w, _, _ = Case((2, 1, 6, 6), (4, 1, 3, 3), last=(True, True, True)).arrays()
    assert Conv().forward(x, w).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("last", list(itertools.product([False, True], repeat=3)))
def test_masks_and_single_passes_give_the_same_bits(last, dtype):
    case = Case((3, 20, 9, 11), (24, 20, 3, 3), padding=1, last=last, dtype=dtype)
    conv = Conv(**case.options)
    x, w, b, g = case.arrays()
    alone = (conv.grad_input(x.shape, w, g), conv.grad_weight(x, w.shape, g), conv.grad_bias(g))
    second = conv.double_backward(x, w, g, x, w, b)
    for mask in itertools.product([False, True], repeat=3):
        results = (
            *conv.backward(x, w, g, mask=mask),
            *conv.double_backward(x, w, g, x, w, b, mask=mask),
        )
        for asked, result, expected in zip(mask * 2, results, alone + second, strict=True):
            assert np.array_equal(result, expected) if asked else result is None


def peak_beyond_results(call):
    call()  # so that the plan and the workspace exist
    tracemalloc.start()
    try:
        results = call()
        return tracemalloc.get_traced_memory()[1] - sum(r.nbytes for r in results if r is not None)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("last", [(False, False, False), (True, True, True), (True, False, False)])
def test_dense_arrays_are_not_copied(last):
    case = Case((2, 16, 64, 64), (16, 16, 3, 3), padding=((2, 0), (1, 0)), last=last)
    x, w, b, g = case.arrays()
    conv = Conv(**case.options)
    assert peak_beyond_results(lambda: conv.backward(x, w, g)) < w.nbytes
    assert peak_beyond_results(lambda: conv.double_backward(x, w, g, x, w, b)) < w.nbytes
    assert conv.forward(x, w).ctypes.data % 64 == 0


def test_an_operand_that_only_masked_results_need_is_not_copied():
    x, w, _, g = Case((2, 16, 64, 64), (16, 16, 3, 3)).arrays()
    x = np.flip(x)
    assert peak_beyond_results(lambda: Conv().backward(x, w, g)) >= x.nbytes
    assert peak_beyond_results(lambda: Conv().backward(x, w, g, mask=(1, 0, 1))) < w.nbytes


class TestTensors:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
    @pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
    def test_tensors_give_tensors(self, dtype, order):
        arrays = [array.astype(dtype) for array in CASE.arrays()]
        x, w, _, g = (torch.tensor(a).to(getattr(torch, dtype)) for a in CASE.arrays())
        x = x.contiguous(memory_format=order)
        results = Conv(**CASE.options).backward(x, w, g)
        exact = Reference(CASE).grad_input(arrays[1], arrays[3])
        assert results.input.dtype == x.dtype and results.input.stride() == x.stride()
        assert_close(results.input.to(torch.complex128).numpy().real.astype(dtype), exact)
        for tensor in (x, *results):
            assert tensor.untyped_storage().resizable()

    def test_a_lazily_conjugated_tensor_counts_as_its_values(self):
        x, w = (torch.randn(shape, dtype=torch.complex64) for shape in ((1, 2, 5, 5), (3, 2, 2, 2)))
        torch.testing.assert_close(Conv().forward(x.conj(), w), torch.conv2d(x.conj(), w))

    def test_out_is_marked_as_changed(self):
        x, w, out = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 2, 2)
        loss = (out * torch.ones(1, requires_grad=True)).sum()
        assert Conv().forward(x, w, out=out) is out and out.eq(4).all()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()

    def test_empty_tensors(self):
        grads = Conv().backward(
            torch.ones(0, 2, 4, 4), torch.ones(3, 2, 2, 2), torch.ones(0, 3, 3, 3)
        )
        assert grads.input.shape == (0, 2, 4, 4) and grads.weight.eq(0).all()

    def test_what_cannot_be_read_is_refused(self):
        x, w = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2)
        with pytest.raises(ValueError, match=r"weight.*history"):
            Conv().forward(x, w.clone().requires_grad_(), out=torch.empty(1, 1, 2, 2))
        with pytest.raises(TypeError, match=r"weight.*tensors only"):
            Conv().forward(x, w.numpy())
        with pytest.raises(ValueError, match=r"input.*meta"):
            Conv().forward(x.to("meta"), w)
        with pytest.raises(TypeError, match=r"input.*dense"):
            Conv().forward(x.to_sparse(), w)
        with pytest.raises(TypeError, match=r"input.*int64"):
            Conv().forward(x.long(), w)
