"""The kernels of layers that are known when a module is built."""

import random
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import sass
from frozen_support import KINDS, Library, Trial, compile_trials
from support import Case, Reference, assert_close, random_case
from support.checks import error
from support.nonfinite import check_nonfinite, spoilt_operands
from support.rough import OPERANDS, exact_pass

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.frozen.job import Job

PRODUCTS = ("forward", "input", "weight")
DTYPES = ("float32", "float16", "float64", "bfloat16")
FIRST, LAST = (False,) * 3, (True,) * 3


def check(library):
    """Each trial: plain, added to an array, and with values that are not finite."""
    for n, trial in enumerate(library.trials):
        case, grad, what = trial.case, trial.grad, f"{library.kernel(n)}: {trial}"
        x, w, bias, g = case.arrays(n)
        if grad == "bias":
            assert_close(library.run(n, g), Reference(case).grad_bias(g), floor=1, what=what)
            continue
        operands = [(x, w, g)[place] for place in OPERANDS[grad]]
        exact = exact_pass(case, grad, *operands)
        assert_close(library.run(n, *operands), exact, what=what)
        start = {"forward": g, "input": x, "weight": w}[grad]
        if n % 2 and grad == "forward":
            exact, operands = exact + Reference(case).spread(bias), [*operands, bias]
        if n % 2:
            assert_close(library.run(n, *operands, start=start), exact + start, what=what)
        else:
            operands = spoilt_operands(case, grad, n // 2)
            check_nonfinite(library.run(n, *operands), case, grad, operands, what)


def random_trials(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        dims = rng.choice((1, 1, 2, 2, 2, 3, 4))
        case = random_case(rng, dims, dtype=rng.choice(DTYPES), channels=rng.choice((4, 20)))
        if len(case.input) < len(case.weight):
            case = replace(case, input=(1, *case.input))
        if rng.random() < 0.4:  # whole vectors of channels
            more = rng.choice((8, 16, 32))
            weight = (case.groups * more, 16, *case.weight[2:])
            channels = weight[0] if case.transposed else 16 * case.groups
            case = replace(case, input=(case.input[0], channels, *case.input[2:]), weight=weight)
            yield Trial(case, PRODUCTS[seed % 3], "dense")
        else:
            yield Trial(case, "bias" if seed % 16 == 0 else PRODUCTS[seed % 3], rng.choice(KINDS))


@pytest.mark.parametrize(
    ("arch", "first"),
    [
        ("sm_80", 0),
        *(pytest.param("sm_80", 24 * n, marks=pytest.mark.slow) for n in range(1, 8)),
        pytest.param("sm_75", 200, marks=pytest.mark.slow),
        *(pytest.param(None, 24 * n, marks=pytest.mark.gpu) for n in range(4)),
    ],
)
def test_random_layers(tmp_path, arch, first):
    check(Library(tmp_path, list(random_trials(range(first, first + 24))), arch))


def depthwise(sizes, taps, channels, last, dtype="float32", **options):
    weight = (channels, 1, *(taps,) * len(sizes))
    options = {"groups": channels, "last": last, "dtype": dtype, "padding": "same"} | options
    return Case((1, channels, *sizes), weight, **options)


def shaped_trials():
    """What small random layers do not reach: several tiles, parts, chunks, slices and flushes."""
    half, doubled = {"dtype": "float16"}, {"stride": 2, "padding": 1}
    for last in (FIRST, LAST):
        dense = [
            Case((2, 32, 12, 12), (136, 32, 3, 3), padding=1, last=last),
            Case((3, 64, 16, 16), (72, 64, 3, 3), **doubled, **half, last=last),
            Case((2, 1056, 8, 8), (24, 1056, 1, 1), last=last),
            Case((1, 32, 40), (32, 32, 5), stride=4, dilation=6, padding=7, last=last),
        ]
        yield from (Trial(case, grad, "dense") for case in dense for grad in PRODUCTS)
        sliding = [
            depthwise((70, 75), 3, 20, last, stride=2),
            depthwise((20, 20), 19, 3, last, **half),
            depthwise((3000,), 300, 2, last, stride=3),
            depthwise((7, 7, 7), 17, 1, last),
        ]
        yield from (Trial(case, grad, "staged") for case in sliding for grad in PRODUCTS)
        yield Trial(Case((9, 5, 1000), (40, 5, 1), last=last), "bias")


@pytest.mark.parametrize(
    ("arch", "share"),
    [
        ("sm_80", slice(None, None, 4)),
        pytest.param("sm_80", slice(None), marks=pytest.mark.slow),
        pytest.param(None, slice(None), marks=pytest.mark.gpu),
    ],
)
def test_layers_of_many_tiles_and_long_sums(tmp_path, arch, share):
    check(Library(tmp_path, list(shaped_trials())[share], arch))


@pytest.mark.slow
def test_64_bit_indices(tmp_path, monkeypatch):
    monkeypatch.setattr(Job, "wide", True)
    check(Library(tmp_path, list(random_trials(range(300, 324)))))


@pytest.mark.slow
def test_tf32_is_exact_on_operands_that_it_holds(tmp_path):
    cases = [Case((2, 32, 12, 12), (40, 32, 3, 3), padding=1, last=last) for last in (FIRST, LAST)]
    trials = [Trial(case, grad, "dense") for case in cases for grad in PRODUCTS]
    library = Library(tmp_path, trials, tf32=True)
    for n, trial in enumerate(trials):
        x, w, _, g = trial.case.arrays()
        operands = [(x, w, g)[place] for place in OPERANDS[trial.grad]]
        rounded = [operand.astype("float16").astype("float32") for operand in operands]
        assert_close(library.run(n, *rounded), exact_pass(trial.case, trial.grad, *rounded))
        exact = exact_pass(trial.case, trial.grad, *operands)
        assert 2e-5 < error(library.run(n, *operands), exact) < 2**-10


def test_equal_terms_lose_nothing_in_short_sums(tmp_path):
    case = Case((1, 16, 16384), (16, 16, 1), last=LAST)
    trial = Trial(case, "weight", "dense")
    with mock.patch.object(machine, "BUSY_BLOCKS", 1):
        library = Library(tmp_path, [trial])
    assert "ShortSums" in library.frozen.sources.files["src/pass0.cu"]
    assert library.frozen.workspaces["pass0"].alone == 0
    x, _, _, g = case.arrays()
    x[...], g[...] = 1 + x[..., :1] ** 2, 0.1 + g[..., :1] ** 2
    assert_close(library.run(0, x, g), exact_pass(case, "weight", x, g))


def test_depthwise_layers_read_each_operand_about_once_in_whole_sectors(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "BUSY_BLOCKS", 0)  # the tiles of a large batch
    monkeypatch.setattr(machine, "BUSY_STAGED_BLOCKS", 1)
    cases = [
        depthwise((56, 56), 7, 8, FIRST),
        depthwise((56, 56), 3, 16, LAST, "float16"),
        depthwise((4096,), 31, 8, FIRST, "float16"),
        depthwise((16, 32, 32), 3, 2, FIRST),
    ]
    trials = [Trial(case, grad) for case in cases for grad in ("input", "weight")]
    library = Library(tmp_path, trials)
    for n, trial in enumerate(trials):
        x, w, _, g = trial.case.arrays()
        operands = [(x, w, g)[place] for place in OPERANDS[trial.grad]]
        before = library.counts("sectors")
        library.run(n, *operands)
        fetched, used = library.counts("sectors") - before
        assert library.kernel(n).startswith("staged"), trial
        assert 1 <= fetched / sum(operand.nbytes for operand in operands) <= 1.5, trial
        assert used >= 0.9 * fetched, trial


def test_an_operand_that_is_read_in_vectors_must_be_aligned(tmp_path):
    case = Case((1, 16, 8), (16, 16, 1), last=LAST)
    library = Library(tmp_path, [Trial(case, "forward", "dense")])
    x, w, _, _ = case.arrays()
    shifted = np.empty(x.size + 1, x.dtype)[1:].reshape(1, 8, 16).transpose(0, 2, 1)
    with pytest.raises(RuntimeError, match="an operand is not aligned to 16 bytes"):
        library.run(0, shifted, w)


def test_axes_of_length_one_compile_without_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Werror all-warnings")
    case = Case((1, 1, 1, 5), (1, 1, 1, 3), padding=(0, 1), padding_mode="reflect")
    compile_trials(tmp_path, [Trial(case, grad, "staged") for grad in PRODUCTS], emulate=False)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_the_machine_code(tmp_path, dtype):
    shapes = (32, 128, 28, 28), (128, 128, 3, 3)
    trials = [
        Trial(Case(*shapes, padding=1, dtype=dtype, last=it), "input") for it in (FIRST, LAST)
    ]
    made, path = compile_trials(tmp_path, trials, emulate=False)
    kernels = [kernel for kernel in sass.kernels(path) if "dense" in kernel.name]
    assert len(kernels) == 2 and made.sources.files["src/pass0.cu"].count("\n") < 250
    for kernel in kernels:
        size = len(kernel.main_loop)
        assert not kernel.divisions and not kernel.count("LDL") + kernel.count("STL")
        if dtype == "float32":
            assert kernel.count("FFMA") >= 0.87 * size and kernel.registers <= 168
        else:
            assert size <= 4 * kernel.count("HMMA")
