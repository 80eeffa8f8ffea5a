"""The method: turns, statistics and checks. Nothing here depends on real time."""

import platform
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import convgen
from convgen.bench import checks, passes, peer, routes
from convgen.bench.layers import our_layers
from convgen.bench.networks import MODELS
from convgen.bench.results import Result, Settings
from convgen.bench.summary import summarise
from convgen.bench.timing import race
from convgen.layer_files.layer import Layer


def test_sides_take_turns_and_an_outlier_does_not_decide():
    order, times = [], {"a": iter([9, 1, 2, 50, 2, 3]), "b": iter([9, 4, 4, 4, 1, 70])}

    def stopwatch(call, repeats):
        order.append(call())
        return next(times[order[-1]])

    assert race([lambda: "a", lambda: "b"], 0, stopwatch=stopwatch) == [2, 4]
    assert "".join(order) == "ab" * 6


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_causes_no_further_page_faults():
    script = """
import resource
from convgen.bench.timing import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * (size << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

size = 64
usual = min(faults(), faults())
assert keep_freed_memory()
assert min(faults(), faults()) * 10 < usual
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pytorch_keeps_one_dimensional_channels_last_operands():
    layer = Layer("", "", (2, 16, 50), (16, 16, 3), (1,), (1,), (1,), (0,))
    tensors = passes.make_operands(layer, "last", "float32", "backward").map(peer.as_tensor)
    grad_input, _ = peer.their_pass(layer, "backward", "last", tensors)()
    assert grad_input.is_contiguous(memory_format=torch.channels_last)
    assert not grad_input.is_contiguous()


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular", "symmetric"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("dims", "size"), [(1, 9), (2, 9), (2, 2)])
def test_pytorchs_side_pads_as_ours_does(dims, size, transposed, mode):
    shapes = (2, 4, size, 8)[: dims + 2], (4, 2, 3, 2)[: dims + 2]
    geometry = [(2, 1), ((3, 1), (0, 2)), (1, 2), (int(transposed), 0)]
    layer = Layer("", "", *shapes, *(each[:dims] for each in geometry), 2, transposed, mode)
    for name, order in product(passes.PARTS, ("first", "last")):
        operands = passes.make_operands(layer, order, "float32", name)
        ours = passes.our_pass(convgen.Conv(**layer.arguments), name, operands)()
        theirs = peer.their_pass(layer, name, order, operands.map(peer.as_tensor))()
        assert checks.largest_error(ours, theirs) < 1e-5, (name, order)


@pytest.mark.parametrize("order", ["first", "last"])
def test_relu_data_is_sparse_with_nearly_dead_channels(order):
    layer = our_layers()[2]
    normal, relu = (
        passes.make_operands(layer, order, "float32", "backward", data)
        for data in ("normal", "relu")
    )
    assert relu.input.min() == 0 > relu.grad_output.min()
    assert np.array_equal(relu.weight, normal.weight)
    for name in ("input", "grad_output"):
        assert np.mean(getattr(normal, name) == 0) < 1e-4
        counts = np.count_nonzero(getattr(relu, name), axis=(0, 2, 3))
        dead, alive = np.split(np.sort(counts), 2)
        assert dead.min() == 0 and 8 < np.median(dead) < dead.max() <= 32
        assert 0.4 < alive.mean() / (8 * 14 * 14) < 0.6


@pytest.mark.parametrize("wrong", [1e-3, np.nan, np.inf])
def test_one_wrong_element_is_an_error(wrong):
    exact = np.ones((3, 4))
    result = exact.astype(np.float32)
    assert checks.largest_error([result, result], [exact, exact]) == 0
    result[1, 2] += wrong
    assert checks.largest_error([exact, result], [exact, exact]) > checks.BOUNDS["float32"]


def summary(results, **settings):
    return {each.name: each for each in summarise(results, Settings(**settings))}


def test_families_are_geometric_means():
    layer = our_layers()[0]
    results = [Result(layer, "first", 1, 8), Result(layer, "last", 2, 1)]
    assert summary(results)["dense-3"].value == pytest.approx(2)
    assert summary(results, against="backward")["dense-3"].value == pytest.approx(0.5)
    assert summary(results)["worst layer"].note == f"{layer.name} (last)"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("efficientnet-b0", 5_288_548),
        ("shufflenet-v2", 2_278_604),
        ("resnet-50", 25_557_032),
        ("mobilenet-v2", 3_504_872),
        ("convnext-t", 28_589_128),
    ],
)
def test_networks_have_their_published_sizes(name, parameters):
    with torch.device("meta"):
        assert sum(each.numel() for each in MODELS[name].build().parameters()) == parameters


def test_torch_compile_is_given_the_whole_network():
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    work = routes.Workload.of(replace(MODELS["critic"], loss=None), 1, "float32")
    with torch.compiler.set_stance(force_backend=record):
        routes.InPyTorch(work, "inductor", "last", Settings())
    (graph,) = graphs
    assert sum(node.target is torch.conv2d for node in graph.graph.nodes) == 13


def test_a_disagreement_is_settled_for_one_output_channel_in_either_order():
    layer = Layer("", "", (2, 4, 50), (1, 4, 7), (1,), (3,), (1,), (0,))
    operands = passes.make_operands(layer, "last", "float32", "backward")
    right = passes.our_pass(convgen.Conv(**layer.arguments), "backward", operands)()
    error = checks.error_of([1.01 * it for it in right], layer, "backward", operands, "float32")
    assert error == pytest.approx(0.01, rel=1e-3)
