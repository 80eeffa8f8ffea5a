"""Padding modes are `numpy.pad`'s at any width."""

import numpy as np
import pytest
from support import check_case
from support.reference import NUMPY_MODES
from support.wide import MODES, wide_cases

from convgen import Conv


@pytest.mark.parametrize("mode", MODES)
def test_every_pass_with_padding_wider_than_the_axis(mode):
    for case in wide_cases(mode):
        check_case(Conv, case)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_single_tap_is_numpy_pad(mode, size):
    x = np.arange(1, 3 * size + 1, dtype="float32").reshape(1, 1, size, 3)
    widths = [(13, 2), (4, 23)]
    found = Conv(padding=widths, padding_mode=mode).forward(x, np.ones((1, 1, 1, 1), "float32"))
    np.testing.assert_array_equal(found[0, 0], np.pad(x[0, 0], widths, NUMPY_MODES[mode]))


@pytest.mark.parametrize("mode", MODES)
def test_very_many_copies_fold_without_drift(mode):
    width, tenth = 300_000, np.float32(0.1)
    conv = Conv(padding=[0, width], padding_mode=mode)
    g = np.full((1, 1, 1, 2 * width + 3), tenth)
    found = conv.grad_input((1, 1, 1, 3), np.ones((1, 1, 1, 1), "float32"), g)
    copies = np.bincount(np.pad(np.arange(3), width, NUMPY_MODES[mode]))
    np.testing.assert_allclose(found.ravel(), copies * float(tenth), rtol=3e-7)
