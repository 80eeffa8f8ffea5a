"""The depthwise kernels that stage tiles in shared memory."""

import random
from dataclasses import replace

import numpy as np
import pytest
from cuda_support import candidates, conv_class, each_machine, each_target
from support import Case, Reference, assert_close, check_case, forced, random_case

GRADS = {"forward": ["forward"], "input": ["input"], "weight": ["weight", "per_sample"]}


def staged(conv, case, grad):
    """The staged kernel's candidate number and name, if one can run the pass."""
    found = candidates(conv, case, grad).items()
    return next(((n, name) for n, name in found if name.startswith("staged")), (None, None))


def depthwise_case(seed, dims, dtype):
    """Any geometry but a dilation of the last axis, which has up to 20 taps."""
    rng = random.Random(seed)
    taps = (*(rng.randint(1, 3) for _ in range(dims - 1)), rng.choice((1, 2, 3, *range(3, 21))))
    dilation = (*(rng.choice((1, 1, 2)) for _ in range(dims - 1)), 1)
    size = (700, 45, 22, 9, 5, 4)[dims - 1]
    kernel = tuple(min(k, size) for k in taps)
    case = random_case(rng, dims, dtype=dtype, size=size, kernel_size=kernel, dilation=dilation)
    channels, shape = rng.choice((1, 3, 9, 20)), list(case.input)
    shape[-dims - 1] = channels
    return replace(case, input=tuple(shape), weight=(channels, 1, *kernel), groups=channels)


@each_target
def test_random_depthwise_layers(arch, dims, dtype):
    Conv, ran = conv_class(arch), 0
    for seed in range(25 if arch else 150):
        case = depthwise_case(seed, dims, dtype)
        found = {grad: staged(Conv(**case.options), case, grad)[0] for grad in GRADS}
        for grad, number in found.items():
            if number:
                check_case(Conv, case, GRADS[grad], candidate=number)
                ran += 1
        if found["input"] and found["input"] == found["weight"]:
            check_case(Conv, case, ["accumulate"], candidate=found["input"])
    assert ran > 40


@each_machine
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("spoilt", [0, 1, 3])
def test_rough_values_stand_where_the_sums_put_them(arch, stride, last, spoilt):
    """Neither padding nor the zeros of a stride may meet an infinity, and a true -0 must."""
    case = Case((2, 5, 7, 13), (5, 1, 3, 5), stride, (1, 2), groups=5, last=(last,) * 3)
    conv, arrays = conv_class(arch)(**case.options), case.arrays()
    x, w, _, g = arrays
    x[:, 2], w[2], g[:, 2] = -0.0, -0.0, -0.0
    arrays[spoilt][..., 0, 0] = np.inf
    np.moveaxis(arrays[spoilt], int(spoilt != 1), 0)[1::2, :, -1, -1] = np.nan
    exact = {"forward": np.zeros(g.shape), "input": np.zeros(x.shape), "weight": np.zeros(w.shape)}
    for o, k in np.ndindex(g[0, 0].size, 15):
        pixel, tap = np.unravel_index(o, g.shape[2:]), divmod(k, 5)
        at = [p * stride + t - pad for p, t, pad in zip(pixel, tap, (1, 2), strict=True)]
        if 0 <= at[0] < 7 and 0 <= at[1] < 13:
            xs, ws, gs = (
                x[(..., *at)],
                w[(..., 0, *tap)].astype(float),
                g[(..., *pixel)].astype(float),
            )
            with np.errstate(invalid="ignore"):
                exact["forward"][(..., *pixel)] += xs * ws
                exact["input"][(..., *at)] += gs * ws
                exact["weight"][(..., 0, *tap)] += (xs * gs).sum(0)
    for grad, run in {
        "forward": lambda c: c.forward(x, w),
        "input": lambda c: c.grad_input(x.shape, w, g),
        "weight": lambda c: c.grad_weight(x, w.shape, g),
    }.items():
        result = run(forced(conv, staged(conv, case, grad)[0]))
        np.testing.assert_allclose(result, exact[grad], atol=1e-4, err_msg=grad)


@each_machine
@pytest.mark.parametrize(
    ("grad", "case"),
    [
        ("forward", Case((1, 1, 30, 140), (1, 1, 30, 129))),
        ("weight", Case((300, 1, 32, 32), (1, 1, 16, 16))),
    ],
)
def test_long_sums_of_equal_terms_keep_their_accuracy(arch, grad, case):
    conv, reference = conv_class(arch)(), Reference(case)
    conv = forced(conv, staged(conv, case, grad)[0])
    x, w, _, g = (np.full_like(a, v) for a, v in zip(case.arrays(), (0.7, 1, 1, 1), strict=True))
    if grad == "forward":
        assert_close(conv.forward(x, w), reference.forward(x, w))
    else:
        assert_close(conv.grad_weight(x, w.shape, g), reference.grad_weight(x, g))
