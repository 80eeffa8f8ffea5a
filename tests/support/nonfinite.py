"""Operands with Inf and NaN in them, and where those must stand in a result."""

import numpy as np

from .checks import assert_close
from .reference import wide
from .rough import OPERANDS, exact_pass


def spoilt_operands(case, grad, seed):
    """A pass's two operands. One or both have a few values that are not finite, and some zeros."""
    rng, (x, w, _, g) = np.random.default_rng(seed), case.arrays()
    operands = [(x, w, g)[place] for place in OPERANDS[grad]]
    for operand, is_spoilt in zip(operands, [(1, 0), (0, 1), (1, 1)][seed % 3], strict=True):
        operand[rng.random(operand.shape) < 0.1] = 0
        if is_spoilt:
            spots = [0, operand.size - 1, *rng.integers(operand.size, size=2)]
            operand.flat[spots] = rng.choice([np.inf, np.inf, -np.inf, np.nan], len(spots))
    return operands


def check_nonfinite(result, case, grad, operands, what="", close=assert_close):
    """Padding is in no sum. Counting the terms of each sign tells what the others add up to."""
    first, second = map(wide, operands)

    def has_term(a, b):
        return exact_pass(case, grad, 1.0 * a, 1.0 * b) > 0

    def has_infinite_term(sign):
        # A zero or a NaN has both signs.
        found = False
        for of_first in (1, -1):
            a, b = ~(of_first * first < 0), ~(sign * of_first * second < 0)
            found |= has_term(a & ~np.isfinite(first), b) | has_term(a, b & ~np.isfinite(second))
        return found

    with np.errstate(invalid="ignore"):
        plus, minus, values = has_infinite_term(1), has_infinite_term(-1), wide(result)
    assert np.array_equal(np.isnan(values), plus & minus), what
    assert np.array_equal(np.isposinf(values), plus & ~minus), what
    assert np.array_equal(np.isneginf(values), minus & ~plus), what
    exact = exact_pass(case, grad, *(np.where(np.isfinite(a), a, 0) for a in (first, second)))
    close(result[~plus & ~minus], exact[~plus & ~minus], what=what)
