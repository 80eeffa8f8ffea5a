"""Each mistake is refused by name, before a library is loaded or anything is written."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import convgen
from convgen import Conv, grad
from convgen.runtime import plans

HUGE = 2**31


def ones(*shape, dtype="float32"):
    return np.broadcast_to(np.ones((), dtype), shape)


X, W, G = ones(2, 4, 8, 8).copy(), ones(6, 4, 3, 3).copy(), ones(2, 6, 6, 6).copy()
TW = ones(4, 6, 3, 3)


@pytest.fixture
def no_native_code(monkeypatch):
    def refuse(*_):
        pytest.fail("a library was asked for")

    monkeypatch.setattr(Conv._source, "libraries", refuse)
    monkeypatch.setattr(plans, "slot", plans.slots(100))


def transposed(*options, **named):
    return Conv(*options, transposed=True, **named)


def read_only(array):
    return np.broadcast_to(array.copy(), array.shape)


VALUE_ERRORS = {
    "stride=0": lambda: Conv(stride=0),
    r"stride=\(1, -1\)": lambda: Conv(stride=(1, -1)),
    f"stride={HUGE}": lambda: Conv(stride=HUGE),
    "dilation=0": lambda: Conv(dilation=0),
    f"dilation={HUGE}": lambda: Conv(dilation=HUGE),
    "groups=0": lambda: Conv(groups=0),
    "threads=0": lambda: Conv(threads=0),
    "threads=5000": lambda: Conv(threads=5000),
    "padding=-1": lambda: Conv(padding=-1),
    f"padding={HUGE}": lambda: Conv(padding=HUGE),
    r"padding=\[\(1, -1\)\]": lambda: Conv(padding=[(1, -1)]),
    r"padding=.*\(1, 2, 3\).*pair": lambda: Conv(padding=[(1, 2, 3)]),
    "padding='SAME'.*'same'": lambda: Conv(padding="SAME"),
    "padding_mode='wrap'.*'circular'": lambda: Conv(padding_mode="wrap"),
    "algorithm='fourier'.*'direct'": lambda: Conv(algorithm="fourier"),
    r"'causal'.*\(0, k - stride\)": lambda: transposed(padding="causal"),
    "output_padding=1.*transposed": lambda: Conv(2, output_padding=1),
    "output_padding=-1": lambda: transposed(2, output_padding=-1),
    "output_padding=1.*'same'": lambda: transposed(2, "same", output_padding=1),
    r"output_padding=2.*max\(stride": lambda: transposed(2, output_padding=2).forward(X, TW),
    r"stride=\(1, 1, 1\).*2-D": lambda: Conv((1, 1, 1)).forward(X, W),
    r"dilation=\(1,\).*2-D": lambda: Conv(dilation=[1]).forward(X, W),
    r"padding=\(3, 0\).*\[\(3, 0\)\]": lambda: Conv(padding=(3, 0)).forward(X[..., 0], W[..., 0]),
    "padding=.*first to last": lambda: Conv(padding=(1, 0, 2, 3)).forward(X, W),
    r"weight has shape \(6, 4\)": lambda: Conv().forward(X, ones(6, 4)),
    "1 to 6 spatial": lambda: Conv().forward(ones(*[1] * 9), ones(*[1] * 9)),
    r"input has shape \(8, 8\)": lambda: Conv().forward(X[0, 0], W),
    "input.*spatial sizes": lambda: Conv(padding=2).forward(ones(2, 4, 0, 8), W),
    "weight.*spatial sizes": lambda: Conv().forward(X, ones(6, 4, 0, 3)),
    r"input.*2\*\*31": lambda: Conv().forward(ones(1, 4, HUGE, 3), W),
    r"input has shape \(-1": lambda: Conv().output_shape((-1, 4, 8, 8), W.shape),
    r"output has shape.*2\*\*31": lambda: transposed(2**30).forward(X, TW),
    r"padding='full'.*2\*\*31": lambda: Conv(padding="full", dilation=2**30).forward(X, W),
    r"padding=.*'replicate'.*2\*\*31": lambda: Conv(2**30, 2**30, padding_mode="replicate").forward(
        X, W
    ),
    r"output_padding=\(0, 0, 0\)": lambda: Conv(output_padding=(0, 0, 0)).forward(X, W),
    r"sizes only, \(10, 10\)": lambda: transposed().forward(X, TW, output_size=(2, 6, 10, 10)),
    r"2\*\*20 taps": lambda: Conv(padding="same").forward(X, ones(6, 4, 1025, 1024)),
    "groups=4 must divide": lambda: Conv(groups=4).forward(X, W),
    "has 4 channels.*takes 8": lambda: Conv(groups=2).forward(X, W),
    "has 4 channels.*C_in, C_out": lambda: transposed().forward(X, W),
    r"dilation=\(4, 4\) spans": lambda: Conv(dilation=4).forward(X, W),
    "padding=5 crops": lambda: transposed(padding=5).forward(X, TW),
    r"bias has shape \(4,\).*\(6,\)": lambda: Conv().forward(X, W, ones(4)),
    r"output_size=\(7, 7\).*\(6, 6\)": lambda: Conv().forward(X, W, output_size=(7, 7)),
    r"output_size=\(2, 6, 6, 6\)": lambda: Conv().forward(X, W, output_size=G.shape),
    r"output_size.*\(17, 17\) to \(18, 18\)": lambda: transposed(2).forward(X, TW, output_size=19),
    "output_size.*'same'": lambda: transposed(2, "same").forward(X, TW, output_size=14),
    "output_size.*output_padding=0": lambda: transposed(2, output_padding=0).forward(
        X, TW, output_size=18
    ),
    "grad_output.*output_padding=1": lambda: transposed(2, output_padding=1).backward(
        X, TW, ones(2, 6, 17, 17)
    ),
    "grad_output.*out of reach": lambda: transposed(2).backward(X, TW, G),
    r"grad_output has shape.*\(2, 6, 6, 6\)": lambda: Conv().grad_input(X.shape, W, X),
    "grad_output.*4 axes": lambda: Conv().grad_weight(X, W.shape, G[0]),
    "grad_output.*batched=True": lambda: Conv().grad_bias(ones(6, 6)),
    "accumulate=True needs out": lambda: Conv().grad_input(X.shape, W, G, accumulate=True),
    r"out has shape.*\(2, 6, 6, 6\)": lambda: Conv().forward(X, W, out=X.copy()),
    r"out has shape.*\(2, 6, 4, 3, 3\)": lambda: Conv().grad_weight(
        X, W.shape, G, per_sample=True, out=W.copy()
    ),
    "out is read-only": lambda: Conv().forward(X, W, out=read_only(G)),
    "out overlaps input": lambda: Conv(padding=1).forward(X, W[:4], out=X),
    "out overlaps grad_output": lambda: Conv(padding=1).grad_input(X.shape, W[:4], X, out=X[::-1]),
    "out has strides": lambda: Conv().forward(X, W, out=as_strided(G, strides=(0, 144, 24, 4))),
    "elements overlap": lambda: Conv().forward(X, W, out=as_strided(G, strides=(864, 144, 8, 4))),
    r"mask=\(True, True\)": lambda: Conv().backward(X, W, G, mask=(True, True)),
    "gg_input has shape": lambda: Conv().double_backward(X, W, G, gg_input=G),
    "gg_weight has shape": lambda: Conv().double_backward(X, W, G, gg_weight=TW),
    "gg_bias has shape": lambda: Conv().double_backward(X, W, G, gg_bias=ones(1)),
    "workspace": lambda: Conv().forward(X, W, workspace=G),
    "dtype='int8'": lambda: Conv().explain(X.shape, W.shape, "int8"),
    "conv3d.*5 axes": lambda: grad.conv3d_input(X.shape, W, G),
    "conv1d.*weight_size": lambda: grad.conv1d_weight(X, W.shape, G),
    "grad_output.*conv1d": lambda: grad.conv1d_bias(G),
}
TYPE_ERRORS = {
    r"stride=1\.5": lambda: Conv(stride=1.5),
    "stride=True": lambda: Conv(stride=True),
    "stride='2'": lambda: Conv(stride="2"),
    "padding=None": lambda: Conv(padding=None),
    r"padding=\['same', 1\]": lambda: Conv(padding=["same", 1]),
    r"groups=\(2,\) must be an int": lambda: Conv(groups=(2,)),
    "transposed='no'": lambda: Conv(transposed="no"),
    "algorithm=None": lambda: Conv(algorithm=None),
    "input has dtype int64": lambda: Conv().forward(X.astype("int64"), W.astype("int64")),
    "weight has dtype float64.*float32": lambda: Conv().forward(X, W.astype("float64")),
    "bias has dtype float16": lambda: Conv().forward(X, W, ones(6, dtype="float16")),
    "out has dtype float64": lambda: Conv().forward(X, W, out=G.astype("float64")),
    "input must be an array, not None": lambda: Conv().backward(None, W, G),
    "weight must be a NumPy array": lambda: Conv().forward(X, W.tolist()),
    "out must be a NumPy array": lambda: Conv().forward(X, W, out=G.tolist()),
    "input is a masked array": lambda: Conv().forward(np.ma.array(X), W),
    "input_shape must be a shape": lambda: Conv().grad_input(X, W, G),
    r"input_shape=\(2, 4, 8, 8\.0\)": lambda: Conv().grad_input((2, 4, 8, 8.0), W, G),
    "weight_shape=3": lambda: Conv().grad_weight(X, 3, G),
    "mask=True": lambda: Conv().backward(X, W, G, mask=True),
    r"mask\[0\]='input'": lambda: Conv().backward(X, W, G, mask=("input", "weight", "bias")),
    r"stride=\(1\.0, 1\.0\)": lambda: grad.conv2d_input(X.shape, W, G, (1.0, 1.0)),
}
MEMORY_ERRORS = {
    "the result of shape": lambda: Conv(padding=2**29).forward(X, W),
    "a dense copy of input": lambda: Conv(2**21).forward(ones(1, 4, 2**22, 2**22), W),
}


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        pytest.param(error, message, mistake, id=message)
        for error, mistakes in ((ValueError, VALUE_ERRORS), (TypeError, TYPE_ERRORS))
        for message, mistake in mistakes.items()
    ],
)
def test_mistake(error, message, mistake, no_native_code):
    with pytest.raises(error, match=message):
        mistake()
    assert (X == 1).all() and (G == 1).all()


@pytest.mark.parametrize("message", MEMORY_ERRORS)
def test_what_memory_cannot_hold(message):
    with pytest.raises(MemoryError, match=message):
        MEMORY_ERRORS[message]()


def test_a_cached_plan_does_not_skip_the_checks_of_out():
    conv, x, w = Conv(padding=1), X.copy(), W[:4]
    out = conv.forward(x, w, out=np.empty_like(x))
    with pytest.raises(ValueError, match="overlaps"):
        conv.forward(x, w, out=x)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        conv.forward(x, w, out=out)


def test_winograd_says_why_it_cannot_run():
    out = np.full((2, 6, 8, 8), np.nan, "float32")
    with pytest.raises(ValueError, match=r"algorithm='winograd' cannot run this problem: \w"):
        Conv(algorithm="winograd").forward(X, W[..., :1, :1], out=out)
    assert np.isnan(out).all()


def test_any_kind_of_int_and_sequence_will_do():
    conv = Conv(np.int64(2), np.array([[1, 0], [0, 1]]), range(1, 3), np.int8(1))
    shape = conv.output_shape(np.array(X.shape), list(W.shape))
    assert shape == (2, 6, 4, 3) and {type(size) for size in shape} == {int}
    assert repr(conv) == "Conv(stride=2, padding=((1, 0), (0, 1)), dilation=(1, 2))"


def test_options_are_read_only():
    conv = Conv(stride=2)
    with pytest.raises(AttributeError, match="stride"):
        conv.stride = 3
    assert conv.stride == 2


def test_only_the_interface_is_on_offer():
    assert [name for name in dir(convgen) if name[0] != "_"] == ["Conv", "formulas", "grad"]
