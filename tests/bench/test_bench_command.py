"""`convgen bench` from end to end, on tiny layers. No speed is asserted."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import convgen
from convgen.bench import machine, networks, peer, runs
from convgen.bench.passes import PARTS
from convgen.cli import app
from convgen.compiler.toolchain import host

LAYERS = [
    {"name": "[plain] $a^$", "input": [2, 4, 9, 9], "weight": [6, 2, 3, 3], "groups": 2},
    {"input": [3, 4, 9], "weight": [4, 3, 3], "stride": 2, "output_padding": 1, "transposed": True},
]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "layers.json"
    path.write_text(json.dumps(LAYERS))
    return str(path)


@pytest.fixture
def bench(monkeypatch):
    """Runs the command in this process, without its probes and its lasting settings."""
    monkeypatch.setattr(runs, "keep_freed_memory", lambda: True)
    monkeypatch.setattr(machine, "measure_limits", lambda *_: machine.Limits(1e11, 1e10))
    threads = torch.get_num_threads()
    yield lambda *arguments: CliRunner().invoke(app, ["bench", "--seconds=0", *arguments])
    torch.set_num_threads(threads)


def findings(outcome):
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


@pytest.mark.parametrize(
    "option", [*(f"--pass={name}" for name in PARTS), "--dtype=float64", "--scaling"]
)
def test_each_layer_is_checked_and_raced_in_both_orders(bench, file, option):
    results = findings(bench(file, option, "--json"))["results"]
    assert [result["order"] for result in results] == ["first", "last"] * 2
    for result in results:
        assert result["error"] <= 1e-5
        assert result["ratio"] == result["baseline_seconds"] / result["seconds"]
        assert result["kernels"] and min(result["tasks"]) >= 1
        assert result["peak_share"] > 0 < result["bandwidth_share"]


@pytest.mark.parametrize("data", ["normal", "relu"])
def test_the_data_reaches_the_kernels_and_is_recorded(bench, file, data, monkeypatch):
    right, least = convgen.Conv.backward, []

    def watched(conv, input, *arguments, **options):
        least.append(input.min())
        return right(conv, input, *arguments, **options)

    monkeypatch.setattr(convgen.Conv, "backward", watched)
    outcome = bench(file, f"--data={data}", "--json")
    assert findings(outcome)["settings"]["data"] == data
    assert f"on {data} data" in outcome.stderr
    assert (min(least) == 0) == (data == "relu")


def test_half_types(bench, file):
    results = findings(bench(file, "--dtype=bfloat16", "--layer=plain", "--json"))["results"]
    assert all(1e-5 < result["error"] < 1e-2 for result in results)


def test_the_table_shows_names_as_they_are(bench, file):
    outcome = bench(file, "--order=last", "--batch=1")
    assert outcome.exit_code == 0
    assert outcome.stdout.count("[plain] $a^$ ") >= 1
    assert "worst layer" in outcome.stdout


def test_a_wrong_result_is_not_timed(bench, file, monkeypatch):
    right = convgen.Conv.backward

    def wrong(*arguments, **options):
        results = right(*arguments, **options)
        results.weight[0, 0] *= 1.01
        return results

    monkeypatch.setattr(convgen.Conv, "backward", wrong)
    outcome = bench(file, "--json")
    assert outcome.exit_code == 1
    assert all(r["failure"] and not r["seconds"] for r in json.loads(outcome.stdout)["results"])


def test_random_layers_end_in_a_list_of_the_worst(bench):
    outcome = bench("--random=2", "--seed=0", "--batch=1", "--order=last")
    assert outcome.exit_code == 0
    assert outcome.stdout.partition("The worst")[2].count("weight [") == 2


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_a_chart_replaces_only_a_chart(bench, file, tmp_path, suffix):
    chart = tmp_path / f"chart{suffix}"
    for _ in range(2):
        assert bench(file, "--layer=plain", f"--plot={chart}").exit_code == 0
    assert chart.stat().st_size > 2000
    chart.write_text("mine")
    assert bench(file, f"--plot={chart}").exit_code == 2
    assert chart.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["absent.json"], "absent.json"),
        (["."], "cannot read"),
        (["--layer=nothing"], "'nothing'"),
        (["--family=thick"], "'thick'"),
        (["--models", "--layer=alexnet"], "'alexnet'"),
        (["--models", "--route=tvm"], "choose from inductor"),
        (["--route=module"], "need --models"),
        (["--isa=mmx"], "'mmx'"),
        (["--random=0"], "--random"),
        (["--threads=5000"], "threads"),
        ([f"--batch={10**400}"], "--batch"),
        (["--seconds=nan"], "--seconds"),
        (["--pass=sideways"], "sideways"),
        (["--models", "--startup"], "cannot be combined"),
        (["--models", "--data=relu"], "cannot be combined"),
        (["--scaling", "--pass=double"], "cannot be combined"),
        (["--plot=chart.txt"], ".png"),
        (["--plot=absent/chart.png"], "no folder"),
    ],
)
def test_a_mistake_exits_with_2_and_is_named(bench, arguments, text):
    outcome = bench(*arguments)
    assert outcome.exit_code == 2
    assert text in outcome.stderr


def test_a_layer_too_large_for_memory_is_refused(bench, tmp_path):
    path = tmp_path / "huge.json"
    path.write_text(json.dumps([{"input": [10**4, 64, 10**4, 10**4], "weight": [64, 64, 3, 3]}]))
    outcome = bench(str(path))
    assert outcome.exit_code == 2
    assert "allocate" in outcome.stderr


@pytest.mark.parametrize("batch", [30_000, 100_000_000])
@pytest.mark.parametrize("which", ["--models", "--layer=unet-3x3-128"])
def test_a_batch_too_large_for_memory_is_refused_before_anything_runs(
    bench, which, batch, monkeypatch
):
    monkeypatch.setattr(machine, "memory_limit", lambda: 64 << 30)
    outcome = bench(which, f"--batch={batch}")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "64.0 GiB of memory: choose a smaller --batch" in outcome.stderr


def run_out_of_memory(*_):
    torch.empty(1 << 60, dtype=torch.uint8)


def test_a_layer_that_pytorch_cannot_run_costs_only_that_layer(bench, file, monkeypatch):
    their_pass = peer.their_pass

    def failing(layer, *arguments):
        return their_pass(layer, *arguments) if layer.transposed else run_out_of_memory

    monkeypatch.setattr(peer, "their_pass", failing)
    outcome = bench(file, "--order=last", f"--threads={host.cores() + 1}", "--json")
    failed, measured = json.loads(outcome.stdout)["results"]
    assert outcome.exit_code == 1 and measured["ratio"]
    assert "allocate" in failed["failure"] and "fewer --threads" in failed["failure"]
    assert "the times mean little" in outcome.stderr


def test_a_model_that_pytorch_cannot_run_ends_in_a_message(bench, monkeypatch):
    failing = replace(networks.MODELS["critic"], loss=run_out_of_memory)
    monkeypatch.setitem(networks.MODELS, "critic", failing)
    outcome = bench("--models", "--layer=critic")
    assert outcome.exit_code == 2 and "allocate" in outcome.stderr


def test_a_model_is_checked_and_raced_by_each_route(bench, monkeypatch):
    def network():
        return torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Tanh())

    monkeypatch.setitem(networks.MODELS, "tiny", networks.Model(network, (2, 2, 10, 10)))
    found = findings(bench("--models", "--layer=tiny", "--no-torch-compile", "--json"))
    eager, *ours = found["results"]
    assert [row["route"] for row in ours] == ["switch", "backend", "module"]
    assert eager["saved_bytes"] == 2 * 4 * 8 * 8 * 4 < eager["peak_bytes"]
    for row, mean in zip(ours, found["summary"][::3], strict=True):
        assert row["error"] < 1e-5 and row["ratio"] == eager["seconds"] / row["seconds"]
        assert mean["value"] == pytest.approx(row["ratio"])


def test_a_module_is_raced_on_part_of_its_batch(bench, monkeypatch):
    tiny = networks.Model(lambda: torch.nn.Linear(6, 4), (8, 6))
    monkeypatch.setitem(networks.MODELS, "tiny", tiny)
    flags = "--models", "--layer=tiny", "--route=module", "--order=first"
    found = findings(bench(*flags, "--samples=3", "--json"))
    eager, module = found["results"]
    assert eager["saved_bytes"] == 3 * 4 * 4 and eager["share"] is None
    assert module["error"] < 1e-5 and module["share"] == found["summary"][-1]["value"]
    assert "has a batch of 8" in bench(*flags, "--samples=9").stderr


@pytest.mark.slow
def test_a_step_is_modelled_on_more_cores(bench, monkeypatch):
    def network():
        return torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.Tanh())

    monkeypatch.setitem(networks.COMPILED, "wide", networks.Model(network, (4096, 256)))
    (row,) = findings(bench("--models", "--layer=wide", "--cores=8", "--json"))["results"]
    assert row["barriers"] >= 2 and row["ratio"] == row["alone_seconds"] / row["seconds"] > 1
    assert bench("--cores=8").exit_code == 2


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.2, 1)])
def test_a_models_wrong_gradient_is_a_failure(bench, monkeypatch, factor, status):
    def loss(network, batch):
        return network(batch).sum() * (factor if convgen.torch.is_enabled() else 1)

    monkeypatch.setitem(networks.MODELS, "critic", replace(networks.MODELS["critic"], loss=loss))
    outcome = bench("--models", "--layer=critic", "--route=switch", "--batch=1", "--order=last")
    assert (outcome.exit_code, outcome.stdout.count("FAILED")) == (status, status)


def in_a_new_process(*arguments, prelude=""):
    script = f"{prelude}\nfrom convgen.cli import main\nmain()"
    command = [sys.executable, "-c", script, "bench", "--json", "--seconds=0", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_without_pytorch_our_side_is_checked_and_timed_alone(file):
    found = in_a_new_process(file, prelude="import sys; sys.modules['torch'] = None")
    assert found["machine"]["PyTorch"] == "not installed"
    assert float(found["machine"]["FMA peak"].split()[0]) > 0
    for result in found["results"]:
        assert result["seconds"] and 0 < result["error"] <= 1e-5 and result["ratio"] is None


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in [isa.name for isa in host.runnable_isas()], reason="needs AVX2")
def test_both_sides_are_held_to_an_instruction_set(file):
    found = in_a_new_process(file, "--isa=avx2", "--layer=plain")
    assert "avx2" in found["machine"]["processor"]
    assert "AVX2" in found["machine"]["PyTorch"]


@pytest.mark.slow
def test_specialised_modules_and_the_build_time(bench, file):
    found = findings(bench(file, "--specialised", "--layer=plain", "--json"))
    assert all(result["ratio"] for result in found["results"])
    assert [figure["unit"] for figure in found["summary"][-4:]] == [" lines", " KiB", " s", " s"]


@pytest.mark.slow
def test_startup(bench):
    cold, other_sizes, warm, *tiny, planning = findings(bench("--startup", "--json"))["summary"]
    assert cold["value"] > warm["value"] and len(tiny) == 4
    assert other_sizes["value"] > 0 and planning["value"] > 0


@pytest.mark.slow
def test_every_model_has_pytorchs_gradients():
    found = in_a_new_process("--models", "--batch=2", "--no-torch-compile")
    assert {row["model"] for row in found["results"] if row["agrees"]} == set(networks.MODELS)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_more_threads_than_the_system_grants_are_refused():
    limited = 'ulimit -s 8192; ulimit -v 6000000; exec "$0" -m convgen bench --threads 1024'
    done = subprocess.run(["sh", "-c", limited, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: --threads 1024 needs 2048 threads, but the system grants")
