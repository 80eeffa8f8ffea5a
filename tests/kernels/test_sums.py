"""Accuracy of long sums, and which results a NaN or an infinity may reach."""

import numpy as np
import pytest
from candidates import candidates
from support import Case, Reference, assert_close, in_order

import convgen

#: Equal terms whose running float32 sum drifts, because each addition rounds the same way.
TERMS = (0.1, 1 / 3, 1.7000001)


def constant(shape, value, last, dtype="float32"):
    return in_order(np.full(shape, value, dtype), last)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels, groups", [(1, 1), (2, 2), (8, 1)])
def test_a_weight_gradient_of_ten_million_terms(channels, groups, last):
    size = 10_000_000 if channels < 8 else 2_000_000
    weight = (channels, channels // groups, 3)
    case = Case((1, channels, size + 2), weight, groups=groups, last=(last,) * 3)
    x, g = constant(case.input, 1, last), constant((1, channels, size), TERMS[0], last)
    total = size * float(g[0, 0, 0])
    for kernel, conv in candidates(case, "weight"):
        assert_close(conv.grad_weight(x, weight, g), np.full(weight, total), what=kernel)
    assert_close(convgen.Conv().grad_bias(g), np.full(channels, total))


@pytest.mark.parametrize("value", TERMS)
@pytest.mark.parametrize(
    "case",
    [
        Case((1, 4096, 4), (16, 4096, 3)),
        Case((1, 16384, 2), (16, 16384, 1)),
        Case((1, 1_000_000, 1), (1, 1_000_000, 1)),
        Case((1, 1, 300_003), (1, 1, 300_000)),
        Case((1, 600, 40, 40), (1, 600, 39, 15)),
        Case((1, 4, 101, 101), (4, 1, 100, 100), groups=4),
        Case((1, 64, 8, 8, 8), (16, 64, 3, 3, 3)),
    ],
    ids=lambda case: "x".join(map(str, case.weight)),
)
def test_a_forward_pass_of_many_equal_terms(case, value):
    x, w = constant(case.input, 1, False), constant(case.weight, value, False)
    total = w[0].size * float(w.flat[0])
    for kernel, conv in candidates(case, "forward"):
        result = conv.forward(x, w)
        assert_close(result, np.full(result.shape, total), what=kernel)


def test_wide_replicated_padding_folds_accurately():
    conv = convgen.Conv(padding=500_000, padding_mode="replicate")
    g = constant((1, 1, 1_000_002), TERMS[0], False)
    result = conv.grad_input((1, 1, 2), np.ones((1, 1, 1), "float32"), g)
    assert_close(result, np.full((1, 1, 2), 500_001 * float(g.flat[0])))


def test_a_long_sum_that_overflows_is_infinite_and_not_nan():
    g = constant((1, 2, 3_000_000), 1, False)
    g[0, 0, 5] = np.inf
    assert convgen.Conv().grad_bias(g).tolist() == [np.inf, 3_000_000]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(
    "case",
    [
        Case((2, 20, 6, 7), (18, 20, 3, 3), padding=1),
        Case((2, 2, 7, 7), (3, 2, 3, 3), stride=2, padding=2),
        Case((2, 5, 6, 9), (5, 1, 3, 3), padding=(1, 0), groups=5),
    ],
    ids=["dense", "thin", "depthwise"],
)
def test_a_direct_kernel_spreads_a_nan_only_to_what_it_touches(case, poison):
    reference = Reference(case)
    x, w, _, g = case.arrays()
    passes = {
        "forward": ((x, w), lambda c, a, b: c.forward(a, b), lambda a, b: reference.forward(a, b)),
        "input": ((w, g), lambda c, a, b: c.grad_input(x.shape, a, b), reference.grad_input),
        "weight": (
            (x, g),
            lambda c, a, b: c.grad_weight(a, w.shape, b, out=np.zeros_like(w), accumulate=True),
            reference.grad_weight,
        ),
    }
    for grad, (operands, ours, exact) in passes.items():
        for which, place in ((0, 0), (0, -1), (1, 0), (1, -1)):
            poisoned = [array.copy() for array in operands]
            poisoned[which].flat[place] = poison
            marks = [np.ones_like(array) for array in operands]
            marks[which] = 1.0 - np.isfinite(poisoned[which])
            touched = exact(*marks) > 0
            for kernel, conv in candidates(case, grad, algorithm="direct"):
                result = ours(conv, *poisoned)
                assert np.array_equal(~np.isfinite(result), touched), (grad, kernel, which, place)
                assert_close(result[~touched], exact(*operands)[~touched])
