"""Matrix products of awkward sizes, attention in tiles, and networks in bfloat16."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from network_support import Together, build, built, check, disturbed, export, own_step, program
from small_networks import NETWORKS, Lambda
from torch import nn

from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import host
from convgen.network.module import build as module
from convgen.network.module.sources import compiled

BATCH = 4
ISAS = [isa.name for isa in host.isas_of(host.architecture())]
ISAS = [*ISAS[ISAS.index(host.best_isa().name) :], "portable"]
ISAS = [ISAS[0], *(pytest.param(isa, marks=pytest.mark.slow) for isa in dict.fromkeys(ISAS[1:]))]


def attention(heads, width):
    def attend(x, project):
        q, k, v = project(x).unflatten(-1, (3, heads, width)).permute(2, 0, 3, 1, 4)
        scores = (q @ k.transpose(2, 3) * width**-0.5).softmax(-1)
        return (scores @ v).transpose(1, 2).flatten(2)

    return Lambda(attend, nn.Linear(heads * width, 3 * heads * width))


def products():
    """Rows, terms and columns on both sides of each block's and each tile's size."""
    torch.manual_seed(0)
    sizes = [(1, 1, 1), (1, 530, 70), (7, 33, 17), (131, 5, 129), (215, 150, 48), (3, 16, 600)]
    members, shapes = [], []
    for rows, depth, columns in sizes:
        weight = nn.Parameter(torch.randn(depth, columns) / depth**0.5)
        members += [Lambda(torch.matmul, weight), nn.Conv1d(depth, columns, 1)]
        shapes += [(rows, depth), (depth, rows)]
    members += [attention(2, 5), attention(1, 16), attention(3, 8)]
    shapes += [(9, 10), (150, 16), (48, 24)]
    members += [Lambda(lambda x: x.transpose(1, 2) @ x)]
    shapes += [(21, 35)]
    members += [Lambda(lambda x: x[:, :3] @ x.transpose(1, 2))]  # so few rows take dot products
    shapes += [(21, 35)]
    return members, [torch.randn(BATCH, *shape) for shape in shapes]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("in_tiles", [False, True])
def test_sizes_at_the_edges_of_blocks(in_tiles, isa, request, tmp_path):
    if in_tiles:
        request.getfixturevalue("small_tiles")
    check(*built(*products(), tmp_path, isa=isa))


@pytest.mark.parametrize(("batch", "heads"), [(1, 1), (2, 4)])
def test_attention_stores_no_scores(batch, heads, tmp_path):
    tokens = 6144
    path = export(
        attention(heads, 32), [torch.zeros(batch, tokens, 32 * heads)], tmp_path / "a.onnx"
    )
    made = compiled(program(path), Spec("net", 0, isas=("portable",)), threads=2)
    assert made.arena_bytes < 4 * batch * heads * tokens**2 / 3


def errors_in_bfloat16(Network, network, examples):
    """The relative error of each result: ours, and autocast's."""
    found, seeds = own_step(Network(), [example.numpy() for example in examples])

    def step(dtype, autocast):
        own = copy.deepcopy(network).to(dtype)
        with torch.autocast("cpu", enabled=autocast):
            outputs = own(*(example.to(dtype) for example in examples))
        sum((y * torch.tensor(g)).sum() for y, g in zip(outputs, seeds, strict=True)).backward()
        results = {f"output {i}": y.detach() for i, y in enumerate(outputs)}
        results |= {name: weight.grad for name, weight in own.named_parameters()}
        return {name: result.double().numpy() for name, result in results.items()}

    exact = step(torch.float64, False)
    exact = {name: it for name, it in exact.items() if np.abs(it).max() > 1e-9}
    return [
        {name: np.linalg.norm(side[name] - it) / np.linalg.norm(it) for name, it in exact.items()}
        for side in (found, step(torch.float32, True))
    ]


@pytest.mark.parametrize("kind", ["stand-in", *ISAS])
def test_bfloat16_is_as_accurate_as_autocast(kind, small_tiles, monkeypatch, tmp_path):
    if kind == "stand-in":
        real = module.compiled
        emulated = lambda net, spec, *a, **k: real(net, replace(spec, emulate=True), *a, **k)  # noqa: E731
        monkeypatch.setattr(module, "compiled", emulated)
    members, examples = products()
    for make in list(NETWORKS)[:2]:
        members.append(make())
        examples.append(torch.randn(BATCH, *NETWORKS[make]))
    network = disturbed(Together(members))
    path = export(copy.deepcopy(network), examples, tmp_path / "net.onnx")
    Network = build(path, isa=None if kind == "stand-in" else kind, dtype="bfloat16")
    ours, theirs = errors_in_bfloat16(Network, network, examples)
    assert not {name: error for name, error in ours.items() if error > 3 * theirs[name] + 0.01}
    assert np.mean(list(ours.values())) <= np.mean(list(theirs.values()))
    assert np.median(list(ours.values())) > 1e-4  # it did round
