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
@pytest.mark.parametrize("channels, groups", [(1, 1), (2, 2), (8, 1), (16, 4), (32, 32)])
def test_a_weight_gradient_of_ten_million_terms(channels, groups, last):
    size = min(10_000_000, 20_000_000 // channels)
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
        Case((1, 8, 2241), (8, 1, 2240), groups=8),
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


@pytest.mark.parametrize(
    "grad, case",
    [
        ("input", Case((16, 16, 3, 3, 3), (64, 16, 3, 3, 3))),
        ("input", Case((16, 16, 3, 3), (4096, 16, 3, 3))),
        ("input", Case((4, 16, 4, 4, 4), (1024, 16, 3, 3, 3))),
        ("forward", Case((1, 2048, 8, 8, 8), (16, 2048, 3, 3, 3), padding=1)),
        ("forward", Case((4, 4096, 2, 2), (16, 4096, 3, 3), padding=4, dilation=2)),
        ("forward", Case((16, 64, 1, 1, 1), (16, 64, 5, 5, 5), stride=2, padding=4)),
        ("weight", Case((512, 16, 1, 1, 1), (16, 16, 3, 3, 3), padding=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "x".join(map(str, value.input)),
)
def test_winograd_where_few_taps_reach_a_result_or_sums_are_long(grad, case):
    one = Case(
        **vars(case) | {"input": (1, 1, *case.input[2:]), "weight": (1, 1, *case.weight[2:])}
    )
    shapes = (case.input, case.weight, Reference(case).output_shape)
    x, w, g = (np.ones((1, 1, *shape[2:])) for shape in shapes)
    run, counts = {
        "forward": (
            lambda conv, x, w, g: conv.forward(x, w),
            Reference(one).forward(x, w) * case.weight[1],
        ),
        "input": (
            lambda conv, x, w, g: conv.grad_input(x.shape, w, g),
            Reference(one).grad_input(w, g) * case.weight[0],
        ),
        "weight": (
            lambda conv, x, w, g: conv.grad_weight(x, w.shape, g),
            Reference(one).grad_weight(x, g) * case.input[0],
        ),
    }[grad]
    for kernel, conv in candidates(case, grad, algorithm="winograd"):
        for value in np.random.default_rng(0).uniform(1, 2, 4).astype("float32"):
            result = run(conv, *(constant(shape, value, False) for shape in shapes))
            exact = np.broadcast_to(counts * float(value) ** 2, result.shape)
            assert_close(result, exact, what=kernel)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 33, 70, 1100])
@pytest.mark.parametrize("batch, size", [(1, 1), (700, 5), (2, 4099)])
def test_bias_gradients_of_every_layout(batch, channels, size, last):
    g = in_order(np.random.default_rng(0).random((batch, channels, size), "float32"), last)
    assert_close(convgen.Conv().grad_bias(g), g.sum((0, 2), "float64"))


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
        Case((1, 35, 5, 6), (35, 1, 3, 3), stride=(1, 2), padding=1, groups=35, last=(True,) * 3),
        Case((1, 20, 5, 6), (20, 4, 3, 3), padding=1, groups=5, last=(True,) * 3),
        Case((1, 24, 5, 6), (24, 8, 2, 3), stride=(2, 1), padding=1, groups=3),
    ],
    ids=["dense", "thin", "depthwise", "stencil", "groups of 4", "groups of 8"],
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
