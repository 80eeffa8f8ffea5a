"""Outputs, running statistics and every gradient, held to PyTorch in float64."""

import numpy as np
import pytest
import torch
from network_support import built, check, program
from random_networks import ACTIVATIONS, RandomGraph
from small_networks import NETWORKS, Lambda
from torch import nn

from convgen.compiler.toolchain import host
from convgen.network import stages
from convgen.network.emit.convolutions import kept_packed
from convgen.network.ir.groups import FusionGroup

BATCH = 4


@pytest.mark.parametrize("in_tiles", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_real_blocks(in_tiles, request, tmp_path):
    if in_tiles:
        request.getfixturevalue("small_tiles")
    torch.manual_seed(0)
    examples = [torch.randn(BATCH, *shape) for shape in NETWORKS.values()]
    check(*built([make() for make in NETWORKS], examples, tmp_path))


def test_slabs_of_depthwise_layers(small_tiles, tmp_path):
    """Each geometry has another halo. A gate and its mean belong to several tiles of a sample."""
    torch.manual_seed(0)

    def block(taps, stride, padding, dilation):
        conv = nn.Conv2d(16, 16, taps, stride, padding, dilation, groups=16, bias=False)
        gated = Lambda(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid())
        layers = nn.BatchNorm2d(16), nn.SiLU(), conv, nn.BatchNorm2d(16), gated
        return nn.Sequential(*layers, nn.Conv2d(16, 8, 1), nn.InstanceNorm2d(8))

    geometries = [
        (3, 1, 1, 1),
        (3, 2, 1, 1),
        (5, 2, 2, 1),
        (3, 1, 2, 2),
        (4, 2, 1, 1),
        (2, 3, 0, 1),
    ]
    examples = [torch.randn(BATCH, 16, 48, 7) for _ in geometries]
    check(*built([block(*geometry) for geometry in geometries], examples, tmp_path))
    schedule = stages.scheduled(program(tmp_path / "net.onnx").graphs["training"])
    groups = [step for part in schedule.values() for step in part if isinstance(step, FusionGroup)]
    assert sum(group.slabs > 2 for group in groups) >= 2 * len(geometries) - 2
    assert any(join.shares > 1 for group in groups for join in group.joins)


def test_a_weight_that_tiles_keep_packed_is_never_stale(small_tiles, tmp_path):
    """The direct kernel packs over Winograd's weight in a tile that the guard refuses."""
    torch.manual_seed(0)
    layer = nn.Sequential(nn.LeakyReLU(), nn.Conv2d(48, 48, 3, padding=1), nn.LeakyReLU(0.9))
    Network, network, (x,) = built([layer], [torch.randn(8, 48, 24, 24)], tmp_path)
    schedule = stages.scheduled(program(tmp_path / "net.onnx").graphs["training"])
    (group,) = [step for step in schedule["compute"] if isinstance(step, FusionGroup)]
    assert group.tiles == len(x)
    assert kept_packed(group)
    assert any("Kernel: winograd," in path.read_text() for path in tmp_path.rglob("*data*.c"))
    x[[1, 2, 6]] *= 1e20
    for net in (Network(1), Network(2)):
        for _ in range(2):
            with torch.no_grad():
                layer[1].weight.neg_()
                net.parameters["0.1.weight"][...] = layer[1].weight
                (expected,) = network(x)
            errors = np.abs(net.forward(x.numpy()) - expected.numpy()).max((1, 2, 3))
            assert (errors <= 2e-5 * expected.abs().amax((1, 2, 3)).numpy()).all()


def test_parameters_that_are_no_shared_weight(small_tiles, tmp_path):
    """A stack of matrices, and a layer's input. Their gradients accumulate like any other."""
    torch.manual_seed(0)

    def learned(shape, function, *layers):
        return Lambda(function, nn.Parameter(torch.randn(shape) / 4), *layers)

    def fed(x, w, layer):
        return layer(w).tanh() * x

    cases = {
        learned((BATCH, 12, 10), lambda x, w: (x.tanh() @ w).tanh()): (20, 12),
        learned((BATCH, 24, 20), lambda x, w: (x.tanh() @ w).tanh()): (96, 24),
        learned((BATCH, 96, 24), lambda x, w: (w @ x.tanh()).tanh()): (24, 20),
        learned((96, 24), fed, nn.Linear(24, 20)): (96, 20),
        learned((1, 3, 9), fed, nn.Conv1d(3, 4, 3)): (4, 7),
    }
    examples = [torch.randn(BATCH, *shape) for shape in cases.values()]
    check(*built(cases, examples, tmp_path), smaller=False)


def test_random_graphs_without_convolutions(small_tiles, tmp_path):
    graphs = [RandomGraph(seed, BATCH, products=False) for seed in range(8)]
    check(*built(graphs, [graph.example for graph in graphs], tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 200, 10))
def test_random_graphs(first, request, tmp_path):
    if first % 20:
        request.getfixturevalue("small_tiles")
    graphs = [RandomGraph(seed, BATCH) for seed in range(first, first + 10)]
    isas = [isa.name for isa in host.isas_of(host.architecture())]
    isas = isas[isas.index(host.best_isa().name) :]
    isa = isas[first // 10 % len(isas)]
    check(*built(graphs, [graph.example for graph in graphs], tmp_path, isa=isa))


def test_nearest_positions_that_fall_on_a_border(tmp_path):
    members = [nn.Upsample(scale_factor=scale) for scale in (1 / 3, 0.2, 1.1)]
    members += [nn.Upsample((22, 46))]
    examples = [torch.randn(BATCH, 2, 26, 14) for _ in members]
    check(*built(members, examples, tmp_path))


def test_long_sums_about_a_large_mean(tmp_path):
    """Many blocks, a short last one, and a variance that a sum of squares would lose."""
    torch.manual_seed(0)
    members = nn.BatchNorm2d(19), nn.GroupNorm(2, 8), nn.LayerNorm(5001), nn.BatchNorm1d(2500)
    shapes = (19, 61, 67), (8, 70, 90), (3, 5001), (2500,)
    examples = [300 + torch.randn(BATCH, *shape) for shape in shapes]
    last = [lambda x, f: f(x.permute(0, 3, 1, 2))] * 2 + [lambda x, f: f(x)] * 2
    examples[:2] = [example.permute(0, 2, 3, 1).contiguous() for example in examples[:2]]
    check(*built(map(Lambda, last, members), examples, tmp_path))


def test_activations_over_the_whole_range(tmp_path):
    """Each element on its own, with corners, tails and what is not finite."""
    sizes = np.concatenate([np.geomspace(1e-30, 80, 400), np.linspace(0, 12, 601), [3, 6, 1e4]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)[None]
    members = [make() for make in ACTIVATIONS] + [Lambda(torch.erf), Lambda(torch.exp)]
    Network, network, _ = built(members, [torch.tensor(x)] * len(members), tmp_path)
    net = Network()
    outputs = net.forward(*[x] * len(members))
    slopes = net.backward(*[np.ones_like(x)] * len(members))
    for member, output, slope in zip(network.double(), outputs, slopes, strict=True):
        exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        wanted = member(exact)
        wanted.sum().backward()
        # Those that cancel, as 1 + erf does, are good beside their argument only.
        floor = 4e-7 * np.fmin(np.abs(x), 10) + 3e-7 * isinstance(member, (Lambda, nn.Hardsigmoid))
        close = np.isclose(output, wanted.detach().float(), 2e-6, floor + 1e-37, equal_nan=True)
        assert close.all(), (member, x[~close])
        close = np.isclose(slope, exact.grad.float(), 2e-6, 4e-6)[:, :-1]
        assert close.all(), (member, x[:, :-1][~close])
