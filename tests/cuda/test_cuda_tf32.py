"""float32 on the tensor cores: only where it is asked for, and within its own bound."""

import pickle

import numpy as np
import pytest
from cuda_support import candidates, conv_class, each_machine
from support import Case, assert_close, forced
from support.checks import error
from support.nonfinite import check_nonfinite, spoilt_operands
from support.reference import wide
from support.rough import OPERANDS, exact_pass, run_pass

import convgen
from convgen.compiler import on_demand
from convgen.compiler.plan.spec import Variant

GRADS = ("forward", "input", "weight")


def dense_kernels(arch, grad):
    for last in (False, True):
        case = Case((2, 40, 6, 12), (36, 40, 3, 3), padding=1, last=(last,) * 3)
        conv = conv_class(arch)(padding=1, tf32=True)
        for number, name in candidates(conv, case, grad).items():
            if name.startswith("dense"):
                yield case, forced(conv, number), name


@each_machine
@pytest.mark.parametrize("grad", GRADS)
def test_each_term_is_off_by_two_roundings_at_most(arch, grad):
    for case, conv, name in dense_kernels(arch, grad):
        x, w, _, g = case.arrays()
        operands = [(x, w, g)[place] for place in OPERANDS[grad]]
        result, exact = run_pass(conv, case, grad, *operands), exact_pass(case, grad, *operands)
        magnitudes = exact_pass(case, grad, *map(np.abs, operands))
        bound = 2**-10 * magnitudes + 1e-5 * np.abs(exact).max()
        assert (np.abs(wide(result) - exact) <= bound).all(), name
        assert error(result, exact) > 2e-5, f"{name} does not round"


@each_machine
@pytest.mark.parametrize("grad", GRADS)
def test_operands_that_tf32_holds_keep_the_float32_bound(arch, grad):
    for seed, (case, conv, name) in enumerate(dense_kernels(arch, grad)):
        operands = spoilt_operands(case, grad, seed)
        for operand in operands:
            operand[...] = operand.astype("float16")
        check_nonfinite(run_pass(conv, case, grad, *operands), case, grad, operands, name)


@each_machine
@pytest.mark.parametrize("tf32", [None, False])
def test_it_is_off_unless_asked_for(arch, tf32):
    case = Case((2, 40, 6, 12), (36, 40, 3, 3))
    x, w, _, _ = case.arrays()
    assert_close(conv_class(arch)(tf32=tf32).forward(x, w), exact_pass(case, "forward", x, w))


def test_only_float32_on_a_gpu_has_libraries_of_its_own():
    def differs(target, dtype):
        kind = (target, 2, dtype, Variant("input"))
        return on_demand.spec_for(*kind, True).name != on_demand.spec_for(*kind, False).name

    assert differs("cuda", "float32") and differs("cuda", "complex64")
    assert not differs("cuda", "float16") and not differs("cpu", "float32")


def test_it_is_an_option_like_the_others():
    conv = pickle.loads(pickle.dumps(convgen.Conv(2, tf32=True)))
    assert (conv.tf32, repr(conv)) == (True, "Conv(stride=2, tf32=True)")
    with pytest.raises(TypeError, match="tf32"):
        convgen.Conv(tf32="no")
