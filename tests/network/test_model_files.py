"""Files as exporters write them, and files that are refused."""

import sys

import numpy as np
import onnx
import pytest
import torch
from network_support import build, compare, disturbed, export, graph, program
from onnx.helper import make_node
from small_networks import NETWORKS, Lambda, normed
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from typer.testing import CliRunner

from convgen.cli import app
from convgen.network.frontends.onnx import model
from convgen.network.ir.limits import MAX_NODES

RELU = [make_node("Relu", ["x"], ["y"])]
SCALED = [make_node("Mul", ["x", "w"], ["y"])]
X = {"x": [2, 3]}
W = np.float32([1, 2, 3])


def refusal(path, *flags):
    out = path.parent / "out"
    result = CliRunner().invoke(app, ["build", "--model", str(path), "--out", str(out), *flags])
    assert result.exit_code == 2, result.output
    assert not out.exists()
    return result.output


def test_all_unsupported_nodes_are_named_at_once(tmp_path):
    nodes = [
        make_node("Hardmax", ["x"], ["a"], "first"),
        make_node("Swirl", ["a"], ["b"], "second", domain="custom"),
        make_node("Conv", ["b", "w"], ["c"], "victim"),
        make_node("Cast", ["c"], ["d"], "third", to=onnx.TensorProto.INT32),
        make_node("Reshape", ["x", "d"], ["y"], "fourth"),
    ]
    text = refusal(graph(tmp_path / "net.onnx", nodes, X, w=np.ones((1, 1, 1), np.float32)))
    assert "4 nodes" in text
    for words in ("'first' (Hardmax)", "custom.Swirl", "only float32", "shape must be constant"):
        assert words in text


@pytest.mark.parametrize(
    ("nodes", "shapes", "flags", "words"),
    [
        (RELU, {"x": ["n", 3]}, [], "--input-shape 8,3"),
        (RELU, X, ["--input-shape", "2,3,4"], "has 2 axes"),
        (RELU, X, ["--input-shape", "2,0"], "--input-shape"),
        (RELU, X, ["--input-shape", "2,3", "--input-shape", "2,3"], "once for each input"),
        (RELU, X, ["--input-shape", "100000,100000"], "2^31 - 1"),
        (RELU, X, ["--dims", "2"], "does not go with --dims"),
        (RELU, X, ["--target", "cuda"], "--target"),
        (SCALED, X, ["--train", "v*"], "matches no parameter"),
        (SCALED, X, ["--input-shape", "2,4"], "do not agree"),
        ([make_node("Add", ["x", "y"], ["a"]), make_node("Neg", ["a"], ["y"])], X, [], "cycle"),
        ([make_node("Relu", ["z"], ["y"])], X, [], "nothing makes"),
        ([make_node("Add", ["x"], ["y"])], X, [], "lacks input 1"),
        ([make_node("Transpose", ["x"], ["y"], perm=1.5)], X, [], "malformed"),
        (RELU * (MAX_NODES + 1), X, [], f"limit is {MAX_NODES}"),
    ],
)
def test_refusals(nodes, shapes, flags, words, tmp_path):
    assert words in refusal(graph(tmp_path / "net.onnx", nodes, shapes, w=W), *flags)


def test_a_damaged_file_is_refused_or_read(tmp_path):
    network = nn.Sequential(normed(2, 3, 3), nn.MaxPool2d(2), nn.Upsample(scale_factor=2))
    whole = export(network, [torch.zeros(2, 2, 6, 6)], path := tmp_path / "net.onnx").read_bytes()
    path.write_bytes(whole[:-300])
    assert "damaged or cut short" in refusal(path)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            program(path)
        except ValueError:
            refused += 1
    assert refused > 100


def test_weights_beside_the_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = graph(folder / "net.onnx", SCALED, X, w=W)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert np.array_equal(model.read(path).initializers["w"], W)
    (folder / "w.bin").rename(outside := tmp_path / "w.bin")
    assert "no such file beside the model" in refusal(path)
    (folder / "link").symlink_to(outside)
    proto = onnx.load(path, load_external_data=False)
    for location in ("../w.bin", str(outside), "link"):
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
        assert "outside the model's folder" in refusal(path)


def test_functions(tmp_path):
    def nested(depth, body):
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("own", 1)]
        proto = onnx.load(graph(path, [make_node(f"F{depth}", ["x"], ["y"], domain="own")], X))
        proto.opset_import.append(opsets[1])
        for name in (f"F{level}" for level in range(depth + 1)):
            proto.functions.append(onnx.helper.make_function("own", name, "x", "y", body, opsets))
            body = [make_node(name, [a], [b], domain="own") for a, b in ("xa", "ay")]
        path.write_bytes(proto.SerializeToString())
        return path

    path, outside = tmp_path / "net.onnx", onnx.numpy_helper.from_array(W)
    onnx.external_data_helper.set_external_data(outside, "w.bin")
    outside.ClearField("raw_data")
    W.tofile(tmp_path / "w.bin")
    nodes = model.read(nested(2, [make_node("Constant", [], ["w"], value=outside), *SCALED])).nodes
    assert len(nodes) == 8
    assert np.array_equal(nodes[0].attributes["value"], W)
    assert f"limit of {MAX_NODES}" in refusal(nested(40, RELU))
    assert "cycle" in refusal(nested(1, [make_node("F1", ["x"], ["y"], domain="own")]))


def test_names_stay_text(tmp_path):
    odd = 'a"*/ \\\n??/ {{ x }} ../é'
    nodes = [make_node("Mul", [f"in{odd}", odd], [f"out{odd}"], odd)]
    path = graph(tmp_path / "net.onnx", nodes, {f"in{odd}": [2, 3]}, [f"out{odd}"], **{odd: W})
    net = build(path)()
    assert list(net.parameters) == [odd]
    assert np.array_equal(net.forward(np.ones((2, 3), np.float32))[1], W)


def test_the_missing_extra_is_explained(tmp_path, monkeypatch):
    path = graph(tmp_path / "net.onnx", RELU, X)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in refusal(path)


def test_mixing_samples_fixes_the_batch(tmp_path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    for function, least in [
        (lambda x: x.reshape(x.shape[0], -1) - x.mean(0), 1),
        (lambda x: x / x.shape[0], 4),
        (lambda x: x + x[:1], 4),
        (lambda x: x @ x.T, 4),
        (lambda x: torch.cat([x, x]), 4),
    ]:
        path = export(Lambda(function), [torch.zeros(4, 3)], tmp_path / "net.onnx", **options)
        assert program(path, [(4, 3)]).least_batch == least


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 20])
def test_opsets(opset, tmp_path):
    layers = nn.BatchNorm1d(6), nn.ReLU6(), nn.GroupNorm(2, 6), nn.GELU(), nn.AvgPool1d(3, 2, 1)
    network, x = disturbed(nn.Sequential(*layers, nn.Softmax(1))).eval(), torch.randn(3, 6, 9)
    path = export(network, [x], tmp_path / "net.onnx", training=False, opset_version=opset)
    found = compare(build(path)(), network, [x], training=False)
    assert found.keys() >= dict(network.named_parameters()).keys()


def test_what_an_export_for_inference_changes_is_pointed_out(tmp_path):
    def warnings(network, **options):
        path = export(network, [torch.zeros(2, 3, 8, 8)], tmp_path / "net.onnx", **options)
        return " ".join(program(path).warnings)

    layer, twins = normed(3, 4, 3), nn.Sequential(nn.BatchNorm2d(3), nn.BatchNorm2d(3))
    assert "share" in warnings(twins, training=False)
    assert "looks folded" in warnings(layer, training=False, do_constant_folding=True)
    assert not warnings(layer) + warnings(twins) + warnings(weight_norm(nn.Conv2d(3, 1, 1)))


def test_weight_normalisation_of_one_channel_is_trained(tmp_path):
    network = weight_norm(nn.Conv1d(3, 1, 3))
    state = program(export(network, [torch.zeros(2, 3, 9)], tmp_path / "net.onnx")).state
    assert {weight.name for weight in state.weights} == dict(network.named_parameters()).keys()


def test_parameters_that_are_not_trained_are_pointed_out(tmp_path):
    parts = (nn.Parameter(torch.rand(shape)) for shape in ((2, 1), (3,), (1,)))
    network = Lambda(lambda x, token, by, power: torch.cat([token, x / by], 1) ** power, *parts)
    warning = program(export(network, [torch.ones(2, 3)], tmp_path / "net.onnx")).warnings[0]
    assert "'part0', 'part1', 'part2' will not be trained" in warning


@pytest.mark.slow
def test_what_the_default_exporter_works_out(tmp_path):
    plain = nn.GroupNorm(2, 4, affine=False), nn.LayerNorm(5, elementwise_affine=False)
    network = nn.Sequential(weight_norm(nn.Conv1d(3, 4, 1, bias=False)), *plain).eval()
    torch.onnx.export(network, (torch.ones(2, 3, 5),), path := tmp_path / "net.onnx", verbose=False)
    compiled = program(path)
    (weight,) = compiled.state.weights
    assert weight.shape == (4, 3, 1)
    assert f"renamed '{weight.name}'" in compiled.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("make", NETWORKS, ids=lambda make: make.__name__)
def test_the_default_exporter(make, tmp_path):
    torch.manual_seed(0)
    network, x = disturbed(make()).eval(), torch.randn(3, *NETWORKS[make])
    torch.onnx.export(network, (x,), path := tmp_path / "net.onnx", verbose=False)
    if make.__name__ in ("resnet", "mobilenet"):
        assert "looks folded" in " ".join(program(path).warnings)
    net, exact = build(path)(), x.double().requires_grad_()
    y = network.double()(exact)
    y.square().sum().backward()
    found = net.forward(x.numpy())
    np.testing.assert_allclose(found, y.detach(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        net.backward(2 * found), exact.grad, atol=1e-4 * exact.grad.abs().max()
    )
