"""Everything that `lax.conv_general_dilated` takes, to second order."""

import jax
import pytest
from jax import lax
from support import xla_cases
from support.checks import assert_close

import convgen.jax
from convgen.jax import _lowering, _readings

#: The one reason to leave any of these to XLA.
NOTHING_TO_DO = "all of its windows lie in the padding"


def seeds(quick, start):
    slow = (
        pytest.param(seed, marks=pytest.mark.slow) for seed in range(start + quick, start + 150)
    )
    return [*range(start, start + quick), *slow]


def ours(case, first, second):
    with convgen.jax.enabled():
        results = jax.block_until_ready(jax.jit(xla_cases.two_orders(case.conv))(first, second))
    assert all(entry.kernel or entry.left == NOTHING_TO_DO for entry in convgen.jax.report())
    assert convgen.jax.report()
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
