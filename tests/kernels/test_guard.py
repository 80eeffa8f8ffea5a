"""The guarded Winograd kernels on rough data, whether or not the planner would pick them."""

from dataclasses import replace

import numpy as np
import pytest
from candidates import candidates
from support import Case, Reference, in_order, random_case
from support.reference import wide
from support.rough import OPERANDS, check_promises, exact_pass, rough_operands, run_pass

import convgen
from convgen.bench.data import after_relu, through_relu
from convgen.runtime.names import REAL_DTYPES


def guarded(case, grad, **options):
    """The name and a forcing layer of each Winograd kernel that "auto" may take."""
    real = replace(case, dtype=REAL_DTYPES[case.dtype])
    kernels = candidates(real, grad.replace("per_sample", "weight"), **options)
    return [(kernel, conv) for kernel, conv in kernels if "winograd" in kernel]


def tiled_case(rng, dims, dtype):
    """A case that Winograd can take: a plain 3-tap layer, or one of any geometry."""
    channels = rng.integers(8, 41 if dims < 3 else 21, 2).tolist()
    while True:
        case = random_case(int(rng.integers(2**32)), dims, dtype=dtype, channels=2)
        groups, image = case.groups, case.input[-dims:]
        case = replace(
            case,
            input=(int(rng.integers(1, 4)), groups * channels[not case.transposed], *image),
            weight=(groups * channels[0], channels[1], *case.weight[2:]),
        )
        if rng.random() < 0.4:
            image = rng.integers(3, (60, 18, 10)[dims - 1], dims).tolist()
            shapes = (case.input[0], channels[1], *image), (*channels, *(3,) * dims)
            case = Case(*shapes, padding=int(rng.integers(3)), dtype=dtype, last=case.last)
        if guarded(case, "weight"):
            return case


def drawn(rng, case, grad):
    shapes = (case.input, case.weight, Reference(case).output_shape)
    operands, large = rough_operands(rng, [shapes[n] for n in OPERANDS[grad]], case.dtype)
    lasts = (case.last[n] for n in OPERANDS[grad])
    return list(map(in_order, operands, lasts)), large


def check_seed(seed, dims, dtype):
    rng = np.random.default_rng([seed, dims])
    case = tiled_case(rng, dims, dtype)
    direct = convgen.Conv(**case.options, algorithm="direct")
    for grad in OPERANDS:
        operands, large = drawn(rng, case, grad)
        expected = run_pass(direct, case, grad, *operands)
        for kernel, conv in guarded(case, grad):
            what = f"{kernel}, {grad} of seed {seed}: {case}"
            result = run_pass(conv, case, grad, *operands)
            check_promises(result, expected, case, grad, operands, large, what)
            if grad != "forward":
                out = np.zeros_like(result)
                run_pass(conv, case, grad, *operands, out=out, accumulate=True)
                check_promises(out, expected, case, grad, operands, large, f"accumulated {what}")


@pytest.mark.parametrize("dims, seeds", [(1, 150), (2, 100), (3, 30)])
def test_rough_data(dims, seeds):
    for seed in range(seeds):
        check_seed(seed, dims, "float32")


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "complex64", "complex128"])
def test_rough_data_in_the_other_types(dtype):
    for seed in range(25):
        check_seed(seed, 2, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_much_more_rough_data(dims, dtype):
    for seed in range(1000, 1500):
        check_seed(seed, dims, dtype)


LAYERS = {
    "1-D": Case((4, 80, 700), (72, 80, 3), padding=1),
    "2-D": Case((4, 64, 28, 28), (64, 64, 3, 3), padding=1),
    "heavy": Case((8, 192, 7, 7), (160, 192, 3, 3), padding=1, last=(True,) * 3),
    "3-D": Case((1, 48, 12, 16, 16), (48, 48, 3, 3, 3), padding=1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_bits_depend_on_neither_the_threads_nor_the_results_order(name):
    case, rng = LAYERS[name], np.random.default_rng(0)
    for grad in ("forward", "input", "weight") * 4:
        operands, _ = drawn(rng, case, grad)
        alone, many = (guarded(case, grad, threads=threads) for threads in (1, 24))
        assert alone
        for (kernel, one), (_, other) in zip(alone, many, strict=True):
            result = run_pass(one, case, grad, *operands)
            out = in_order(np.zeros_like(result), rng.random() < 0.5)
            run_pass(other, case, grad, *operands, out=out)
            assert np.array_equal(result, out, equal_nan=True), (kernel, grad)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("data", ["normal", "relu", "masked", "summed", "pruned"])
@pytest.mark.parametrize("name", LAYERS)
def test_ordinary_data_keeps_the_fast_path(name, data, scale):
    """A refused pass has the direct algorithm's bits, and Winograd's rounding differs."""
    case, rng = LAYERS[name], np.random.default_rng(0)
    x, w, _, g = case.arrays()
    if data == "relu":
        x, g = after_relu(x, rng), through_relu(g, rng)
    elif data == "masked":
        g[..., :3] = 0
    elif data == "summed":
        x, g = x.clip(0), np.ones_like(g)
    elif data == "pruned":
        w *= rng.random(w.shape) < 0.2
    arrays = list(map(in_order, (x, w, g * np.float32(scale)), case.last))
    direct = convgen.Conv(**case.options, algorithm="direct")
    for grad in ("forward", "input", "weight"):
        operands = [arrays[n] for n in OPERANDS[grad]]
        expected = run_pass(direct, case, grad, *operands)
        for kernel, conv in guarded(case, grad):
            result = run_pass(conv, case, grad, *operands)
            assert not np.array_equal(result, expected), (kernel, grad)
            nothing = [np.zeros(operand.shape, bool) for operand in operands]
            check_promises(result, expected, case, grad, operands, nothing, kernel)


@pytest.mark.parametrize("spoiled", [False, True])
@pytest.mark.parametrize("length", [500, 70_000], ids=["staged", "dry run"])
def test_a_refused_pass_is_accumulated_once(length, spoiled):
    case = Case((4, 16, length), (16, 16, 3), padding=1)
    x, w, _, g = case.arrays()
    g[-1, 3, -7] = np.inf if spoiled else 0
    for grad, operands, start in (("input", (w, g), x), ("weight", (x, g), w)):
        ((_, conv),) = guarded(case, grad)
        total = run_pass(conv, case, grad, *operands, out=start.copy(), accumulate=True)
        expected = wide(start) + run_pass(conv, case, grad, *operands)
        np.testing.assert_allclose(total, expected, rtol=1e-5, atol=1e-4)


def test_per_sample_gradients_before_a_refused_one_are_accumulated_once():
    """They are staged a few at a time, so the first are added before the last is refused."""
    case = Case((24, 256, 8), (256, 256, 3), padding=1)
    x, _, _, g = case.arrays()
    x[-1, 5, 3] = np.nan
    ((_, conv),) = guarded(case, "weight")
    out = np.ones((24, *case.weight), "float32")
    conv.grad_weight(x, case.weight, g, per_sample=True, out=out, accumulate=True)
    np.testing.assert_allclose(out, 1 + Reference(case).grad_weight(x, g, True), atol=1e-4)


@pytest.mark.parametrize("size", [1e18, 3e36, 3e38])
def test_values_near_overflow_give_the_direct_sums_infinities(size):
    case = LAYERS["2-D"]
    x, w, _, _ = case.arrays()
    x = np.sign(x) * np.float32(size)
    expected = convgen.Conv(padding=1, algorithm="direct").forward(x, w)
    for kernel, conv in guarded(case, "forward"):
        nothing = [np.zeros(operand.shape, bool) for operand in (x, w)]
        check_promises(conv.forward(x, w), expected, case, "forward", (x, w), nothing, kernel)


@pytest.mark.parametrize("masked", [slice(None), slice(3, 4)], ids=["all", "one"])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("which", [0, 1], ids=["input", "grad_output"])
def test_large_values_that_fill_most_of_an_operand(which, relu, masked):
    """They all differ, and some channels of the other operand are zero wherever they are."""
    case = Case((4, 32, 32, 32), (32, 32, 3, 3), padding=1)
    ((_, conv),) = guarded(case, "weight")
    for ordinary in (np.s_[..., 5:7], np.s_[..., 9:15, 9:15], np.s_[0, :, 9:22, 9:22]):
        for size in (1e3, 1e4, 1e6, 1e20):
            operands, large = list(case.arrays()[::3]), np.zeros((2, *case.input), bool)
            large[which], large[which][ordinary] = True, False
            operands[which] = operands[which].clip(0 if relu else -np.inf)
            operands[which][large[which]] *= np.float32(size)
            operands[1 - which][:, masked] *= ~large[which][:, masked]
            layers = (conv, convgen.Conv(padding=1, algorithm="direct"))
            results = (run_pass(layer, case, "weight", *operands) for layer in layers)
            check_promises(*results, case, "weight", operands, large, (ordinary, size))


@pytest.mark.parametrize("scale", [1e-10, 1e-15, 1e-20, 1e-30])
@pytest.mark.parametrize("which", [0, 1], ids=["input", "grad_output"])
def test_a_faint_channel_keeps_its_weight_gradient(which, scale):
    case = Case((4, 32, 32, 32), (32, 32, 3, 3), padding=1)
    ((_, conv),) = guarded(case, "weight")
    operands = case.arrays()[::3]
    operands[which][:, 5] *= np.float32(scale)
    faint = np.s_[:, 5] if which == 0 else np.s_[5]
    exact = Reference(case).grad_weight(*operands)[faint]
    result = run_pass(conv, case, "weight", *operands)[faint]
    assert np.abs(result - exact).max() <= 2e-4 * np.abs(exact).max()


def test_one_faint_sample_keeps_the_fast_path():
    """A sample that the network is sure of has a faint gradient."""
    case, rng = Case((32, 64, 14, 14), (64, 64, 3, 3), padding=1), np.random.default_rng(0)
    x, _, _, g = case.arrays()
    x, g = after_relu(x, rng), through_relu(g, rng)
    g[0] *= np.float32(1e-5)
    direct = convgen.Conv(padding=1, algorithm="direct").grad_weight(x, case.weight, g)
    ((_, conv),) = guarded(case, "weight")
    assert not np.array_equal(conv.grad_weight(x, case.weight, g), direct)


@pytest.mark.parametrize("batch, image", [(64, 56), (32, 28), (64, 14)])
def test_a_gradient_behind_batch_normalisation_keeps_the_fast_path(batch, image):
    """Global pooling gives each sample's gradient one sign, and normalisation makes them cancel."""
    case = Case((batch, 32, image, image), (32, 32, 3, 3), padding=1)
    x, _, _, g = case.arrays()
    x, g = x.clip(0), (g + 0.5 * g[..., :1, :1]) * (g[::-1] > 0)
    g -= g.mean((0, 2, 3), keepdims=True)
    direct = convgen.Conv(padding=1, algorithm="direct").grad_weight(x, case.weight, g)
    ((_, conv),) = guarded(case, "weight")
    result = conv.grad_weight(x, case.weight, g)
    assert 0 < np.abs(result - direct).max() <= 1e-5 * np.abs(direct).max()


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 600), marks=pytest.mark.slow)])
@pytest.mark.parametrize("batch, image", [(512, 16), (32, 16), (4, 16), (1, 48)])
def test_equal_terms_beside_a_masked_fill(batch, image, seeds):
    """The operands are constant in parts and all samples are alike, so they round the same way."""
    case = Case((batch, 16, image, image), (16, 16, 3, 3), padding=1)
    ((_, conv),) = guarded(case, "weight")
    one = Reference(replace(case, input=(1, *case.input[1:])))
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, g = rng.uniform(1, 2, (2, 1, 16, 1, 1)) * np.ones((image, image))
        if rng.random() < 0.5:
            x = rng.standard_normal(x.shape)
        rows, edge = rng.integers(1, image + 1), rng.integers(1, image - 2)
        x[..., :rows, :edge], g[..., : rows + 1, : edge + 1] = 10 ** rng.uniform(0, 3), 0
        x, g = x.astype("float32"), g.astype("float32")
        exact = batch * one.grad_weight(x, g)
        result = conv.grad_weight(x.repeat(batch, 0), case.weight, g.repeat(batch, 0))
        assert np.abs(result - exact).max() <= 1e-5 * np.abs(exact).max(), seed


def test_few_ordinary_values_among_large_ones():
    case, rng = Case((4, 64, 56, 56), (64, 64, 3, 3), padding=1), np.random.default_rng(0)
    x, _, _, g = case.arrays()
    x[..., :26] *= np.float32(1e8)
    x[..., 26:] *= rng.random(x[..., 26:].shape) < 0.003
    g[:, 32:, :, :27] = 0
    ((_, conv),) = guarded(case, "weight")
    exact = Reference(case).grad_weight(x, g)[32:]
    result = conv.grad_weight(x, case.weight, g)[32:]
    assert np.abs(result - exact).max() <= 2e-4 * np.abs(exact).max()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("grad", ["weight", "per_sample"])
def test_nearly_dead_channels_keep_the_fast_path_and_every_term(grad, last):
    """Their gradients are tiny beside their tiles' other values, and none becomes zero."""
    case, rng = Case((4, 40, 14, 14), (48, 40, 3, 3), padding=1), np.random.default_rng(0)
    x, _, _, g = case.arrays()
    x, g = after_relu(x, rng), through_relu(g, rng)
    for operand in (x, g):
        dead = (operand != 0).mean((0, 2, 3)) < 0.06
        operand[:, dead] *= 10 ** rng.uniform(-9, 0, operand[:, dead].shape)
    x, g = in_order(x, last), in_order(g, last)
    ((_, conv),) = guarded(case, "weight")
    result, exact = run_pass(conv, case, grad, x, g), exact_pass(case, grad, x, g)
    direct = run_pass(convgen.Conv(padding=1, algorithm="direct"), case, grad, x, g)
    assert not np.array_equal(result, direct)
    assert np.array_equal(result == 0, exact == 0)
    assert (np.abs(result - exact) <= 1e-3 * exact_pass(case, grad, abs(x), abs(g))).all()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("grad", ["weight", "per_sample"])
@pytest.mark.parametrize("which", [0, 1], ids=["input", "grad_output"])
def test_channels_that_only_a_border_excites_keep_the_fast_path(which, grad, last):
    """They have too many values to list, and none at the taps that miss their border."""
    case = Case((16, 32, 20, 20), (32, 32, 3, 3), padding=1)
    x, _, _, g = case.arrays()
    operand = (x, g)[which]
    operand[:, :8, 1:] = operand[:, 8:16, :, :-1] = operand[:-1, 12:20] = 0
    x, g = in_order(x, last), in_order(g, last)
    ((_, conv),) = guarded(case, "weight")
    result, exact = run_pass(conv, case, grad, x, g), exact_pass(case, grad, x, g)
    direct = run_pass(convgen.Conv(padding=1, algorithm="direct"), case, grad, x, g)
    assert not np.array_equal(result, direct)
    assert (exact == 0).mean() >= 1 / 6
    assert np.array_equal(result == 0, exact == 0)
    assert (np.abs(result - exact) <= 1e-3 * exact_pass(case, grad, abs(x), abs(g))).all()
