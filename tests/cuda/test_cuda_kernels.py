"""Every CUDA kernel against the reference: in the emulator, and under `make test-gpu` on a GPU."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cuda_support import candidates, conv_class, each_machine, each_target, main_loop_counts
from support import PASSES, Case, Reference, assert_close, check_case, forced, plan_of, random_case

from convgen.compiler.emit.cuda.catalogue import catalogue
from convgen.compiler.plan.spec import Spec

FIRST, LAST = (False,) * 3, (True,) * 3
PRODUCTS = ("forward", "input", "weight")


def layer(dims, channels, size, taps, groups=1, **options):
    """A batch of 2. `size` and `taps` are those of the last axis, and the others are short."""
    outer = [(1, 1)] * (dims - 2) + [(2, 2)] * (dims > 1)
    sizes, kernel = zip(*outer, (size, taps), strict=True)
    padding = ((0, 0),) * (dims - 2) + ((1, 0),) * (dims > 1) + ((taps // 2,) * 2,)
    weight = (channels[1], channels[0] // groups, *kernel)
    return Case((2, channels[0], *sizes), weight, padding=padding, groups=groups, **options)


def first_candidate(conv, case, grad, pattern):
    """`conv`, held to the first kernel whose name matches."""
    names = candidates(conv, case, grad)
    return forced(conv, next(number for number in names if re.match(pattern, names[number])))


@each_target
def test_random_cases(arch, dims, dtype):
    """The cases of the CPU's tests, with the planner's own choices."""
    for seed in range(12 if arch else 100):
        passes = PASSES if seed % 4 == 0 or not arch else PASSES[:6]
        check_case(conv_class(arch), random_case(seed, dims, dtype=dtype), passes)


@pytest.mark.slow
@each_target
def test_random_cases_on_random_kernels(arch, dims, dtype):
    Conv = conv_class(arch)
    for seed in range(100, 200):
        case = random_case(seed, dims, dtype=dtype)
        for grad in PRODUCTS:
            count = plan_of(Conv(**case.options), case, grad).candidates
            check_case(Conv, case, [grad], candidate=seed % count + 1)


def multi_tile_cases(dims, dtype):
    """Dense cases have two or more tiles each way, and two pages of terms in some pass."""
    size, taps = (72, 7) if dims == 1 else (36, 3)
    for last in (LAST, FIRST):
        yield "dense", layer(dims, (48, 136), size, taps, dtype=dtype, last=last)
    for stride in (1, 2):
        strides = (1,) * (dims - 1) + (stride,)
        options = {"stride": strides, "dtype": dtype, "last": LAST}
        yield "depthwise", layer(dims, (136, 136), 27, 11, groups=136, **options)
        for taps in (3, 7, 19):
            yield "staged", layer(dims, (70, 70), 27, taps, groups=70, **options)


@each_target
def test_every_kernel_over_several_tiles_without_bank_conflicts(arch, dims, dtype):
    Conv, ran = conv_class(arch), set()
    has_tensor_cores = (arch, dtype) != ("sm_75", "bfloat16")
    for family, case in multi_tile_cases(dims, dtype):
        conv = Conv(**case.options)
        for grad in PRODUCTS:
            for number, name in candidates(conv, case, grad).items():
                if not name.startswith(family) or (name, grad == "weight") in ran:
                    continue
                ran.add((name, grad == "weight"))
                before = main_loop_counts(dims, dtype, arch) if arch else None
                check_case(Conv, case, [grad], candidate=number)
                if arch and re.match("dense|depthwise_pixels", name) and has_tensor_cores:
                    instructions, conflicts = main_loop_counts(dims, dtype, arch) - before
                    assert instructions > 0 and conflicts == 0, name
    units = catalogue(Spec("all", dims, "cuda"), dtype).units.values()
    assert {name for name, _ in ran} == {k.name for unit in units for k in unit if k.traits}


@each_machine
@pytest.mark.parametrize("last", [FIRST, LAST])
@pytest.mark.parametrize("edge", [-1, 0, 1])
def test_sizes_at_the_edges_of_tiles_and_pages(arch, last, edge):
    case = Case((1, 256 + edge, 1, 128 + edge), (64 + edge, 256 + edge, 1, 1), last=last)
    check_case(conv_class(arch), case, PRODUCTS)


@each_machine
@pytest.mark.parametrize(
    "case",
    [
        Case((1, 130, 4, 4), (12, 130, 3, 3), padding=1),  # the forward pass is split
        Case((1, 12, 5, 5), (600, 12, 3, 3), stride=2, padding=1, last=LAST),  # by phase too
        Case((2, 9, 40, 30), (12, 9, 2, 2), padding=1, padding_mode="reflect"),
        Case((2, 2, 90, 100), (2, 1, 3, 3), groups=2),
        Case((1, 9, 9, 12), (9, 9, 4, 5), stride=(3, 4)),  # more phases than a launch takes
        Case((1, 2, 3, 3), (2, 2, 1, 1), stride=9, padding=4),  # windows on the padding only
        Case((1, 9, 2, 2), (9, 9, 130, 66), padding=(64, 32)),  # guards too long for 32 bits
        Case((2, 3, 6, 7), (4, 3, 3, 2), dtype="complex64"),
    ],
)
def test_special_plans(arch, case):
    check_case(conv_class(arch), case, PASSES[:6] if case.weight[-1] < 9 else ["forward"])


@each_machine
def test_the_known_traps(arch):
    cases = json.loads((Path(__file__).parents[1] / "python" / "cases.json").read_text())
    for fields in cases:
        if len(fields["weight"]) == 4 and "dtype" not in fields:
            del fields["shows"]
            check_case(conv_class(arch), Case(**fields), PASSES[:6])


def off_by_one(array):
    """A copy with the same strides, one element past a 16-byte boundary."""
    memory = np.empty(array.size + 16, array.dtype)
    start = -memory.ctypes.data % 16 // array.itemsize + 1
    copy = np.lib.stride_tricks.as_strided(memory[start:], array.shape, array.strides)
    copy[...] = array
    return copy


@each_target
@pytest.mark.parametrize("groups", [1, 16])
def test_misaligned_arrays_give_the_same_bits(arch, dims, dtype, groups):
    case = layer(dims, (16, 16), 40, 3, groups=groups, dtype=dtype, last=LAST)
    conv, (x, w, _, g) = conv_class(arch)(**case.options), case.arrays()
    runs = {
        "forward": lambda c, x, w, g: c.forward(x, w, out=g),
        "input": lambda c, x, w, g: c.grad_input(x.shape, w, g, out=x),
        "weight": lambda c, x, w, g: c.grad_weight(x, w.shape, g, out=w),
    }
    for grad, run in runs.items():
        pattern = "dense.*vector.*vector" if groups == 1 else "depthwise.*vector"
        vectorised = first_candidate(conv, case, grad, pattern)
        aligned = run(vectorised, *(array.copy("K") for array in (x, w, g)))
        assert run(vectorised, *map(off_by_one, (x, w, g))).tobytes() == aligned.tobytes()


@each_machine
@pytest.mark.parametrize("spoilt", [0, 1])
@pytest.mark.parametrize("grad", PRODUCTS)
def test_an_infinity_reaches_only_what_it_touches(arch, grad, spoilt):
    """Neither padding, nor a tile's or a strip's excess, may turn it into a NaN."""
    case = Case((1, 3, 5, 6), (5, 3, 3, 2), stride=(1, 2), padding=1)
    conv, reference, (x, w, _, g) = conv_class(arch)(**case.options), Reference(case), case.arrays()
    operands, exact, run = {
        "forward": ([x, w], reference.forward, lambda c, x, w: c.forward(x, w)),
        "input": ([w, g], reference.grad_input, lambda c, w, g: c.grad_input(x.shape, w, g)),
        "weight": ([x, g], reference.grad_weight, lambda c, x, g: c.grad_weight(x, w.shape, g)),
    }[grad]
    marks = [np.ones_like(operand) for operand in operands]
    marks[spoilt][...] = 0
    marks[spoilt][0, 0, 0, 0] = 1
    touched, expected = exact(*marks) != 0, exact(*operands)
    operands[spoilt][0, 0, 0, 0] = np.inf
    for number, name in candidates(conv, case, grad).items():
        result = run(forced(conv, number), *operands)
        assert np.array_equal(np.isinf(result), touched), name
        assert_close(result[~touched], expected[~touched], what=name)


def constant_error(conv, case, grad):
    """Equal terms round the same way each time. A running sum of these is out by 3e-5 or more."""
    x, w, _, g = (np.full_like(array, 1) for array in case.arrays())
    (x if grad == "forward" else g)[...] = 0.7
    reference = Reference(case)
    result, exact = {
        "forward": lambda: (conv.forward(x, w), reference.forward(x, w)),
        "input": lambda: (conv.grad_input(x.shape, w, g), reference.grad_input(w, g)),
        "weight": lambda: (conv.grad_weight(x, w.shape, g), reference.grad_weight(x, g)),
        "bias": lambda: (conv.grad_bias(g), reference.grad_bias(g)),
    }[grad]()
    return np.abs(result / np.where(exact == 0, 1, exact) - (exact != 0)).max()


@each_machine
@pytest.mark.parametrize(
    ("grad", "case", "family"),
    [
        # So many phases that the sum is not split, though only one has a pixel.
        ("input", Case((1, 1, 1, 1), (8192, 1, 1, 129), stride=129, padding=(0, 64)), "dense"),
        ("forward", Case((1, 8192, 1, 1), (1, 8192, 1, 1)), "depthwise"),
        ("weight", Case((1, 1, 1000, 1000), (1, 1, 1, 1)), "depthwise"),
        ("bias", Case((1, 1, 1000, 1000), (1, 1, 1, 1)), "sum_channels"),
    ],
)
def test_long_sums_keep_their_accuracy(arch, grad, case, family):
    conv = conv_class(arch)(**case.options)
    assert constant_error(first_candidate(conv, case, grad, family), case, grad) < 1e-5


@each_machine
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_round_once(arch, dtype):
    """The bias, the parts and folded padding all join the sum before it is rounded."""
    dims, arch = (3, arch) if dtype == "float16" else (1, arch and "sm_75")
    case = layer(dims, (600, 9), 4, 3, dtype=dtype, padding_mode="circular")
    case = replace(case, weight=(600, 9, *case.weight[2:]), transposed=True)
    x, w, b, _ = (np.round(array.astype("float32")).astype(dtype) for array in case.arrays())
    x = (abs(x) * x.dtype.type(5)).astype(dtype)
    result = conv_class(arch)(**case.options).forward(x, abs(w), b)
    assert np.array_equal(result, Reference(case).forward(x, abs(w), b).astype(dtype))


@each_machine
@pytest.mark.parametrize("taps", [1, 3])
def test_a_c_caller_may_accumulate_a_transposed_forward_with_a_bias(arch, taps):
    """With one tap, the stride leaves positions that get the bias alone."""
    case = Case((1, 9, 3, 4), (9, 10, taps, taps), stride=2, transposed=True)
    Conv, (x, w, b, g) = conv_class(arch), case.arrays()

    class Accumulating(type(Conv._source)):
        def kernel(self, library, request, device, threads):
            return super().kernel(library, replace(request, accumulate=True), device, threads)

    conv = type("Conv", (Conv,), {"_source": Accumulating(arch, bool(arch))})(**case.options)
    assert_close(conv.forward(x, w, b, out=g.copy()), Reference(case).forward(x, w, b) + g)


def test_a_strided_input_gradient_multiplies_no_inserted_zeros():
    """It takes the forward pass's work. With zeros inserted it would take four times that."""
    case = Case((1, 32, 32, 32), (32, 32, 3, 3), stride=2, padding=1, last=LAST)
    Conv, work = conv_class("sm_80"), {}
    for grad in ("forward", "input"):
        before = main_loop_counts(2, "float32")
        check_case(Conv, case, [grad], candidate=1)
        work[grad] = (main_loop_counts(2, "float32") - before)[0]
    assert 0 < work["input"] == work["forward"]


def test_arrays_of_more_than_2_to_the_31_elements():
    """The windows lie far apart, so that the emulator touches little of the image."""
    side, stride = 66_000, 32_999
    x = np.zeros((1, 1, 1, side, side), "float16")
    case = Case((1, 1, 1, 6, 6), (9, 1, 1, 2, 2), stride=2, dtype="float16")
    (small, w, _, g), reference = case.arrays(), Reference(case)
    near = (np.arange(3)[:, None] * stride + np.arange(2)).ravel()
    x[..., near[:, None], near] = small
    conv, large = conv_class("sm_80")(stride=stride), replace(case, input=x.shape)
    for grad in ("forward", "weight"):
        for number, name in candidates(conv, large, grad).items():
            assert "wide" in name
            if grad == "forward":
                assert_close(forced(conv, number).forward(x, w), reference.forward(small, w))
            else:
                result = forced(conv, number).grad_weight(x, w.shape, g)
                assert_close(result, reference.grad_weight(small, g))


@each_machine
@pytest.mark.parametrize("last", [FIRST, LAST])
@pytest.mark.parametrize("far", [2**22, 2**27, 2**31 - 1])
def test_taps_far_out_in_the_padding(arch, far, last):
    """Only the middle row of taps meets the image, and the others' offsets outgrow 32 bits."""
    near = Case((2, 8, 4, 8), (8, 8, 3, 3), padding=(4, 1), dilation=(4, 1), last=last)
    case = replace(near, padding=(far, 1), dilation=(far, 1))
    conv, (x, w, _, g) = conv_class(arch)(**case.options), near.arrays()
    reference = Reference(near)
    for grad, exact, run in (
        ("forward", reference.forward(x, w), lambda c: c.forward(x, w)),
        ("input", reference.grad_input(w, g), lambda c: c.grad_input(x.shape, w, g)),
        ("weight", reference.grad_weight(x, g), lambda c: c.grad_weight(x, w.shape, g)),
    ):
        for family in ("dense", "depthwise"):
            assert_close(run(first_candidate(conv, case, grad, family)), exact, what=family)


@pytest.mark.parametrize("last", [FIRST, LAST])
@pytest.mark.parametrize(
    "case",
    [
        Case((4096, 64, 2048, 2048), (64, 64, 3, 3), padding=1),
        Case((1, 4096, 8, 8), (4096, 4096, 3, 3), padding=1),
        Case((512, 1024, 300, 300), (1024, 1, 31, 31), groups=1024),
        Case((2, 200_000, 9, 9), (200_000, 2, 3, 3), groups=100_000),
    ],
)
def test_scratch_is_bounded_for_every_candidate(case, last):
    conv, case = conv_class("sm_80")(**case.options), replace(case, last=last)
    bound = 256 * 2**20 + 10 * 4 * np.prod(case.weight)
    for grad, per_sample in (*((grad, False) for grad in (*PRODUCTS, "bias")), ("weight", True)):
        count = plan_of(conv, case, grad, per_sample=per_sample).candidates
        for number in range(count + 1):
            plan = plan_of(forced(conv, number), case, grad, per_sample=per_sample)
            assert plan.workspace <= bound, plan


def test_plans_name_a_suitable_kernel_and_its_source():
    def kernel(grad, *shapes, **options):
        case = Case(*shapes, padding=1, **options)
        plan = plan_of(conv_class("sm_80")(**case.options), case, grad)
        assert plan.source.exists() and plan.reason and plan.tasks >= 128
        assert (plan.algorithm, plan.target) == ("direct", "emulated sm_80")
        return plan.kernel

    wide, narrow = ((32, 256, 28, 28), (256, 256, 3, 3)), ((8, 64, 56, 56), (64, 64, 3, 3))
    assert kernel("forward", *wide, last=LAST) == "dense_128x128_vector_terms_vector_lines_f32"
    assert kernel("weight", *wide) == "dense_128x128_safe_terms_vector_terms_f32"
    assert kernel("input", *narrow) == "dense_128x64_safe_lines_vector_lines_f32"
    assert kernel("weight", *narrow, last=LAST) == "dense_128x64_vector_lines_vector_lines_f32"
    depthwise = ((8, 96, 56, 56), (96, 1, 7, 7))
    name = kernel("input", *depthwise, groups=96, last=LAST)
    assert name == "staged_pixels_stride1_f32"


def test_winograd_and_unknown_candidates_are_refused():
    case, Conv = Case((1, 8, 8, 8), (8, 8, 3, 3)), conv_class("sm_80")
    with pytest.raises(ValueError, match="CUDA target has no Winograd"):
        check_case(Conv, case, ["forward"], algorithm="winograd")
    with pytest.raises(ValueError, match="candidate must be"):
        check_case(Conv, case, ["forward"], candidate=99)
