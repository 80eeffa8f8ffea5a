"""Every pass against the reference: random layers, each dtype, and layers known to trip."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from support import Case, Reference, assert_close, cases, check_case, random_case

from convgen import Conv
from convgen.runtime import plans, stacking

KNOWN = json.loads(Path(__file__).with_name("cases.json").read_text())


def known(entry, **changes):
    def frozen(value):
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Case(**{key: frozen(value) for key, value in entry.items() if key != "shows"}, **changes)


@settings(max_examples=250)
@given(cases())
def test_float32(case):
    check_case(Conv, case)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "complex64", "complex128"])
@pytest.mark.parametrize("seed", range(25))
def test_other_dtypes(dtype, seed):
    check_case(Conv, random_case(seed, 2, dtype=dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("dims", range(1, 7))
def test_every_rank_in_every_dtype(dims, dtype):
    for seed in range(100 if dims <= 3 else 15):
        check_case(Conv, random_case(seed, dims, dtype=dtype))


@pytest.mark.parametrize("entry", KNOWN, ids=lambda entry: entry["shows"][:40])
def test_known_traps(entry):
    for last in np.ndindex(2, 2, 2):
        check_case(Conv, known(entry, last=tuple(map(bool, last))))


@pytest.mark.parametrize(
    ("shows", "shape"),
    [
        ("output 6x6", (1, 1, 6, 6)),
        ("output 5x5", (1, 4, 5, 5)),
        ("output 10x10", (1, 2, 10, 10)),
        ("output 8x8", (1, 2, 8, 8)),
        ("no input channels", (3, 8, 7, 14)),
    ],
)
def test_known_shapes(shows, shape):
    (case,) = (known(entry) for entry in KNOWN if shows in entry["shows"])
    assert Conv(**case.options).output_shape(case.input, case.weight) == shape


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs"), [(0, 2, 4), (3, 0, 4), (3, 2, 0), (0, 0, 0)]
)
def test_empty_arrays(batch, inputs, outputs, transposed, dtype):
    weight = (inputs, outputs // 2, 3, 3) if transposed else (outputs, inputs // 2, 3, 3)
    options = {"groups": 2, "transposed": transposed, "dtype": dtype}
    check_case(Conv, Case((batch, inputs, 5, 5), weight, **options))


def test_untouched_positions_get_exact_zeros():
    x, w, _, g = Case((1, 2, 8, 8), (3, 2, 2, 2), stride=3).arrays()
    out = Conv(stride=3).grad_input(x.shape, w, g, out=np.full_like(x, np.nan))
    assert not out[:, :, [2, 5]].any() and not out[..., [2, 5]].any()
    assert np.count_nonzero(out) == 2 * 6 * 6


def test_a_half_precision_sum_does_not_stall():
    assert Conv().grad_bias(np.ones((1, 2, 40, 40), "bfloat16")).tolist() == [1600, 1600]


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
@pytest.mark.parametrize("present", list(np.ndindex(2, 2, 2)))
def test_double_backward_counts_none_as_zero(present, dtype):
    case = Case((2, 4, 5, 6), (6, 2, 3, 2), stride=(1, 2), padding=1, groups=2, dtype=dtype)
    x, w, _, g = case.arrays()
    pairs = list(zip(case.arrays(seed=1), present, strict=False))
    results = Conv(**case.options).double_backward(x, w, g, *(a if p else None for a, p in pairs))
    zeroed = (a if p else np.zeros_like(a) for a, p in pairs)
    for result, exact in zip(
        results, Reference(case).double_backward(x, w, g, *zeroed), strict=True
    ):
        assert_close(result, exact, dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_double_backward_rounds_its_two_terms_once(dtype):
    def array(*values):
        return np.array(values, dtype).reshape(1, -1, 1, 1)

    # The terms are 4096 + 1 and -4096, and neither type can hold the first.
    x, w, gg_input, gg_weight = array(-4096, 0), array(1, 1), array(4096, 1), array(1, 1)
    result = Conv().double_backward(x, w, array(1), gg_input, gg_weight, array(2).reshape(1))
    assert result.grad_output.item() == 3


@pytest.mark.parametrize("elements", [1, 300, 3000])
def test_half_precision_double_backward_in_slabs(elements, monkeypatch):
    monkeypatch.setattr(stacking, "SLAB_ELEMENTS", elements)
    monkeypatch.setattr(plans, "slot", plans.slots(100))
    for seed in range(60):
        check_case(Conv, random_case(seed, 2, dtype="float16", channels=3), ["double"])


def test_slabs_of_a_causal_layer_do_not_look_ahead(monkeypatch):
    monkeypatch.setattr(stacking, "SLAB_ELEMENTS", 1 << 17)
    monkeypatch.setattr(plans, "slot", plans.slots(100))
    case = Case((1, 64, 60, 40), (64, 64, 3, 3), padding=((2, 0), (1, 1)), dtype="float16")
    x, w, _, g = case.arrays()
    for row in (29, 30):
        spoiled = x.copy()
        spoiled[:, :, row] = np.nan
        results = Conv(**case.options).double_backward(x, w, g, spoiled, w, mask=(0, 0, 1))
        assert np.isfinite(results.grad_output[:, :, :row]).all()
