"""Layers with 4 to 6 axes, where PyTorch has no answer: adjoints and finite differences."""

import numpy as np
import pytest
from support import check_case, random_case

from convgen import Conv

pytestmark = [
    pytest.mark.parametrize("seed", range(6)),
    pytest.mark.parametrize(
        "dims", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (5, 6))]
    ),
]


@pytest.fixture
def case(dims, seed):
    return random_case(seed, dims, dtype="float64", channels=3, transposed=bool(seed % 2))


def test_forward_is_the_sum(case):
    check_case(Conv, case, ["forward"])


def test_each_gradient_is_an_adjoint(case):
    conv = Conv(**case.options)
    x, w, b, g = case.arrays()
    grads = conv.backward(x, w, g)
    output = conv.forward(x, w, output_size=case.output_size)
    with_bias = conv.forward(x, w, b, output_size=case.output_size)
    assert np.vdot(x, grads.input) == pytest.approx(np.vdot(output, g), abs=1e-9)
    assert np.vdot(w, grads.weight) == pytest.approx(np.vdot(output, g), abs=1e-9)
    assert np.vdot(b, grads.bias) == pytest.approx(np.vdot(with_bias - output, g), abs=1e-9)


def test_backward_by_finite_differences(case):
    conv = Conv(**case.options)
    *point, g = case.arrays()

    def loss(x, w, b):
        return np.vdot(conv.forward(x, w, b, output_size=case.output_size), g)

    assert_slopes(loss, point, conv.backward(*point[:2], g))


def test_double_backward_by_finite_differences(case):
    conv = Conv(**case.options)
    x, w, _, g = case.arrays()
    ggs = case.arrays(seed=1)[:3]

    def loss(x, w, g):
        return sum(map(np.vdot, ggs, conv.backward(x, w, g)))

    assert_slopes(loss, (x, w, g), conv.double_backward(x, w, g, *ggs))


def assert_slopes(loss, point, grads):
    """The loss is linear in each argument, so a central difference is exact at any step."""
    rng = np.random.default_rng(2)
    for index, grad in enumerate(grads):
        step = rng.standard_normal(grad.shape)
        ahead, behind = (
            loss(*point[:index], point[index] + sign * step, *point[index + 1 :])
            for sign in (1, -1)
        )
        assert (ahead - behind) / 2 == pytest.approx(np.vdot(grad, step), abs=1e-8)
