"""The Toom-Cook matrices compute a correlation, and their proof can fail."""

from dataclasses import replace

import numpy as np
import pytest
import sympy

from convgen.compiler.symbolic.winograd import POINTS, multiply_out, prove, toom_cook

TILES = [(m, r) for m in range(1, 9) for r in range(1, 9) if m + r - 1 <= max(POINTS)]


@pytest.mark.parametrize(("outputs", "taps"), TILES)
def test_a_tile_is_exactly_a_correlation(outputs, taps):
    transform = toom_cook(outputs, taps)
    random = np.random.default_rng(0)
    x, w = random.integers(-99, 99, transform.alpha), random.integers(-99, 99, taps)
    products = (transform.filter * sympy.Matrix(w)).multiply_elementwise(
        transform.source * sympy.Matrix(x)
    )
    assert list(transform.result * products) == np.correlate(x, w).tolist()


def test_only_the_filter_has_entries_that_binary_cannot_hold():
    transform = toom_cook(4, 3)
    assert all(entry.q.bit_count() == 1 for entry in (*transform.source, *transform.result))


def test_multiplying_out_shows_the_correlation():
    assert [str(line.rhs) for line in multiply_out(toom_cook(2, 2))] == [
        "w_0*x_0 + w_1*x_1",
        "w_0*x_1 + w_1*x_2",
    ]


@pytest.mark.parametrize("name", ["source", "filter", "result"])
def test_the_proof_notices_a_wrong_entry(name):
    transform = toom_cook(4, 3)
    wrong = getattr(transform, name).as_mutable()
    wrong[1, 1] += sympy.Rational(1, 10**9)
    with pytest.raises(ArithmeticError):
        prove(replace(transform, **{name: wrong}))


@pytest.mark.parametrize(("outputs", "taps"), [(0, 3), (4, 0), (8, 3)])
def test_impossible_tiles_are_refused(outputs, taps):
    with pytest.raises(ValueError, match="no transform"):
        toom_cook(outputs, taps)
