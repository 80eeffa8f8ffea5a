"""Scratch does not grow with the images, and offsets do not stop at 2^31."""

import math
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import Case, Reference, assert_close, plan_of, random_case

from convgen import Conv

MIB = 2**20


def scratch_bound(case, threads):
    return (64 + threads) * MIB + 10 * math.prod(case.weight) * 4


def large_cases(dims):
    """Random layers with zero padding, at a usual size and at ten times it along each axis."""
    rng = random.Random(dims)
    for _ in range(60):
        case = random_case(rng, dims, channels=rng.choice((8, 512)), padding_mode="zeros")
        case = replace(case, output_size=None)
        usual = (rng.choice((1, 32)), case.input[-dims - 1], *((4096, 112, 32)[dims - 1],) * dims)
        yield replace(case, input=usual)
        for axis in (0, *range(2, dims + 2)):
            for factor in (10, 1000):
                yield replace(case, input=(*usual[:axis], factor * usual[axis], *usual[axis + 1 :]))


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_planned_scratch_is_within_the_bound(dims):
    for case in large_cases(dims):
        for grad in ("forward", "input", "weight", "bias"):
            for threads in (1, 32):
                plan = plan_of(Conv(**case.options), case, grad, threads)
                assert plan.workspace <= scratch_bound(case, threads), (case, grad, threads, plan)


@pytest.mark.slow
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("groups", [1, 32])
def test_a_backward_allocates_only_its_results_and_scratch(groups, last):
    """Each array is larger than the bound, so one copy of any would show."""
    weight = (32, 32 // groups, 3, 3)
    case = Case((10, 32, 320, 320), weight, 1, ((2, 0), (0, 1)), groups=groups, last=(last,) * 3)
    x, w, _, g = case.arrays()
    assert x.nbytes > scratch_bound(case, 2)
    conv = Conv(**case.options, threads=2)
    conv.backward(x[:1], w, g[:1])
    tracemalloc.start()
    results = conv.backward(x, w, g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak - sum(result.nbytes for result in results) <= scratch_bound(case, 2)


CORNER = 32


def far_corner(array):
    return array[-1:, :, -CORNER:, -CORNER:]


def huge(shape, last, corner):
    """Zeros, which take no memory until they are written, but for the last few pixels."""
    order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
    array = np.zeros([shape[axis] for axis in order], corner.dtype).transpose(np.argsort(order))
    corner[..., : CORNER // 2, :] = corner[..., : CORNER // 2] = 0
    far_corner(array)[...] = corner
    return array


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "groups", "algorithm", "last"),
    [
        ((1, 16, 12288, 12288), 1, "direct", False),
        ((1, 16, 12288, 12288), 1, "winograd", True),
        ((1, 16, 12288, 12288), 16, "auto", False),
        ((2200, 16, 256, 256), 16, "auto", True),
        ((1, 1, 46400, 46400), 1, "auto", False),
    ],
    ids=str,
)
def test_arrays_of_more_than_two_billion_elements(shape, groups, algorithm, last):
    """Only the far corner is not zero, so the corner alone is the same problem. Needs 5 GiB."""
    assert math.prod(shape) > 2**31
    weight = (shape[1], shape[1] // groups, 3, 3)
    small = Case((1, shape[1], CORNER, CORNER), weight, padding=1, groups=groups, dtype="float16")
    small_x, w, _, small_g = small.arrays()
    x, g = huge(shape, last, small_x), huge(shape, last, small_g)
    conv, exact = Conv(**small.options, algorithm=algorithm), Reference(small)

    assert_close(conv.grad_weight(x, weight, g), exact.grad_weight(small_x, small_g))
    assert_close(conv.grad_bias(g), exact.grad_bias(small_g))
    out = np.empty_like(x)
    for run, expected in (
        (lambda: conv.forward(x, w, out=out), exact.forward(small_x, w)),
        (lambda: conv.grad_input(shape, w, g, out=out), exact.grad_input(w, small_g)),
    ):
        out.fill(np.nan)
        run()
        assert_close(far_corner(out), expected)
        far_corner(out)[...] = 0
        assert np.bitwise_or.reduce(out.view(np.uint16), axis=None) & 0x7FFF == 0
