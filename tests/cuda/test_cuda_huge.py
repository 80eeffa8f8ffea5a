"""Operands around the limits of 32-bit offsets, in the emulator.

A huge stride reads only three of the input's pixels, so a sparse file can hold it.
"""

import tempfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from cuda_support import emulated
from frozen_support import Library, Trial
from support import Case, assert_close
from support.rough import exact_pass

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("elements", [2**31 - 2**20, 2**32 - 2**20, 5 * 2**31]),
]


def huge_cases(elements):
    stride = elements // 64
    for last in (False, True):
        for groups in (1, 32):
            shapes = (1, 32, 2 * stride + 1), (32, 32 // groups, 1)
            yield Case(*shapes, stride, groups=groups, dtype="float16", last=(last,) * 3)


def check(folder, case, grad, run):
    small = replace(case, input=(1, 32, 3), stride=1)
    x, w, _, g = small.arrays()
    with tempfile.TemporaryFile(dir=folder) as file:
        spread = np.memmap(file, x.dtype, "w+", shape=case.input, order="CF"[case.last[0]])
    spread[..., :: case.stride] = x
    other = w if grad == "forward" else g
    exact = exact_pass(small, grad, x, other)
    assert_close(run(np.asarray(spread), other), exact, what=f"{grad} of {case}")


@pytest.mark.parametrize("number", range(4))
def test_general_kernels(tmp_path, elements, number):
    case = list(huge_cases(elements))[number]
    conv = emulated()(**case.options)
    check(tmp_path, case, "forward", conv.forward)
    check(tmp_path, case, "weight", lambda x, g: conv.grad_weight(x, case.weight, g))


def test_known_layers(tmp_path, elements):
    trials = [
        Trial(case, grad, "dense" if case.groups == 1 else "sliding")
        for case in huge_cases(elements)
        for grad in ("forward", "weight")
    ]
    library = Library(tmp_path, trials)
    for n, trial in enumerate(trials):
        check(tmp_path, trial.case, trial.grad, partial(library.run, n))
