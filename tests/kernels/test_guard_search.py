"""Seeded searches for operands on which the guard lets a spoiled result through.

Unlike the rough data of the other tests, these lie near its limits: large values of any
size and share, beside ordinary ones of any sparsity, with the other operand masked over them.
"""

from dataclasses import replace

import numpy as np
import pytest
from candidates import candidates
from support import Case, Reference, in_order
from support.rough import OPERANDS, check_promises, region, run_pass

import convgen
from convgen.compiler import on_demand

LAYERS = {
    "3x3": Case((3, 32, 20, 20), (24, 32, 3, 3), padding=1),
    "deep": Case((6, 136, 7, 7), (40, 136, 3, 3), padding=1),
    "strided": Case((2, 16, 22, 21), (16, 16, 5, 4), stride=2, padding=2),
    "1-D": Case((3, 72, 150), (32, 72, 3), padding=2, dilation=2),
    "3-D": Case((1, 24, 8, 8, 12), (16, 24, 3, 3, 3), padding=1),
    "blur": Case((2, 1, 70, 60), (1, 1, 11, 11), padding=5),
    "long": Case((2, 2, 1500), (2, 2, 129), padding=64),
    "causal": Case((1, 1, 3000), (1, 1, 700), padding="causal"),
}


@pytest.fixture(autouse=True)
def _weigh_the_fft_for_small_layers(monkeypatch):
    monkeypatch.setattr(on_demand, "_LEAST_FFT_WORK", 0)


def values(rng, shape, signed):
    """Values of about size 1, whose channels may differ in scale or in sparsity."""
    per_channel = (shape[1], *(1,) * (len(shape) - 2))
    drawn = np.full(shape, rng.uniform(1, 2)) if rng.random() < 0.2 else rng.standard_normal(shape)
    if rng.random() < 0.2:
        drawn *= 10 ** rng.uniform(-2, 0, per_channel)
    if rng.random() < 0.4:
        drawn *= rng.random(shape) < 10 ** rng.uniform(-3, 0, per_channel[: rng.choice([0, 9])])
    return drawn if signed else np.abs(drawn)


def large_places(rng, shape):
    """One element, a region, or a share that is anywhere from almost none to almost all."""
    if rng.random() < 0.6:
        return region(rng, shape)
    few = rng.random(shape[rng.choice([0, 2]) :]) < 10 ** rng.uniform(-3, -0.3)
    return np.broadcast_to(few if rng.random() < 0.5 else ~few, shape)


def draw(rng, case, grad):
    """Two operands, and where each has large values."""
    every = (case.input, case.weight, Reference(case).output_shape)
    shapes, signed = [every[n] for n in OPERANDS[grad]], rng.random() < 0.6
    operands = [values(rng, shape, signed) for shape in shapes]
    large, which = [np.zeros(shape, bool) for shape in shapes], rng.integers(2)
    large[which] = large_places(rng, shapes[which])
    size = 10 ** (rng.uniform(1, 4) if rng.random() < 0.8 else rng.uniform(4, 12))
    operands[which] = np.where(
        large[which], size * values(rng, shapes[which], signed), operands[which]
    )
    if rng.random() < 0.6:
        operands[1 - which] *= ~masking(rng, case, grad, which, large[which], shapes[1 - which])
    operands[rng.integers(2)] *= 10 ** rng.choice([0, rng.uniform(-16, 4)])
    return [in_order(each.astype(case.dtype), rng.random() < 0.5) for each in operands], large


def masking(rng, case, grad, which, large, shape):
    """In a weight gradient, all that some channels meet of the large values. Else any region."""
    if grad not in ("weight", "per_sample"):
        return region(rng, shape)
    reference, ones = Reference(case), np.ones(case.weight)
    met = reference.grad_input(ones, 1.0 * large) if which else reference.forward(1.0 * large, ones)
    channels = rng.random((shape[1], *(1,) * (len(shape) - 2))) < rng.choice([0.05, 0.5, 1])
    return (met > 0) & channels


def search(name, seeds):
    """Checks the promises for each seed. Returns the share of passes that the guard upheld."""
    case, upheld = LAYERS[name], []
    direct = convgen.Conv(**case.options, algorithm="direct")
    algorithm = "fft" if min(case.weight[:2]) < 8 else "winograd"
    for grad in OPERANDS:
        for seed in seeds:
            operands, large = draw(np.random.default_rng(seed), case, grad)
            expected = run_pass(direct, case, grad, *operands)
            # Which kernels apply, and so their numbers, depends on the memory orders.
            lasts = {
                n: not a.flags.c_contiguous for n, a in zip(OPERANDS[grad], operands, strict=True)
            }
            ordered = replace(case, last=tuple(lasts.get(n, False) for n in range(3)))
            kernels = candidates(ordered, grad.replace("per_sample", "weight"))
            for conv in (conv for kernel, conv in kernels if algorithm in kernel):
                result = run_pass(conv, case, grad, *operands)
                check_promises(result, expected, case, grad, operands, large, (name, grad, seed))
                upheld.append(not np.array_equal(result, expected))
    return np.mean(upheld)


@pytest.mark.parametrize("name", LAYERS)
def test_a_quick_search(name):
    assert search(name, range(20)) > 0.2


def test_clean_results_that_all_cancel():
    """A filter of two values is large but for its end, which is all that the first results meet."""
    assert search("long", [1178]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_a_wide_search(name):
    assert search(name, range(20, 1500)) > 0.2
