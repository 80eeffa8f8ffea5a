"""Files as exporters write them, and files that are refused."""

import sys

import numpy as np
import onnx
import pytest
import torch
from network_support import build, compare, disturbed, export, graph, program, refusal
from onnx.helper import make_node
from small_networks import NETWORKS, normed
from torch import nn

from convgen.network.frontends.onnx import model
from convgen.network.ir.limits import MAX_NODES

RELU = [make_node("Relu", ["x"], ["y"])]
SCALED = [make_node("Mul", ["x", "w"], ["y"])]
X = {"x": [2, 3]}
W = np.float32([1, 2, 3])


def test_every_cause_is_named_at_once_and_only_once(tmp_path):
    nodes = [
        make_node("Mul", ["x", "w"], ["m"]),
        make_node("Hardmax", ["m"], ["h"], "first"),
        make_node("Hardmax", ["h"], ["a"], "again"),
        make_node("LSTM", ["a"], ["r"], "recurrent"),
        make_node("Swirl", ["r"], ["b"], "second", domain="custom"),
        make_node("Conv", ["b", "k"], ["c"], "victim"),
        make_node("Cast", ["c"], ["d"], "third", to=onnx.TensorProto.DOUBLE),
        make_node("Reshape", ["d", "bytes"], ["y"], "fourth"),
    ]
    inputs = X | {"bytes": np.zeros(2, np.uint8)}
    text = refusal(graph(tmp_path / "net.onnx", nodes, inputs, w=W, k=W.reshape(1, 1, 3)))
    assert "victim" not in text
    for words in (
        "'bytes' (input): it needs uint8",
        "'first', 'again' (Hardmax)",
        'the backend "convgen"',
        "custom.Swirl",
        "it needs double",
        "shape must be constant",
        "--train '*' --freeze w",
    ):
        assert text.count(words) == 1, text
    text = refusal(graph(tmp_path / "net.onnx", nodes[:2], {"x": ["n", 3]}, ["h"], w=W))
    assert all(words in text for words in ("--input-shape 8,3", "Hardmax", "--freeze w"))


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
        (SCALED, {"x": [2, "n"]}, ["--input-shape", "2,4"], "do not agree"),
        (RELU, X, ["--input-shape", "2,4"], "only the batch can change"),
        (RELU, X, ["--inference", "--input-grad"], "does not go with --input-grad"),
        (RELU, X, ["--dtype", "float16"], "float32 or bfloat16"),
        (RELU, X, [], "add --input-grad"),
        (SCALED, X, ["--freeze", "v"], "--freeze 'v' matches no"),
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


@pytest.mark.parametrize(("own", "theirs"), [(21, 21), (21, 11), (13, 20)])
def test_a_function_has_its_own_defaults_and_opset(own, theirs, tmp_path):
    header = f'<domain: "my", opset_import: ["": {theirs}, "my": 1]>'
    total = "a = Constant<value_ints = [1]>() y = ReduceSum(x, a)"
    total = total if theirs >= 13 else "y = ReduceSum<axes = [1]>(x)"
    text = f"""
        <ir_version: 10, opset_import: ["": {own}, "my": 1]>
        net (float[2, 3] x) => (float[2, 1] y) {{
            a = my.Leak(x)
            b = my.Outer(a)
            c = my.Outer<j: float = 3.0>(b)
            d = my.Leak<k: float = 7.0>(c)
            y = my.Sum(d)
        }}
        {header} Leak<k: float = 0.5>(x) => (y) {{ y = LeakyRelu<alpha: float = @k>(x) }}
        {header} Sum(x) => (y) {{ {total} }}
        {header} Inner<i>(x) => (y) {{ y = my.Leak<k: float = @i>(x) }}
        {header} Outer<j>(x) => (y) {{ y = my.Inner<i: float = @j>(x) }}
    """
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "net.onnx")
    read = model.read(path)
    assert [node.attributes["alpha"] for node in read.nodes[:4]] == [0.5, 0.5, 3, 7]
    onnx.checker.check_model(read.proto, full_check=True)
    assert program(path).outputs[0].shape == (2, 1)


def test_corners_of_the_format(tmp_path):
    """An old Dropout, two in one branch, blank outputs, and a Resize that changes no size."""
    drops = [make_node("Dropout", ["wide"], [name], ratio=0.5) for name in "ab"]
    results = [onnx.helper.make_tensor_value_info(name, 1, None) for name in "ab"]
    arm = onnx.helper.make_graph(drops, "arm", [], results)
    nodes = [
        make_node("If", ["c"], ["first", "second"], then_branch=arm, else_branch=arm),
        make_node("Resize", ["x", "none", "scales"], ["linear"], mode="linear"),
        make_node("Resize", ["linear", "none", "scales"], ["resized"], nearest_mode="floor"),
        make_node("BatchNormalization", ["x", *"szzs"], ["normed", "", "", "", ""], epsilon=0.0),
    ]
    inputs = {"x": np.arange(36, dtype="f").reshape(2, 3, 6), "wide": np.ones((2, 2000), "f")}
    stored = {"c": True, "none": W[:0], "scales": np.float32([1, 1, 1.1]), "s": W / W, "z": 0 * W}
    outputs = "first", "second", "resized", "normed"
    path = graph(tmp_path / "net.onnx", nodes, inputs, outputs, 11, **stored)
    net = build(path, freeze=["*"])()
    first, second, resized, normed = net.forward(*inputs.values())
    assert (first == 0).mean() == pytest.approx(0.5, abs=0.04)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.04)
    assert (net.forward(*inputs.values(), training=False)[0] == 1).all()
    assert np.array_equal(resized, inputs["x"])
    np.testing.assert_allclose(normed, inputs["x"], 1e-6)


def test_names_stay_text(tmp_path):
    odd = 'a"*/ \\\n??/ {{ x }} ../é'
    nodes = [make_node("Mul", [f"in{odd}", odd], [f"out{odd}"], odd)]
    path = graph(tmp_path / "net.onnx", nodes, {f"in{odd}": [2, 3]}, [f"out{odd}"], **{odd: W})
    net = build(path, train=[odd])()
    assert list(net.parameters) == [odd]
    assert np.array_equal(net.forward(np.ones((2, 3), np.float32))[1], W)


def test_the_missing_extra_is_explained(tmp_path, monkeypatch):
    path = graph(tmp_path / "net.onnx", RELU, X)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in refusal(path)


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 20])
def test_opsets(opset, tmp_path):
    layers = nn.BatchNorm1d(6), nn.ReLU6(), nn.GroupNorm(2, 6), nn.GELU(), nn.AvgPool1d(3, 2, 1)
    network, x = disturbed(nn.Sequential(*layers, nn.Softmax(1))).eval(), torch.randn(3, 6, 9)
    path = export(network, [x], tmp_path / "net.onnx", training=False, opset_version=opset)
    found = compare(build(path, train=["*"])(), network, [x], training=False)
    assert found.keys() >= dict(network.named_parameters()).keys()


@pytest.mark.slow
@pytest.mark.parametrize("make", NETWORKS, ids=lambda make: make.__name__)
def test_the_default_exporter(make, tmp_path):
    torch.manual_seed(0)
    network, x = disturbed(make()).eval(), torch.randn(3, *NETWORKS[make])
    torch.onnx.export(network, (x,), path := tmp_path / "net.onnx", verbose=False)
    if make.__name__ in ("resnet", "mobilenet"):
        assert "that the export folded" in refusal(path)
    net, exact = build(path, train=["*"])(), x.double().requires_grad_()
    y = network.double()(exact)
    y.square().sum().backward()
    found = net.forward(x.numpy())
    np.testing.assert_allclose(found, y.detach(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        net.backward(2 * found), exact.grad, atol=1e-4 * exact.grad.abs().max()
    )
