"""`explain`, `algorithm="tune"`, and which libraries a call asks for."""

from dataclasses import replace

import numpy as np
import pytest
from support import Case, check_case, plan_of

import convgen
from convgen import Conv
from convgen.compiler import on_demand, stages
from convgen.runtime import plans, tuning

DENSE = Case((2, 32, 20, 20), (32, 32, 3, 3), padding=1)


@pytest.fixture
def races(monkeypatch):
    """The kernels of each race that tuning holds."""
    held, race = [], tuning._race
    monkeypatch.setattr(tuning, "_winners", plans.slots(100))
    monkeypatch.setattr(plans, "slot", plans.slots(100))
    monkeypatch.setattr(tuning, "_race", lambda k, *rest: held.append(k) or race(k, *rest))
    return held


def test_explain_tells_what_each_pass_runs():
    conv = Conv(stride=2, padding="same")
    case = Case((1, 3, 10, 10), (4, 3, 7, 7), stride=2, padding="same")
    explanation = conv.explain(case.input, case.weight, np.float32)
    assert list(explanation.passes) == ["forward", "grad_input", "grad_weight", "grad_bias"]
    for name, plan in explanation.passes.items():
        assert plan == plan_of(conv, case, name.removeprefix("grad_"))
        assert plan.source.is_file() and plan.reason and plan.tasks >= 1
        for text in (str(explanation), explanation._repr_html_()):
            assert name in text and plan.kernel in text and plan.source.name in text
    assert "(1, 4, 5, 5)" in str(explanation) and "[(2, 3), (2, 3)]" in str(explanation)
    assert explanation.draw(1) in explanation.draw(0) and "\n" in explanation.draw()
    with pytest.raises(ValueError, match="axis=2"):
        explanation.draw(2)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_an_algorithm_can_be_forced(algorithm):
    passes = Conv(**DENSE.options, algorithm=algorithm).explain(DENSE.input, DENSE.weight).passes
    assert {passes[name].algorithm for name in passes if name != "grad_bias"} == {algorithm}
    check_case(Conv, DENSE, algorithm=algorithm)


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
def test_tuned_results_are_right(dtype, races):
    check_case(Conv, replace(DENSE, dtype=dtype), algorithm="tune")
    assert races


def test_tuning_happens_once_and_spares_the_callers_arrays(races):
    x, w, _, g = DENSE.arrays()
    expected = Conv(**DENSE.options, algorithm="tune").grad_input(x.shape, w, g)
    plans.slot.cache_clear()
    out = np.zeros_like(x)
    Conv(**DENSE.options, algorithm="tune").grad_input(x.shape, w, g, out=out, accumulate=True)
    np.testing.assert_allclose(out, expected, atol=1e-3)
    (kernels,) = races
    assert {kernel.plan().algorithm for kernel in kernels} == {"direct", "winograd"}


def test_the_quickest_candidate_wins(races, monkeypatch):
    for quickest in range(1, plan_of(Conv(**DENSE.options), DENSE, "forward").candidates + 1):
        tuning._winners.cache_clear()
        monkeypatch.setattr(
            tuning, "_timer", lambda *_, n=quickest: lambda k: 1 + (k.request.candidate != n)
        )
        plan = plan_of(Conv(**DENSE.options, algorithm="tune"), DENSE, "forward")
        assert plan == races[-1][quickest - 1].plan()


@pytest.mark.parametrize("algorithm", ["auto", "tune"])
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "causal"},
        {"padding": ((2, 0), (1, 1))},
        {"padding": ((1, 1), (3, 0))},
        {"padding": ((0, 2), (1, 1)), "transposed": True},
        {"padding": ((0, 1), (1, 1)), "stride": (2, 1), "transposed": True},
    ],
    ids=str,
)
def test_causal_layers_never_get_winograd(algorithm, options, races):
    conv = Conv(**options, algorithm=algorithm)
    passes = conv.explain((4, 64, 28, 28), (64, 64, 3, 3)).passes
    found = [*passes.values(), *(kernel.plan() for race in races for kernel in race)]
    assert {plan.algorithm for plan in found} == {"direct"}


def test_only_the_libraries_that_a_call_needs_are_loaded(monkeypatch):
    loads, load = [], stages.load
    monkeypatch.setattr(stages, "load", lambda specs: loads.append(len(specs)) or load(specs))
    x, w, _, g = DENSE.arrays()

    monkeypatch.setattr(Conv, "_source", on_demand.OnDemand())
    Conv(padding=1).backward(x, w, g, mask=(False, False, False))
    Conv(padding=1).backward(x, w, g, mask=(True, False, False))
    Conv(stride=3, transposed=True).forward(x[:1], w[..., :2])
    assert loads == [1]

    monkeypatch.setattr(Conv, "_source", on_demand.OnDemand())
    Conv(padding=1).backward(x, w, g)
    assert loads == [1, 2]


def test_the_public_names():
    assert convgen.__all__ == ["Conv", "formulas", "grad"]
    assert all(hasattr(convgen, name) for name in convgen.__all__)
    public = sorted(name for name in vars(convgen.grad) if not name.startswith("_"))
    assert public == convgen.grad.__all__ and len(public) == 18
