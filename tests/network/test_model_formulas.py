"""`convgen formulas --model`, held to what PyTorch's own layers do."""

import json
import random

import numpy as np
import pytest
import sympy
import torch
from network_support import export, graph
from onnx.helper import make_node
from small_networks import NETWORKS, Lambda, residual
from torch import nn
from torch.nn import functional
from typer.testing import CliRunner

from convgen.cli import app


def run(path, *flags):
    return CliRunner().invoke(app, ["formulas", "--model", str(path), *map(str, flags)])


def answer(path, *flags):
    result = run(path, "--format", "json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.output)


def holds(sizes, size):
    starts = (start for start in sizes["starts"] if start <= size)
    return size in sizes["others"] or any((size - s) % sizes["period"] == 0 for s in starts)


def patchgan():
    layers = [nn.Conv2d(2, 2, 4, stride, 1) for stride in (2, 2, 2, 1, 1)]
    return nn.Sequential(*(part for conv in layers for part in (conv, nn.LeakyReLU(0.2))))


def test_a_patchgan_critic_sees_70(tmp_path):
    path = export(patchgan(), [torch.zeros(1, 2, 64, 48)], tmp_path / "critic.onnx")
    assert answer(path)["values"]["output_size"] == [6, 4]
    found = answer(path, "--input-size", 256)
    assert found["values"] == {
        "input_size": [256, 256],
        "output_size": [30, 30],
        "receptive_field": [70, 70],
        "total_stride": [8, 8],
    }
    assert [layer["values"]["receptive_field"][0] for layer in found["layers"]] == [
        4,
        10,
        22,
        46,
        70,
    ]
    assert found["expressions"]["output_size"][0] == "floor(input_size/8) - 2"
    assert found["sizes_with_nothing_left_over"][0] == {"period": 8, "starts": [24], "others": []}
    assert "receptive_field   70   70" in "\n".join(
        run(path, "--input-size", 256).output.split("\n")[:8]
    )
    for format in ("latex", "markdown"):
        assert "70" in run(path, "--format", format).output
    refused = run(path, "--input-size", 20)
    assert refused.exit_code == 2
    assert "any size from 24" in refused.output


def random_stack(rng):
    def layer():
        taps, stride, dilation = rng.randint(1, 5), rng.randint(1, 3), rng.randint(1, 2)
        inner = nn.Conv1d(1, 1, 3, 2, 1), nn.ConvTranspose1d(1, 1, 4, 2, 1)
        return rng.choice(
            [
                nn.Conv1d(1, 1, taps, stride, rng.randint(0, 2), dilation),
                nn.ConvTranspose1d(1, 1, taps + stride, stride, rng.randint(0, 1)),
                nn.AvgPool1d(taps + 1, stride, rng.randint(0, 1), ceil_mode=rng.random() < 0.5),
                nn.Upsample(scale_factor=stride + 1, mode=rng.choice(["nearest", "linear"])),
                Lambda(lambda x: functional.pad(x, (taps, 1))[..., 1:-1:stride]),
                residual(nn.Conv1d(1, 1, 3, padding=dilation, dilation=dilation)),
                Lambda(lambda x, f: x + f(x)[..., : x.shape[-1]], nn.Sequential(*inner)),
            ]
        )

    return nn.Sequential(*(layer() for _ in range(4)))


@pytest.mark.parametrize("seed", range(12))
def test_random_stacks(seed, tmp_path):
    network = random_stack(random.Random(seed))
    for weight in network.parameters():
        nn.init.ones_(weight)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "time"}}}
    path = export(network, [torch.zeros(1, 1, 600)], tmp_path / "stack.onnx", **options)
    found = answer(path)
    assert "output_size" not in found["values"]
    size = sympy.sympify(found["expressions"]["output_size"][0])
    for n in range(600, 620):
        assert size.subs("input_size", n) == network(torch.zeros(1, 1, n)).shape[-1]

    x = torch.zeros(1, 1, 3000, requires_grad=True)
    y = network(x)[0, 0]
    middle = range(len(y) // 2, min(len(y) // 2 + 64, len(y) * 3 // 4))
    slopes = (torch.autograd.grad(y[o], x, retain_graph=True)[0].ravel() for o in middle)
    widest = max(np.ptp(np.flatnonzero(slope > 1e-4 * slope.max())) + 1 for slope in slopes)
    assert found["values"]["receptive_field"] == [widest]
    growth = network(torch.zeros(1, 1, 3000 + 1296)).shape[-1] - len(y)
    assert found["values"]["total_stride"] == [pytest.approx(1296 / growth)]


def test_the_sizes_whose_skip_connections_agree(tmp_path):
    def level(inner):
        down = nn.Sequential(nn.MaxPool1d(2), inner, nn.ConvTranspose1d(2, 1, 2, 2))
        return Lambda(lambda x, f: torch.cat([x, f(x)], 1), down)

    network = level(level(level(nn.Conv1d(1, 2, 3, padding=1))))
    path = export(network, [torch.zeros(1, 1, 32)], tmp_path / "unet.onnx")
    found = answer(path, "--input-size", 36)
    assert "does not run" in found["remarks"][0]
    assert [n for n in range(1, 50) if holds(found["sizes_that_run"][0], n)] == [*range(8, 50, 8)]
    assert not answer(path)["remarks"]
    assert "8, plus any multiple of 8" in run(path).output


def test_a_branch_that_is_padded_to_fit(tmp_path):
    def level(x, f):
        gap = x.shape[2] - (y := f(x)).shape[2]
        return x + functional.pad(y, [gap // 2, gap - gap // 2])

    network = Lambda(level, nn.Sequential(nn.MaxPool1d(4), nn.ConvTranspose1d(1, 1, 4, 4)))
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "size"}}}
    path = export(network, [torch.zeros(1, 1, 19)], tmp_path / "net.onnx", **options)
    found = answer(path, "--input-size", 26)
    assert found["values"]["output_size"] == [26]
    assert all(holds(found["sizes_that_run"][0], n) for n in range(4, 50))


@pytest.mark.parametrize(("down", "size"), [(2, 30), (2, 31), (8, 33), (1, 12)])
def test_a_branch_that_is_resized_to_fit(down, size, tmp_path):
    layer = nn.Conv1d(1, 1, 5, down, 2 * (down > 1))
    network = residual(shortcut=nn.Sequential(layer, nn.Upsample(size)))
    found = answer(export(network, [torch.zeros(1, 1, size)], tmp_path / "net.onnx"))["values"]
    assert found["receptive_field"] == [max(5, down + 2)]


@pytest.mark.parametrize("make", NETWORKS, ids=lambda make: make.__name__)
def test_real_blocks_at_another_size(make, tmp_path):
    network, shape = make(), NETWORKS[make]
    path = export(network, [torch.zeros(2, *shape)], tmp_path / "net.onnx")
    body = network[:-1] if len(shape) == 3 else network
    wanted = body(torch.zeros(2, shape[0], *[48] * len(shape[1:]))).shape[2:]
    assert answer(path, "--input-size", 48)["values"]["output_size"] == list(wanted)


def test_what_cannot_be_followed_is_named(tmp_path):
    nodes = [make_node("Einsum", ["x"], ["y"], "swap", equation="abc->acb")]
    path = graph(tmp_path / "odd.onnx", nodes, {"x": [1, 2, 3]})
    for result, text in [
        (run(path), "'swap' (Einsum)"),
        (run(path, "--stride", 2), "--model does not go with --stride"),
        (run(tmp_path / "none.onnx"), "no such file"),
        (CliRunner().invoke(app, ["formulas"]), "--dims"),
    ]:
        assert result.exit_code == 2
        assert text in result.output


def test_one_layers_answer_comes_first():
    flags = ["formulas", "--dims", "1", "--input-size", "9", "--kernel-size", "3"]
    first_lines = CliRunner().invoke(app, flags).output.splitlines()[:15]
    assert ["output_size", "7"] in [line.split() for line in first_lines]
