"""From a saved state back to ONNX, and to a module that only infers."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from network_support import build, command, disturbed, export, graph, program
from onnx.helper import make_node
from small_networks import Lambda, head, normed
from torch import nn

from convgen.network.ir.operations import MapReduce
from convgen.network.module.state import initial_file

X = np.random.default_rng(0).standard_normal((4, 3, 8, 8), np.float32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a model and its state after a few steps, and the evaluation's outputs."""
    folder = tmp_path_factory.mktemp("export")
    torch.manual_seed(0)
    gate = Lambda(lambda x, g: x * g, nn.Parameter(torch.tensor(0.5)))
    up = nn.ConvTranspose2d(8, 6, 2, 2), nn.BatchNorm2d(6)
    layers = normed(3, 8, 3), nn.ReLU(), normed(8, 8, 1), nn.Tanh(), *up, gate, nn.Dropout(0.3)
    network = disturbed(nn.Sequential(*layers, head(6)))
    path = export(network, [torch.tensor(X)], folder / "net.onnx", input_names=["x"])
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=99
    )
    net = build(path, train=["*", "6.part0"], input_grad=False)()
    for _ in range(3):
        net.backward(net.cross_entropy(net.forward(X), np.arange(4))[1])
        net.step(0.05, "adamw")
    net.save(folder / "net.state")
    return folder, net.forward(X, training=False)


def exported(model, state, out, *flags):
    return command("export", "--model", model, "--state", state, "--out", out, *flags)


def run(path, x):
    onnx.checker.check_model(onnx.load(path))
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def test_onnx_runtime_gives_the_modules_outputs(trained, tmp_path):
    folder, wanted = trained
    for state in (*folder.glob("net*/initial.state"), folder / "net.state"):
        result = exported(folder / "net.onnx", state, out := tmp_path / "trained.onnx")
        assert result.exit_code == 0, result.output
    np.testing.assert_allclose(run(out, X), wanted, 1e-4, 1e-5)
    assert list(tmp_path.iterdir()) == [out]


def test_nothing_is_overwritten_and_no_other_state_is_taken(trained, tmp_path):
    folder, _ = trained
    model, state = folder / "net.onnx", folder / "net.state"
    (tmp_path / "link").symlink_to(model)
    (tmp_path / "twin").hardlink_to(model)
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "cut").write_bytes(state.read_bytes()[:-9])
    other = graph(tmp_path / "other.onnx", [make_node("Relu", ["x"], ["y"])], {"x": [1]})
    files = [path for place in (folder, tmp_path) for path in place.iterdir() if path.is_file()]
    before = [path.read_bytes() for path in files]
    new = tmp_path / "new.onnx"
    for arguments, words in [
        *(((model, state, out), "that are read") for out in (model, state, folder / "w.bin")),
        *(((model, state, tmp_path / name), "that are read") for name in ("link", "twin")),
        *(((model, state, out), "is no ONNX model") for out in (tmp_path / "notes", tmp_path)),
        ((other, state, new), "another network"),
        ((model, tmp_path / "cut", other), "cut short"),
        ((model, model, new), "not a saved network"),
        ((model, tmp_path / "nothing", new), "No such file"),
    ]:
        result = exported(*arguments)
        assert (result.exit_code, words in result.output) == (2, True), result.output
    assert [path.read_bytes() for path in files] == before
    assert not new.exists()


def test_weights_in_constants_and_branches_of_an_old_opset(tmp_path):
    text = """
        <ir_version: 6, opset_import: ["": 11]>
        net (float[2, 2] x) => (float[2, 2] y) <bool c = {0}, float val_1 = {1}> {
            w = Constant<value = float[2, 2] {1, 0, 0, 1}>()
            a = MatMul(x, w)
            b = Mul(a, val_1)
            y = If(c) <
                then_branch = g () => (float[2, 2] z) <float v = {1}> { z = Mul(b, v) },
                else_branch = g () => (float[2, 2] z) <float v = {1}> { z = Mul(b, v) }
            >
        }
    """
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "net.onnx")
    state = program(path, train=["*", "val_1"]).state
    changed = {name: 2 * array for name, array in state.initial.items()}
    (saved := tmp_path / "net.state").write_bytes(initial_file(replace(state, initial=changed)))
    assert "another network" in exported(path, saved, out := tmp_path / "out.onnx").output
    assert exported(path, saved, out, "--train", "*", "val_1").exit_code == 0
    assert onnx.load(out).opset_import[0].version == 11
    assert np.array_equal(run(out, np.eye(2, dtype="f")), 8 * np.eye(2))


def test_an_inference_module_folds_normalisation_and_takes_the_state(trained):
    folder, wanted = trained
    network = program(folder / "net.onnx", input_grad=False, inference=True)
    (graph,) = network.graphs.values()
    loops = [step for step in graph.compute if isinstance(step, MapReduce)]
    # What is left of the activations' size: two functions, and the mean at the end.
    assert len([loop for loop in loops if loop.size >= 4 * 8 * 8 * 8]) == 3
    net = build(folder / "net.onnx", input_grad=False, inference=True)()
    net.load(folder / "net.state")
    np.testing.assert_allclose(net.forward(X), wanted, 1e-4, 1e-5)
