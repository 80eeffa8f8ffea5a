"""The FFT kernels: forced, guarded on rough data, and causal."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from candidates import candidates
from support import Case, Reference, check_case, in_order, plan_of, random_case
from support.remote import Remote
from support.rough import OPERANDS, check_promises, rough_operands, run_pass

import convgen
from convgen.compiler import on_demand, stages
from convgen.compiler.toolchain import host
from convgen.compiler.toolchain.tools import NoCompilerError, ToolchainError
from convgen.runtime.names import REAL_DTYPES

ISAS = [isa.name for isa in host.runnable_isas()]
SANITIZED = "gcc -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"

slow = pytest.mark.slow
KINDS = [
    (1, "float32"),
    (2, "float32"),
    *(pytest.param(*kind, marks=slow) for kind in [(3, "float32"), (1, "float64"), (2, "float64")]),
    *(pytest.param(*kind, marks=slow) for kind in [(1, "float16"), (2, "complex64")]),
]


@pytest.fixture(autouse=True)
def _weigh_the_fft_for_small_layers(monkeypatch):
    monkeypatch.setattr(on_demand, "_LEAST_FFT_WORK", 0)


def guarded(case, grad, **options):
    """A layer that runs the FFT as "auto" would, whatever it costs."""
    real = replace(case, dtype=REAL_DTYPES[case.dtype])
    return dict(candidates(real, grad.replace("per_sample", "weight"), **options))["fft"]


def large_case(rng, dims, dtype, causal=False):
    """A layer of any geometry with enough taps for "auto" to weigh the FFT."""
    stride = [1] * dims
    stride[rng.integers(dims)] = int(rng.choice([1, 1, 1, 2, 3]))
    taps = rng.integers(*[(64, 250), (8, 13), (4, 6)][dims - 1], dims) * stride
    dilation = rng.choice([1, 1, 1, 2], dims)
    spans = (taps - 1) * dilation + 1
    groups = int(rng.choice([1, 1, 2, 5]))
    x_channels, g_channels = (1, 1) if groups > 2 else rng.choice([1, 1, 2, 3], 2).tolist()
    transposed = bool(rng.random() < 0.3)
    padding = [(int(rng.integers(1, span - 1)), int(rng.integers(1, span + 2))) for span in spans]
    size = spans + rng.integers(3, (rng.choice([300, 3000]), 50, 12)[dims - 1], dims)
    if causal:
        span, extra = int(spans[0]), int(rng.choice([0, 0, 5]))
        upsampling = transposed and rng.random() < 0.7
        padding = [(0, span - stride[0] + extra) if upsampling else (span - 1 + extra, 0)]
    return Case(
        (
            int(rng.integers(1, 4)),
            groups * (g_channels if transposed else x_channels),
            *size.tolist(),
        ),
        (groups * g_channels, x_channels, *taps.tolist()),
        stride=tuple(stride),
        padding=tuple(padding),
        dilation=tuple(dilation.tolist()),
        groups=groups,
        transposed=transposed,
        dtype=dtype,
        last=tuple((rng.random(3) < rng.choice([0, 0, 0.5, 1])).tolist()),
    )


@pytest.mark.parametrize(("dims", "dtype"), KINDS)
def test_forced_on_any_layer(dims, dtype):
    for seed in range(25):
        case = random_case(seed, dims, dtype=dtype, channels=5)
        if math.prod(case.weight[2:]) > 1:
            check_case(convgen.Conv, case, algorithm="fft")


#: Many tiles, carried sums, boxes of channels and of groups, and tiles that the threads share.
CUT_CASES = [
    Case((70, 1, 900), (1, 1, 70), padding=9),
    Case((2, 67, 200), (70, 67, 64), padding=30),
    Case((3, 37, 700), (37, 1, 65), padding="same", groups=37, last=(True, True, True)),
    Case((1, 1, 90_000), (1, 1, 64), dilation=700, padding=((5, 20_000),)),
    Case((1, 1, 300, 260), (1, 1, 8, 9), dilation=30, padding=100),
    Case((1, 2, 70, 300), (2, 2, 1, 64), padding=((0, 0), (3, 9))),
    Case((1, 1, 300, 40), (3, 1, 70, 1), padding=((4, 9), (0, 0))),
    Case((2, 1, 30_000), (1, 1, 64), dilation=150, padding="causal"),
]


@pytest.mark.parametrize("case", CUT_CASES)
def test_the_bits_depend_on_no_thread_count(case):
    x, w, _, g = case.arrays()
    for grad, places in OPERANDS.items():
        operands = [(x, w, g)[place] for place in places]
        direct = run_pass(convgen.Conv(**case.options, algorithm="direct"), case, grad, *operands)
        one, *others = (
            run_pass(guarded(case, grad, threads=n), case, grad, *operands) for n in (1, 2, 5)
        )
        assert 0 < np.abs(one - direct).max() <= 5e-6 * np.abs(direct).max(), grad
        assert all(np.array_equal(one, other) for other in others), grad


def check_seed(seed, dims, dtype, causal=False, layer=guarded):
    rng = np.random.default_rng([seed, dims])
    case = large_case(rng, dims, dtype, causal)
    direct = convgen.Conv(**case.options, algorithm="direct")
    shapes = (case.input, case.weight, Reference(case).output_shape)
    for grad, places in OPERANDS.items():
        operands, large = rough_operands(rng, [shapes[n] for n in places], dtype)
        operands = list(map(in_order, operands, (case.last[n] for n in places)))
        result = run_pass(layer(case, grad), case, grad, *operands)
        expected = run_pass(direct, case, grad, *operands)
        check_promises(
            result, expected, case, grad, operands, large, f"{grad} of seed {seed}: {case}"
        )


@pytest.mark.parametrize(("dims", "dtype"), KINDS)
def test_the_promises_on_rough_data(dims, dtype):
    for seed in range(20):
        check_seed(seed, dims, dtype, causal=dims == 1 and seed % 2)


@pytest.mark.parametrize("causal", [False, True])
def test_bias_and_accumulation(causal):
    for seed in range(4):
        case = large_case(np.random.default_rng(seed), 1, "float32", causal)
        conv, (x, w, bias, g) = guarded(case, "forward"), case.arrays()
        exact = Reference(case).forward(x, w, bias)
        np.testing.assert_allclose(conv.forward(x, w, bias), exact, atol=1e-5 * np.abs(exact).max())
        g[..., -1] *= 1e20 if seed % 2 else 1  # so that the guard may refuse, late
        for grad, operands, start in (("input", (w, g), x), ("weight", (x, g), w)):
            conv, out = guarded(case, grad), start.copy(order="K")
            run_pass(conv, case, grad, *operands, out=out, accumulate=True)
            expected = start + run_pass(conv, case, grad, *operands)
            np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("grad", ["forward", "input"])
def test_causal_to_the_bit(grad):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        case = large_case(rng, 1, "float32", causal=True)
        if seed < 2:
            case = Case((1, 1, 40_000), (1, 1, 9000), padding="causal")
        conv, (x, w, _, g) = guarded(case, grad), case.arrays()
        source = x if grad == "forward" else g
        if seed % 2:
            source = rough_operands(rng, [source.shape] * 2, "float32")[0][0]

        def run(source, conv=conv, case=case, w=w):
            return run_pass(conv, case, grad, *((source, w) if grad == "forward" else (w, source)))

        before = run(source)
        from_x = (grad == "forward") != case.transposed
        stride = case.each("stride")[0]
        source_times = np.arange(source.shape[-1]) * (1 if from_x else stride)
        times = np.arange(before.shape[-1]) * (stride if from_x else 1)
        if from_x == (case.padding[0][0] == 0):  # the results hold later elements
            source_times, times = -source_times, -times
        for fill in (0, 1e20, np.nan, np.inf):
            now = rng.choice(source_times)
            after = run(_filled(source, source_times > now, fill))
            assert np.array_equal(
                after[..., times <= now], before[..., times <= now], equal_nan=True
            ), case


def _filled(source, where, fill):
    changed = source.copy(order="K")
    changed[..., where] = fill
    return changed


def test_a_disc_on_a_black_ground_keeps_the_fft_and_its_zeros():
    case = Case((1, 1, 200, 200), (1, 1, 31, 31), padding="same")
    conv, direct = (convgen.Conv(padding="same", algorithm=name) for name in ("auto", "direct"))
    assert {plan_of(conv, case, grad).kernel for grad in ("forward", "input", "weight")} == {"fft"}
    disc = (np.hypot(*np.ogrid[-15:16, -15:16]) <= 15).astype("float32")[None, None]
    image = np.zeros(case.input, "float32")
    image[..., 60:130, 50:120] = np.random.default_rng(0).random((70, 70))
    result, expected = conv.forward(image, disc), direct.forward(image, disc)
    assert np.array_equal(result == 0, expected == 0)
    assert result.min() == 0
    assert 0 < np.abs(result - expected).max() <= 1e-5 * expected.max()


@pytest.mark.parametrize("grad", OPERANDS)
def test_sparse_operands_keep_the_fft_and_their_zeros(grad):
    case = Case((2, 2, 150, 140), (2, 1, 25, 25), padding="same", groups=2)
    rng, arrays = np.random.default_rng(0), case.arrays()
    operands = [(*arrays[:2], arrays[3])[place] for place in OPERANDS[grad]]
    operands = [np.float32(rng.random(each.shape) < 0.004 + 20 / each.size) for each in operands]
    result = run_pass(guarded(case, grad), case, grad, *operands)
    direct = convgen.Conv(**case.options, algorithm="direct")
    expected = run_pass(direct, case, grad, *operands)
    empty = expected == 0
    assert 0.2 < empty.mean() < 1
    assert not result[empty].any()
    assert 0 < np.abs(result - expected).max() <= 1e-5  # whole numbers, were they summed directly


@pytest.mark.parametrize(
    ("dims", "dtype", "isa", "compiler"),
    [
        (1, "float32", ISAS[0], None),
        pytest.param(1, "float64", ISAS[-1], SANITIZED, marks=slow),
        pytest.param(2, "float16", ISAS[len(ISAS) // 2], SANITIZED, marks=slow),
        pytest.param(3, "float32", ISAS[-1], "clang", marks=slow),
    ],
)
def test_no_byte_outside_the_arrays_is_touched(tmp_path, dims, dtype, isa, compiler):
    if compiler and not shutil.which(compiler.split()[0]):
        pytest.skip(f"needs {compiler}")

    def remote_layer(case, grad):
        remote.candidate = guarded(case, grad)._layer.candidate
        return remote.Conv(**case.options, threads=3)

    with Remote(tmp_path, compiler, isas=(isa,)) as remote:
        for seed in range(30 if compiler else 8):
            remote.guard_end = seed % 4 < 2
            check_seed(seed, dims, dtype, dims == 1 and seed % 2, remote_layer)
        remote.candidate = 0
        for seed in range(30 if compiler else 8):
            case = random_case(seed, dims, dtype=dtype, channels=5)
            if math.prod(case.weight[2:]) > 1:
                check_case(remote.Conv, case, ("forward", "input", "weight"), algorithm="fft")
    assert "fft" in remote.kernels


def test_what_the_fft_cannot_run_is_refused():
    conv = convgen.Conv(algorithm="fft", dilation=10**8, padding="same")
    with pytest.raises(ValueError, match="one tap"):
        conv.forward(np.ones((1, 1, 9), "float32"), np.ones((1, 1, 1), "float32"))
    with pytest.raises(ValueError, match="scratch bound"):
        conv.forward(np.ones((1, 1, 9), "float32"), np.ones((1, 1, 3), "float32"))


def test_auto_does_without_a_compiler_but_reports_one_that_fails(monkeypatch):
    failure = NoCompilerError("no compiler")

    def load(specs, load=stages.load):
        if any(spec.fft for spec in specs):
            raise failure
        return load(specs)

    class Fresh(convgen.Conv):
        _source = on_demand.OnDemand()

    monkeypatch.setattr(stages, "load", load)
    case = Case((1, 1, 5000), (1, 1, 500))
    assert plan_of(Fresh(), case, "forward").algorithm == "direct"
    with pytest.raises(ToolchainError):
        plan_of(Fresh(algorithm="fft"), case, "forward")
    failure = ToolchainError("building failed")
    with pytest.raises(ToolchainError, match="building failed"):
        plan_of(Fresh(padding=1), case, "forward")
