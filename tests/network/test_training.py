"""One small classifier, built by the command, trained and saved as a user would."""

import copy
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from network_support import build, compare, disturbed, export, imported, program
from small_networks import Lambda, head, normed
from torch import nn
from torch.nn import functional
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import host
from convgen.network import stages
from convgen.network.ir.operations import Contraction

X = np.random.default_rng(0).standard_normal((6, 3, 10, 10), np.float32)
LABELS = np.arange(6) % 5


def classifier():
    torch.manual_seed(0)
    return disturbed(nn.Sequential(normed(3, 8, 3), nn.ReLU(), normed(8, 8, 1), nn.ReLU(), head(8)))


def perceptron(width=7, *layers):
    """It has no convolution to compile."""
    torch.manual_seed(0)
    return disturbed(
        nn.Sequential(nn.BatchNorm1d(width), nn.PReLU(width), nn.LayerNorm(width), *layers)
    )


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("training"), classifier()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    path = export(network, [torch.tensor(X[:2])], folder / "My classifier.v2.onnx", **options)
    flags = ["--model", path, "--out", folder, "--input-shape", "6,3,10,10"]
    result = CliRunner().invoke(app, ["build", *map(str, flags), "--isa", host.best_isa().name])
    assert result.exit_code == 0, result.output
    (made,) = (path.parent for path in folder.glob("*/manifest.json"))
    return imported(made).Network, network, made, result.output


def train(net, steps, *arguments, **options):
    for _ in range(steps):
        loss, grad = net.cross_entropy(net.forward(X), LABELS)
        assert net.backward(grad) is None
        net.step(*arguments, **options)
    return loss


def state(net):
    return {
        name: array.copy() for name, array in (*net.parameters.items(), *net.statistics.items())
    }


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first.keys() | second.keys())


def test_the_report(module):
    _, _, folder, text = module
    assert folder.name.isidentifier()
    for word in ("0.0.weight", "Weight gradient", "Fused", "Arena", "Code", "import Network"):
        assert word in text
    assert "Warning" not in text
    assert not re.search(r"(?m)weight .* -$", text)  # each layer has a weight gradient's kernel


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {}),
        ("AdamW", {"betas": (0.8, 0.9)}),
    ],
)
def test_training_follows_pytorch_and_loads_back(module, kind, options):
    Network, network, *_ = module
    net, network = Network(), copy.deepcopy(network).double()
    optimiser = getattr(torch.optim, kind)(network.parameters(), 0.05, **options)
    for _ in range(5):
        optimiser.zero_grad()
        loss = functional.cross_entropy(network(torch.tensor(X).double()), torch.tensor(LABELS))
        loss.backward()
        optimiser.step()
    assert train(net, 5, 0.05, kind, **options) == pytest.approx(loss.item(), 1e-4)
    fresh = classifier().eval()
    missing = fresh.load_state_dict({n: torch.tensor(a) for n, a in state(net).items()}, False)
    assert not missing.unexpected_keys
    assert all(name.endswith("num_batches_tracked") for name in missing.missing_keys)
    for name, array in state(net).items():
        np.testing.assert_allclose(array, network.state_dict()[name], rtol=1e-3, atol=1e-4)
    wanted = fresh(torch.tensor(X[:1])).detach()
    np.testing.assert_allclose(net.forward(X[:1], training=False), wanted, rtol=1e-4, atol=1e-5)


def test_gradients_accumulate_and_a_backward_pass_repeats(module):
    net = module[0]()
    grads = np.random.default_rng(1).standard_normal((2, 6, 5), np.float32)
    net.forward(X[:4])
    net.backward(grads[0, :4])
    first, statistics = copy.deepcopy(dict(net.gradients)), state(net)
    net.backward(grads[0, :4])
    assert same(first, net.gradients)
    assert same(statistics, state(net))
    net.forward(X)
    net.backward(grads[1], accumulate=True)
    total = copy.deepcopy(dict(net.gradients))
    net.backward(grads[1])
    for name, second in net.gradients.items():
        np.testing.assert_allclose(total[name], first[name] + second, rtol=1e-5, atol=1e-6)


def test_a_smaller_batch_ignores_what_a_larger_one_left(module):
    Network, network, *_ = module
    net = Network()
    net.backward(net.forward(X * np.nan, training=False))
    compare(net, network, [X[:2]])


def test_the_losses(module):
    net, rng = module[0](), np.random.default_rng(0)
    scores = 50 * rng.standard_normal((3, 4, 5, 2), np.float32)
    labels = np.where(rng.random((3, 5, 2)) < 0.2, -100, rng.integers(4, size=(3, 5, 2)))
    for own, theirs, targets in [
        (net.cross_entropy, functional.cross_entropy, labels),
        (net.mean_squared_error, functional.mse_loss, scores[::-1].copy()),
    ]:
        exact = torch.tensor(scores, requires_grad=True)
        wanted = theirs(exact, torch.tensor(targets))
        wanted.backward()
        loss, grad = own(scores, targets)
        assert loss == pytest.approx(wanted.item(), 1e-6)
        np.testing.assert_allclose(grad, exact.grad, rtol=1e-5, atol=1e-8)


def test_a_save_resumes_to_the_bit(module, tmp_path):
    net, other = module[0](), module[0]()
    train(net, 2, 0.01, "adamw")
    net.save(tmp_path / "net.state")
    net.save(tmp_path / "net.state")
    other.load(tmp_path / "net.state")
    assert train(net, 2, 0.01, "adamw") == train(other, 2, 0.01, "adamw")
    assert same(state(net), state(other))
    assert [path.name for path in tmp_path.iterdir()] == ["net.state"]


def test_files_that_are_refused_change_nothing(module, tmp_path):
    net = module[0]()
    net.save(path := tmp_path / "net.state")
    good = path.read_bytes()
    train(net, 1, 0.1)
    before = state(net)
    flipped = bytes([good[-40] ^ 1])
    for content, words in [
        (b"", "not a saved network"),
        (good[:30], "cut short"),
        (good[:-4], "cut short"),
        (good[:-40] + flipped + good[-39:], "damaged"),
        (good[:8] + b"\2" + good[9:], "another version"),
        (good[:16] + bytes(8) + good[24:], "another network"),
        (b"my notes", "not a saved network"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            net.load(path)
    assert same(before, state(net))
    with pytest.raises(ValueError, match="not a saved network"):
        net.save(path)
    assert path.read_bytes() == b"my notes"
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a saved network"):
        net.save(pipe)
    with pytest.raises(FileNotFoundError):
        net.save(tmp_path / "nowhere" / "net.state")
    with pytest.raises(IsADirectoryError):
        net.load(tmp_path)


def test_a_save_that_fails_keeps_the_old_file(module, tmp_path):
    Network, _, folder, _ = module
    Network().save(path := tmp_path / "net.state")
    before = path.read_bytes()
    script = f"""
import re
import resource, sys
sys.path.insert(0, {str(folder.parent)!r})
from {folder.name} import Network
net = Network()
net.step(0.1, "adamw")
assert not {{"convgen", "onnx", "sympy"}} & sys.modules.keys()
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
net.save({str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_mistakes(module):
    Network = module[0]
    net = Network()
    with pytest.raises(RuntimeError, match="no forward pass"):
        net.backward(np.zeros((6, 5), np.float32))
    scores = net.forward(X[:3])
    for call, words in [
        (lambda: net.forward(np.concatenate([X, X])), r"built for \(6, 3, 10, 10\)"),
        (lambda: net.forward(X[:0]), "'x' has shape"),
        (lambda: net.forward(X[:2, :, 1:]), "'x' has shape"),
        (lambda: net.forward(X.astype(float)), "float64"),
        (lambda: net.backward(scores[:2]), r"needs \(3, 5\)"),
        (lambda: net.cross_entropy(scores, [0, 1, 5]), "label"),
        (lambda: net.cross_entropy(scores, [0.0, 1.0, 2.0]), "integer"),
        (lambda: net.step(float("nan")), "lr is nan"),
        (lambda: net.step(0.1, "adam"), "adamw"),
        (lambda: net.parameters.__setitem__("4.2.bias", [1.0]), r"shape \(5,\)"),
        (lambda: Network(threads=0), "threads is 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="save"):
        pickle.dumps(net)
    assert np.array_equal(net.forward(np.asfortranarray(X[:3])), scores)
    net.step(0.1)
    with pytest.raises(RuntimeError, match="no forward pass"):
        net.backward(scores)


def test_frozen_layers_cost_nothing(module):
    (path,) = module[2].parent.glob("*.onnx")
    graph = program(path, [X.shape], ["4.*"], input_grad=False).graphs["training"]
    steps = stages.scheduled(graph)["backward"]
    assert [step.result for step in steps if isinstance(step, Contraction)] == ["w"]
    assert max(tensor.size for step in steps for tensor in step.reads) <= 6 * 8
    with pytest.raises(ValueError, match=r"'4.\*' would"):
        program(path, [X.shape], ["4"])


def test_train_picks_parameters_and_a_save_fits_any_choice(tmp_path):
    network, x = perceptron(), X.reshape(-1, 10)[:5, :7]
    path = export(network, [torch.tensor(x)], tmp_path / "net.onnx")
    net = build(path, train=["1.*", "2.bias"])()
    assert list(net.gradients) == ["1.weight", "2.bias"]
    compare(net, network, [x])
    before = state(net)
    net.step(0.1, "adamw")
    assert {n for n, a in state(net).items() if (a != before[n]).any()} == set(net.gradients)
    net.save(saved := tmp_path / "net.state")
    whole = build(path, [(9, 7)])()
    whole.load(saved)
    assert same(state(net), state(whole))
    other = export(perceptron(7, nn.Tanh()), [torch.tensor(x)], tmp_path / "other.onnx")
    with pytest.raises(ValueError, match="another network"):
        build(other)().load(saved)


def test_dropout_is_seeded(tmp_path):
    x = np.ones((8, 20_000), np.float32)
    network = Lambda(lambda x, f: torch.stack([f(x), f(x)], 1), nn.Dropout(0.25))
    Network = build(export(network, [torch.tensor(x)], tmp_path / "net.onnx"))
    net = Network(1, seed=5)
    first, second = net.forward(x), net.forward(x)
    np.testing.assert_allclose(net.backward(np.ones_like(second)), second.sum(1))
    assert set(np.unique(first)) == {0, np.float32(1 / 0.75)}
    masks = [first[:, 0], first[:, 1], second[:, 0], np.roll(first[:, 0], 1)]
    masks.append(Network(seed=6).forward(x)[:, 0])
    assert np.abs(np.corrcoef([mask.ravel() for mask in masks]) - np.eye(5)).max() < 0.01
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.004)
    assert np.array_equal(Network(3, seed=5).forward(x), first)
    assert (net.forward(x, training=False) == 1).all()
    net.save(tmp_path / "net.state")
    (resumed := Network()).load(tmp_path / "net.state")
    assert np.array_equal(resumed.forward(x), net.forward(x))


def test_the_sources_need_no_flags(module, tmp_path):
    shutil.copytree(module[2], tmp_path, dirs_exist_ok=True)
    for source in (tmp_path / "src" / "network").glob("*.c"):
        flags = "-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"
        subprocess.run(["cc", *flags, "-O2", "-c", source], cwd=tmp_path, check=True)
