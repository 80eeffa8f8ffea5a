"""Inf and NaN in the operands, as a gradient scaler makes them: where they end, and their cost."""

import numpy as np
import pytest
from cuda_support import candidates, conv_class, each_machine, each_target, sector_counts
from support import Case, forced
from support.nonfinite import check_nonfinite, spoilt_operands
from support.rough import run_pass

GRADS = ("forward", "input", "weight")


@each_target
@pytest.mark.parametrize("grad", GRADS)
def test_every_kernel_puts_them_where_the_sums_do(arch, dims, dtype, grad):
    sizes, taps = (1, 1, 1, 3, 4, 9)[-dims:], (1, 1, 1, 2, 3, 3)[-dims:]
    padding = tuple((k // 2, k - 1) for k in taps)
    for seed, (last, groups) in enumerate([(False, 1), (True, 1), (False, 8), (True, 8)]):
        shapes = (2, 8, *sizes), (8, 8 // groups, *taps)
        options = {"groups": groups, "dtype": dtype, "last": (last,) * 3}
        case = Case(*shapes, stride=1 + seed % 2, padding=padding, **options)
        conv = conv_class(arch)(**case.options)
        for number, name in candidates(conv, case, grad).items():
            if name.startswith("dense") == (groups == 1):
                operands = spoilt_operands(case, grad, seed + number)
                result = run_pass(forced(conv, number), case, grad, *operands)
                check_nonfinite(result, case, grad, operands, name)


@each_machine
@pytest.mark.parametrize("share", [1e-4, 1e-2, 1])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_long_sum_goes_on_until_its_whole_tile_is_nan(arch, share, value):
    case = Case((3, 4, 20, 20), (5, 4, 3, 3), padding=1)
    x, _, _, g = case.arrays()
    g[0, :4][np.random.default_rng(0).random(g[0, :4].shape) < share] = value
    g[0, 0, 0, 0] = value
    result = run_pass(forced(conv_class(arch)(padding=1), 1), case, "weight", x, g)
    check_nonfinite(result, case, "weight", (x, g))
    assert np.isfinite(result[4]).all()


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("grad", GRADS)
def test_no_operand_is_read_again(grad, groups):
    case = Case((2, 16, 14, 14), (16, 16 // groups, 3, 3), padding=1, groups=groups)
    conv, fetched = conv_class("sm_80")(**case.options), []
    spoilt = spoilt_operands(case, grad, 0)
    for operands in ([np.ones_like(operand) for operand in spoilt], spoilt):
        before = sector_counts(2, "float32")
        run_pass(conv, case, grad, *operands)
        fetched.append((sector_counts(2, "float32") - before)[0])
    assert 0 < fetched[1] <= 1.1 * fetched[0]  # a sector counts again after a barrier
