"""A slip, a signal, a fork or a rebuild costs no training."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from app_support import built, weights_of
from network_support import export, graph, imported, program
from torch import nn

X = np.random.default_rng(0).standard_normal((4, 3), np.float32)


@pytest.fixture(scope="module")
def Network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slips")
    network = nn.Sequential(nn.BatchNorm1d(3), nn.PReLU(3), nn.BatchNorm1d(3))
    path = export(network, [torch.tensor(X)], folder / "net.onnx")
    return imported(built(program(path, input_grad=False), folder)).Network


@pytest.fixture(scope="module")
def Slow(tmp_path_factory):
    """A pass takes long enough to interrupt, and needs little memory and no convolution."""
    folder = tmp_path_factory.mktemp("slow")

    class Pairs(nn.BatchNorm1d):
        def forward(self, x):
            x = super().forward(x)
            for _ in range(8):
                x = (x[:, :, None] * x[:, None]).sin().mean(2)
            return x

    path = export(Pairs(2048), [torch.randn(2, 2048)], folder / "net.onnx")
    network = program(path, [(8, 2048)], input_grad=False)
    return imported(built(network, folder, isa="portable")).Network


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_gradient_that_is_not_finite(Network, value, optimizer):
    net = Network()
    net.backward(net.forward(X))
    net.step(0.1, "adamw")
    net.backward(net.forward(X))
    net.gradients["1.weight"][-1] = value
    before = net.save_bytes()
    with pytest.raises(FloatingPointError, match=r"'1\.weight'"):
        net.step(0.1, optimizer, max_norm=1)
    assert net.save_bytes() == before


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_bad_batch_leaves_the_running_statistics(Network, value):
    net, bad = Network(), X.copy()
    before, bad[0, 0] = weights_of(net), value
    net.forward(bad)
    np.testing.assert_equal(weights_of(net), before)
    net.forward(X)
    assert (net.statistics["0.running_mean"] != before["0.running_mean"]).all()


@pytest.mark.parametrize(
    "calls",
    [
        *("TEx", "TTBx", "TTEx", "TETBx", "TExx"),
        *("TBB", "EBB", "EEBB", "TBEB", "TSEB", "TLEB", "TTBTBB", "TExEB", "TBTBTB"),
    ],
)
def test_a_backward_pass_that_may_be_meant_for_an_earlier_forward_pass(Network, calls):
    """Training, Evaluation, Backward, Step, Load, and x for a backward pass that is refused."""
    net = Network()
    for call in calls:
        if call == "x":
            with pytest.raises(RuntimeError, match="earlier forward pass"):
                net.backward(X)
        elif call in "TE":
            net.forward(X, training=call == "T")
        elif call == "B":
            net.backward(X)
        elif call == "S":
            net.step(0.1)
        else:
            net.load_bytes(net.save_bytes())


def scaled(folder, factor):
    nodes = [onnx.helper.make_node("PRelu", ["x", "w"], ["y"])]
    nodes.append(onnx.helper.make_node("LeakyRelu", ["y"], ["z"], alpha=factor))
    path = graph(folder / "m.onnx", nodes, {"x": [1]}, ["z"], w=np.float32([factor]))
    return built(program(path), folder, "rebuilt")


def test_a_rebuild_is_run_and_spares_a_saved_state(tmp_path):
    x, folder = np.float32([-1]), scaled(tmp_path, 2.0)
    Network = imported(folder).Network
    old = Network()
    scaled(tmp_path, 3.0)
    assert (old.forward(x), Network().forward(x)) == (-4, -9)
    del sys.modules["rebuilt"]

    net, initial = Network(), folder / "initial.state"
    net.parameters["w"] = [5]
    for is_released in (False, True):
        net.save(initial)
        with pytest.raises(ValueError, match=r"initial\.state.*saved over"):
            scaled(tmp_path, 2.0)
        assert Network().parameters["w"] == 5
        if not is_released:  # its manifests have no digests
            manifest = json.loads((folder / "manifest.json").read_bytes())
            (folder / "manifest.json").write_text(json.dumps(manifest | {"digests": {}}))
            net.forward(x)
    initial.rename(folder / "mine.state")
    assert (scaled(tmp_path, 2.0) / "mine.state").read_bytes() == net.save_bytes()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_save_keeps_permissions_and_links(Network, tmp_path, mode):
    net, path, link = Network(), tmp_path / "net.state", tmp_path / "latest"
    link.symlink_to(path)
    net.save(link)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(mode)
    net.step(0.1)
    net.save(link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (mode, net.save_bytes())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the next save clears the draft away")
def test_a_save_that_is_killed_leaves_nothing(Network, tmp_path):
    folder = Path(Network._folder)
    script = f"""
import resource, signal, sys
sys.path.insert(0, {str(folder.parent)!r})
from {folder.name} import Network
net = Network()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
net.save("net.state")
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGXFSZ
    )
    assert not list(tmp_path.iterdir())


def test_only_an_abandoned_draft_is_cleared_away(Network, tmp_path):
    busy, abandoned = (tmp_path / f"net.state.convgen-draft{number}" for number in (0, 1))
    busy.touch(), abandoned.touch()
    os.utime(abandoned, (0, 0))
    Network().save(tmp_path / "net.state")
    assert set(tmp_path.iterdir()) == {busy, tmp_path / "net.state"}


def interrupted(call, handler):
    """Run `call` with a signal soon after its start."""
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_stops_a_pass_and_leaves_the_network_whole(Slow):
    net, x = Slow(1), np.random.default_rng(0).standard_normal((8, 2048), np.float32)
    before, saved = net.save_bytes(), []

    def save_and_stop(*_):
        saved.append(net.save_bytes())
        with pytest.raises(RuntimeError, match="signal handler"):
            net.step(0.1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted(lambda: net.forward(x), save_and_stop)
    assert saved == [before] == [net.save_bytes()]  # a whole pass would have moved the statistics
    with pytest.raises(RuntimeError, match="no forward pass"):
        net.backward(x)

    interrupted(lambda: net.forward(x), lambda *_: None)
    assert net.save_bytes() != before
    net.gradients["weight"][...] = 1
    with pytest.raises(KeyboardInterrupt):
        interrupted(lambda: net.backward(x), signal.default_int_handler)
    assert not any(it.any() for it in net.gradients.values())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_a_pass(Slow):
    net, done = Slow(2), threading.Event()
    x = np.random.default_rng(0).standard_normal((1, 2048), np.float32)
    wanted = net.forward(x, training=False)

    def spin():
        while not done.is_set():
            net.forward(x, training=False)

    (thread := threading.Thread(target=spin)).start()
    time.sleep(0.01)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(20)
        try:
            os._exit(not np.array_equal(net.forward(x, training=False), wanted))
        finally:
            os._exit(2)
    done.set(), thread.join()
    assert os.waitpid(child, 0)[1] == 0
