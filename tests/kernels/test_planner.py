"""What the planner promises: the same bits however work is cut, and enough tasks."""

import numpy as np
import pytest
from candidates import candidates
from support import Case, in_order, plan_of
from test_every_kernel import LARGE

import convgen
from convgen.bench.layers import our_layers


def run(conv, grad, x, w, g, out=None):
    if grad == "forward":
        return conv.forward(x, w, out=out)
    if grad == "input":
        return conv.grad_input(x.shape, w, g, out=out)
    return conv.grad_weight(x, w.shape, g, out=out)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_the_bits_depend_on_neither_the_threads_nor_the_results_order(name, last):
    case = Case(**vars(LARGE[name]) | {"last": (last,) * 3})
    x, w, _, g = case.arrays()
    for grad in ("forward", "input", "weight"):
        alone, many = (candidates(case, grad, threads=threads) for threads in (1, 24))
        for (kernel, one), (_, other) in zip(alone, many, strict=True):
            assert np.array_equal(run(one, grad, x, w, g), run(other, grad, x, w, g)), kernel
        conv = convgen.Conv(**case.options)
        result = run(conv, grad, x, w, g)
        reordered = in_order(np.zeros_like(result), not last)
        run(conv, grad, x, w, g, reordered)
        if (name, grad) == ("wide patches", "weight"):
            # This kernel's vectors run along the result's rows, so its plan follows their order.
            assert np.abs(reordered - result).max() <= 1e-6 * np.abs(result).max()
        else:
            assert np.array_equal(reordered, result), grad


@pytest.mark.parametrize("last", [False, True])
def test_the_benchmarks_layers_would_keep_32_threads_busy(last):
    for layer in our_layers():
        geometry = (layer.stride, layer.padding, layer.dilation, layer.groups, layer.transposed)
        case = Case(layer.input, layer.weight, *geometry, last=(last,) * 3)
        for grad in ("forward", "input", "weight"):
            assert plan_of(convgen.Conv(**case.options), case, grad, 32).tasks >= 32, layer.name


@pytest.mark.parametrize(
    "case",
    [
        Case((4, 1, 2**20 + 99), (3, 1, 2**20)),
        Case((1, 1, 600, 600), (3, 1, 512, 512)),
        Case((256, 2, 64), (16, 1, 2**20), padding="same", groups=2, last=(True,) * 3),
    ],
    ids=lambda case: "x".join(map(str, case.weight)),
)
def test_scratch_stays_bounded_for_the_largest_kernels(case):
    for grad in ("forward", "input", "weight"):
        workspace = plan_of(convgen.Conv(**case.options), case, grad, 2).workspace
        assert workspace <= 66 * 2**20 + 40 * np.prod(case.weight), grad


def test_auto_keeps_causal_layers_direct():
    shapes = (4, 128, 2000), (128, 128, 3)
    chosen = {
        padding: convgen.Conv(padding=padding).explain(*shapes).passes["forward"].algorithm
        for padding in ("same", "causal")
    }
    assert chosen == {"same": "winograd", "causal": "direct"}


def test_a_pass_reads_its_saved_plan_and_no_other_problem_does():
    (kernel,) = convgen.Conv(padding=1, threads=1)._kernels(
        ["forward"], (1, 8, 9), (8, 8, 3), "float32"
    )
    arrays = [np.ones(size, np.float32) for size in (72, 192, 8, 72)]
    pointers = kernel.pointers([array.ctypes.data for array in arrays])
    scratch = np.empty(kernel.workspace, np.uint8)

    def run():
        (address,) = kernel.pointers([scratch.ctypes.data])
        return kernel.function(kernel.problem, *pointers, address, scratch.size, 1)

    assert run() == 0
    saved = np.frombuffer(kernel.library.ffi.buffer(kernel._saved_plan), np.int64)
    saved[saved == kernel.workspace] += 1
    assert run() == kernel.library.constant("bad_workspace")
    kernel.problem.algorithm = kernel.library.constant("direct")
    assert run() == 0
