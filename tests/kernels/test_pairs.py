"""bfloat16 in pairs: on a plain stand-in for the dot product, and as this processor runs it."""

from dataclasses import replace

import numpy as np
import pytest
from candidates import candidates, check_all_kernels
from support import Case, random_case

import convgen
from convgen.compiler.on_demand import OnDemand


class _StandIn(OnDemand):
    def _for_machine(self, spec):
        return replace(spec, emulate=True)


class StandInConv(convgen.Conv):
    _source = _StandIn()


CLASSES = pytest.mark.parametrize(
    "conv_class", [StandInConv, convgen.Conv], ids=["stand-in", "own"]
)
ORDERS = pytest.mark.parametrize("last", [(False,) * 3, (True,) * 3], ids=["first", "last"])
PAIRED = ("weight", "dense, in pairs")


@pytest.mark.parametrize(
    "dims", [pytest.param(n, marks=[pytest.mark.slow] * (n != 2)) for n in (1, 2, 3)]
)
def test_random_cases(dims):
    ran = set()
    for seed in range(60):
        case = random_case(seed, dims, dtype="bfloat16", channels=(6, 20, 40)[seed % 3])
        ran |= check_all_kernels(case, StandInConv, algorithm="direct")
    assert PAIRED in ran


CASES = {
    "rounded in the tile": Case((2, 64, 6, 8), (80, 64, 1, 1)),
    "odd planes": Case((3, 34, 7, 7), (48, 34, 1, 1)),
    "odd channels": Case((1, 67, 5, 16), (33, 67, 1, 1)),
    "sums of several blocks": Case((1, 600, 4, 8), (32, 600, 1, 1)),
    "heavy": Case((1, 131, 5, 5), (150, 131, 3, 3), padding=1),
    "many boxes": Case((1, 32, 61, 67), (16, 32, 3, 3), stride=(2, 1), padding=2, dilation=2),
    "one row": Case((1, 18, 1, 2101), (16, 18, 1, 5), stride=3, padding=(0, 4)),
    "far taps": Case((1, 16, 1, 3001), (16, 16, 1, 3), padding=(0, 700), dilation=700),
    "stem": Case((3, 3, 37, 41), (16, 3, 7, 7), stride=2, padding=3),
    "small groups": Case((2, 24, 9, 16), (36, 4, 3, 3), padding=1, groups=6),
    "pointwise groups": Case((2, 24, 4, 16), (36, 4, 1, 1), groups=6),
    "upsampling": Case((2, 32, 5, 6), (32, 16, 2, 2), stride=2, transposed=True),
}


@CLASSES
@ORDERS
@pytest.mark.parametrize("name", CASES)
def test_each_way_of_pairing(conv_class, last, name):
    case = replace(CASES[name], dtype="bfloat16", last=last)
    ran = check_all_kernels(case, conv_class, algorithm="direct", threads=3)
    assert PAIRED in ran or conv_class is convgen.Conv


@CLASSES
@pytest.mark.parametrize("seed", range(12))
def test_the_zero_that_completes_a_pair_spreads_no_infinity(conv_class, seed):
    case = random_case(seed, 2, dtype="bfloat16", padding_mode="zeros")
    x, w, _, g = (np.abs(array) + array.dtype.type(1) for array in case.arrays())
    random = np.random.default_rng(seed)
    for array in (x, w, g):
        array.flat[random.integers(array.size)] = np.inf
    passes = {
        "forward": lambda conv, x, w, g: conv.forward(x, w, output_size=case.output_size),
        "input": lambda conv, x, w, g: conv.grad_input(x.shape, w, g),
        "weight": lambda conv, x, w, g: conv.grad_weight(x, w.shape, g),
    }
    single = convgen.Conv(**case.options, algorithm="direct")
    for grad, run in passes.items():
        expected = run(single, *(array.astype(np.float32) for array in (x, w, g)))
        for kernel, conv in candidates(
            replace(case, last=(False,) * 3), grad, conv_class, algorithm="direct"
        ):
            found = run(conv, *map(np.ascontiguousarray, (x, w, g))).astype(np.float32)
            np.testing.assert_allclose(found, expected, rtol=2**-7, err_msg=f"{grad}, {kernel}")


@CLASSES
def test_arrays_may_start_in_the_middle_of_a_pair(conv_class):
    case = replace(CASES["rounded in the tile"], dtype="bfloat16", last=(True,) * 3)
    x, w, _, g = case.arrays()

    def shifted(array):
        memory = np.empty(array.size + 1, array.dtype)[1:]
        moved = np.lib.stride_tricks.as_strided(memory.view(np.uint16), array.shape, array.strides)
        moved[...] = array.view(np.uint16)
        return moved.view(array.dtype)

    conv = conv_class()
    found = conv.forward(shifted(x), shifted(w), out=shifted(g))
    assert found.tobytes() == conv.forward(x, w).tobytes()
