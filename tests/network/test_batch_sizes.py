"""A size that an export baked in is never reused for another batch or another image."""

import numpy as np
import pytest
import torch
from network_support import build, compare, export, graph, program, refusal
from onnx.helper import make_node
from small_networks import Lambda
from torch import nn
from torch.nn import functional

FREE = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}


def test_mixing_samples_fixes_the_batch(tmp_path):
    for function, least in [
        (lambda x: x.reshape(x.shape[0], -1) - x.mean(0), 1),
        (lambda x: functional.mse_loss(x, x.tanh()), 1),
        (lambda x: torch.where(x > 0, x, torch.full_like(x, 2)).max(torch.ones_like(x)), 1),
        (lambda x: x + torch.ones_like(x).cumsum(0), 4),
        (lambda x: x * torch.ones_like(x).sum(0), 4),
        (lambda x: x / x.shape[0], 4),
        (lambda x: x * (x.long() + x.shape[0]), 4),
        (lambda x: x + x[:1], 4),
        (lambda x: x @ x.T, 4),
        (lambda x: torch.cat([x, x]), 4),
    ]:
        path = export(Lambda(function), [torch.zeros(4, 3)], tmp_path / "net.onnx", **FREE)
        assert program(path, [(4, 3)]).least_batch == least


@pytest.mark.parametrize("exported", [1, 4])
@pytest.mark.parametrize(
    ("function", "node"),
    [
        (lambda x: x.square().sum() / len(x), "/ReduceSum"),
        (lambda x: x - x.mean(0), "/ReduceMean"),
        (lambda x: x.softmax(0), "/Softmax"),
        (lambda x: x.T @ x / len(x), "/MatMul"),
        (lambda x: x[: len(x)], "/Slice"),
    ],
)
def test_a_fixed_batch_stays_where_a_node_reduces_across_it(exported, function, node, tmp_path):
    path = export(Lambda(function), [torch.zeros(exported, 3)], tmp_path / "net.onnx")
    for batch in {1, 8} - {exported} - ({1} if node == "/Slice" else set()):
        assert f"'{node}'" in refusal(path, "--input-grad", "--input-shape", f"{batch},3")
    if exported > 1 and node != "/Slice":
        network = program(path)
        assert network.least_batch == exported
        assert node in network.fixed_by


def test_a_call_with_another_batch_is_told_the_node(tmp_path):
    """The second output's first axis is no multiple of the batch."""
    network, x = Lambda(lambda x: (x.sum() / len(x), x.T * 2)), np.ones((4, 7), "f")
    net = build(export(network, [torch.tensor(x)], tmp_path / "net.onnx"))()
    assert np.array_equal(net.forward(x)[1], 2 * x.T)
    with pytest.raises(ValueError, match="batch cannot change, since '/ReduceSum'"):
        net.forward(x[:3])


def test_only_free_axes_and_the_batch_can_change(tmp_path):
    network, x = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveMaxPool2d(1)), torch.zeros(4, 3, 8, 8)
    path = export(network, [x], tmp_path / "net.onnx")
    assert "fixes the input" in refusal(path, "--input-shape", "4,3,12,12")
    assert program(path, [(6, 3, 8, 8)]).least_batch == 1
    nodes = [make_node("Mul", ["gain", "x"], ["a"]), make_node("Add", ["a", "row"], ["y"])]
    path = graph(tmp_path / "net.onnx", nodes, {"gain": [], "x": [2, "n"], "row": [1, 1]})
    assert program(path, [(5, 7), (1, 1)]).outputs[0].shape == (5, 7)
    assert "'row'" in refusal(path, "--input-shape", "5,7", "--input-shape", "5,1")


def test_a_reshape_that_holds_a_batch_of_one(tmp_path):
    def function(x, norm):
        h = norm(x.view(1, 2, 2, 3, 3).transpose(1, 2).reshape(1, 4, 3, 3))
        return functional.interpolate(h, (6, 6)).view(1, -1)

    network, x = Lambda(function, nn.GroupNorm(2, 4)), torch.randn(5, 4, 3, 3)
    each = Lambda(lambda x, f: torch.cat([function(it[None], f) for it in x]), network.part0)
    path = export(network, [x[:1]], tmp_path / "net.onnx")
    Network = build(path, [x.shape])
    compare(Network(), each, [x])
    compare(Network(), each, [x[:2]])


@pytest.mark.parametrize(("first", "held"), [(1, 1), ("n", 1), (4, 4)])
@pytest.mark.parametrize("batch", [1, 6])
def test_a_reshape_follows_the_batch(first, held, batch, tmp_path):
    nodes = [make_node("Reshape", ["x", "shape"], ["a"]), make_node("MatMul", ["a", "w"], ["y"])]
    stored = {"shape": [held, -1], "w": np.ones((12, 2), "f")}
    path = graph(tmp_path / "net.onnx", nodes, {"x": [first, 3, 4]}, **stored)
    assert program(path, [(batch, 3, 4)]).outputs[0].shape == (batch, 2)


def test_a_batch_that_is_hidden_in_a_reshape_is_refused(tmp_path):
    nodes = [make_node("Reshape", ["x", "shape"], ["y"], "shuffle")]
    for shape in ([6, -1], [6, 4]):
        path = graph(tmp_path / "net.onnx", nodes, {"x": [2, 3, 4]}, shape=shape)
        text = refusal(path, "--input-grad", "--input-shape", "4,3,4")
        assert "'shuffle'" in text
        assert "dynamic_axes" in text
