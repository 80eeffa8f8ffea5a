"""Everything that `lax.conv_general_dilated` takes, to second order."""

import jax
import numpy as np
import pytest
from jax import lax
from support import xla_cases
from support.checks import assert_close

import convgen.jax
from convgen.jax import _lowering, _readings


def seeds(quick, start):
    slow = (
        pytest.param(seed, marks=pytest.mark.slow) for seed in range(start + quick, start + 150)
    )
    return [*range(start, start + quick), *slow]


def ours(case, first, second):
    with convgen.jax.enabled():
        results = jax.block_until_ready(jax.jit(xla_cases.two_orders(case.conv))(first, second))
    assert all(entry.kernel for entry in convgen.jax.report())
    assert convgen.jax.report() or not any(map(np.any, jax.tree.leaves(results)))
    return results


def padded_first(case):
    """The same convolution in two steps. XLA's own is wrong where paddings cancel, as (2, -2)."""
    options = case.options
    widths = [(0, 0, 0)] * len(case.lhs)
    axes = options["dimension_numbers"].lhs_spec[2:]
    for axis, ends, step in zip(axes, options["padding"], options["lhs_dilation"], strict=True):
        widths[axis] = (*ends, step - 1)
    rest = options | {"padding": "VALID", "lhs_dilation": None}
    return lambda lhs, rhs: lax.conv_general_dilated(lax.pad(lhs, 0.0, widths), rhs, **rest)


@pytest.mark.parametrize("seed", seeds(8, start=0))
def test_against_stock_jax(seed, agree):
    case = xla_cases.draw(seed)
    arrays = case.arrays(), case.arrays(seed=1)
    theirs = jax.jit(xla_cases.two_orders(padded_first(case)))(*arrays)
    agree(ours(case, *arrays), theirs, floor=1.0, what=case)


def check_exactly(case, dtype):
    arrays = case.arrays(dtype), case.arrays(dtype, seed=1)
    results, exact = ours(case, *arrays), xla_cases.exact_two_orders(case, *arrays)
    # The last is a sum of two results, which a half type rounds once more.
    count = 5 if arrays[0][0].itemsize == 2 else 6
    for result, expected in list(zip(*map(jax.tree.leaves, (results, exact)), strict=True))[:count]:
        assert_close(jax.device_get(result), expected, dtype, 1.0, case)


@pytest.mark.parametrize("seed", seeds(12, start=1000))
def test_each_of_the_six_readings_gives_the_definition(seed, monkeypatch):
    monkeypatch.setattr(_lowering, "read", lambda c: _readings.readings(c, seed % 3)[seed // 3 % 2])
    check_exactly(xla_cases.draw(seed), "float32")


@pytest.mark.parametrize("seed", seeds(2, start=2000)[:20])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
def test_other_dtypes(dtype, seed):
    with jax.enable_x64():
        check_exactly(xla_cases.draw(seed, dims=2), dtype)


def test_windows_that_all_lie_in_the_padding_give_zeros():
    with convgen.jax.enabled():
        x, w = np.ones((1, 17, 2, 5), "float32"), np.ones((18, 17, 1, 1), "float32")
        found = lax.conv_general_dilated(x, w, (1, 2), ((-2, 1), (3, -1)))
    np.testing.assert_array_equal(found, np.zeros((1, 18, 1, 4), "float32"), strict=True)
    assert not convgen.jax.report()


@pytest.mark.parametrize("samples", [1, 2, 9, 40])
@pytest.mark.parametrize(("taps", "inputs", "outputs"), [(1, 1, 4), (1, 3, 1), (3, 1, 4)])
def test_per_sample_gradients_of_a_flax_weight(samples, taps, inputs, outputs):
    """The samples may outnumber the weights of an output channel."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((samples, 1, 6, 6, inputs), "float32")
    w = rng.standard_normal((taps, taps, inputs, outputs), "float32")
    g = rng.standard_normal((samples, 1, 7 - taps, 7 - taps, outputs), "float32")

    def loss(w, x, g):
        numbers = ("NHWC", "HWIO", "NHWC")
        return (lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, numbers) * g).sum()

    with convgen.jax.enabled():
        found = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))(w, x, g)
    assert all(entry.kernel for entry in convgen.jax.report())
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (taps, taps), (2, 3))
    assert_close(np.asarray(found), np.einsum("snhwikl,snhwo->sklio", windows, g), "float32", 1.0)


@pytest.mark.parametrize("seed", seeds(6, start=3000))
def test_under_vmap(seed):
    """Each of the three arrays is mapped or shared, and most calls have one sample."""
    rng = np.random.default_rng(seed)
    case, count = xla_cases.draw(seed, batches=(1, 1, 1, 2)), int(rng.choice([2, 3, 8, 25]))
    axes = tuple(0 if mapped else None for mapped in rng.permutation([1, *rng.integers(2, size=2)]))
    drawn = [case.arrays(seed=number) for number in range(count)]
    each = [
        tuple(drawn[number if axis == 0 else 0][n] for n, axis in enumerate(axes))
        for number in range(count)
    ]
    arrays = [np.stack(it) if axis == 0 else it[0] for axis, *it in zip(axes, *each, strict=True)]

    def first_order(lhs, rhs, cotangent):
        result, back = jax.vjp(case.conv, lhs, rhs)
        return result, *back(cotangent)

    with convgen.jax.enabled():
        results = jax.block_until_ready(jax.jit(jax.vmap(first_order, axes))(*arrays))
    assert all(entry.kernel for entry in convgen.jax.report())
    for number in (0, count - 1):
        exact = jax.tree.leaves(xla_cases.exact_two_orders(case, each[number], each[number]))
        for result, expected in zip(results, exact, strict=False):
            assert_close(np.asarray(result[number]), expected, "float32", 1.0, case)
