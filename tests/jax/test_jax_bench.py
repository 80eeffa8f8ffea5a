"""`convgen bench --jax` from end to end, on tiny layers and models. No speed is asserted."""

import json
from dataclasses import replace

import jax
import pytest
from typer.testing import CliRunner

from convgen.bench import runs
from convgen.bench.jax import networks
from convgen.cli import app
from convgen.jax import _arrange

LAYERS = [
    {"input": [2, 4, 9, 9], "weight": [6, 2, 3, 3], "groups": 2, "padding": [[2, 0], 1]},
    {"input": [3, 4, 9], "weight": [4, 3, 3], "stride": 2, "output_padding": 1, "transposed": True},
]
LAYERS[0]["padding_mode"] = "circular"


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setattr(runs, "keep_freed_memory", lambda: True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layers.json").write_text(json.dumps(LAYERS))
    return lambda *options: CliRunner().invoke(app, ["bench", "--jax", "--seconds=0", *options])


@pytest.fixture
def small_model(monkeypatch):
    def network(p, x):
        return networks._classify(p, jax.nn.relu(networks._conv(p, x, 8, 3)))

    monkeypatch.setitem(networks.MODELS, "small", networks.Model(network, (2, 8, 8, 3)))


@pytest.fixture
def wrong_results(monkeypatch):
    right = _arrange.result
    monkeypatch.setattr(_arrange, "result", lambda *arguments: 1.5 * right(*arguments))


def results(outcome):
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)["results"]


@pytest.mark.parametrize("option", ["--pass=backward", "--pass=forward", "--pass=per-sample"])
def test_each_layer_is_checked_and_raced_in_both_orders(bench, option):
    found = results(bench("layers.json", option, "--json"))
    assert [result["order"] for result in found] == ["first", "last"] * 2
    for result in found:
        assert result["error"] <= 1e-5 and result["kernels"]
        assert result["ratio"] == result["baseline_seconds"] / result["seconds"]


def test_a_model_trains_alike_on_both_sides(bench, small_model):
    (run,) = results(bench("--models", "--layer=small", "--json"))
    assert run["follows"] and not run["fallbacks"] and run["losses_on"][-1] < run["losses_on"][0]


@pytest.mark.parametrize("options", ["layers.json --order=last", "--models --layer=small"])
def test_a_wrong_result_fails_the_run(bench, small_model, wrong_results, options):
    outcome = bench(*options.split())
    assert outcome.exit_code == 1 and "FAILED" in outcome.output


@pytest.mark.parametrize("option", ["--threads=1", "--isa=avx2", "--scaling", "--pass=double"])
def test_what_xla_cannot_follow_is_refused(bench, option):
    outcome = bench(option)
    assert outcome.exit_code == 2 and "cannot be combined" in outcome.output


def test_a_batch_that_cannot_fit_is_refused(bench):
    outcome = bench("--models", "--batch=1000000")
    assert outcome.exit_code == 2 and "would allocate" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("name", networks.MODELS)
def test_every_model(bench, name, monkeypatch):
    model = networks.MODELS[name]
    shape = (2, 16, 16, 16, 1) if len(model.input) == 5 else (4, 96, 96, 3)
    monkeypatch.setitem(networks.MODELS, name, replace(model, input=shape))
    (run,) = results(bench("--models", f"--layer={name}", "--json"))
    assert run["follows"] and not run["fallbacks"]
