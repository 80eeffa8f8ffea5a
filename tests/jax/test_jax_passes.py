"""Each of XLA's disguised gradients reaches the pass that is made for it, and copies nothing."""

import math
import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

import convgen.jax
from convgen.bench.jax import layers as race
from convgen.bench.random_layers import draw_layers
from convgen.jax import _internals, _passes, _readings

#: Channels in and out, size, taps, and options.
LAYERS = {
    "plain": (6, 10, (12, 11), (3, 3), {}),
    "strided": (6, 10, (12, 11), (3, 3), {"window_strides": (2, 2)}),
    "stem": (3, 16, (20, 20), (7, 7), {"window_strides": (2, 2)}),
    "patches": (3, 16, (32, 32), (16, 16), {"window_strides": (16, 16), "padding": "VALID"}),
    "smaller than its kernel": (6, 10, (2, 2), (3, 3), {}),
    "pointwise": (6, 10, (12, 11), (1, 1), {}),
    "strided pointwise": (6, 10, (12, 12), (1, 1), {"window_strides": (2, 2)}),
    "dilated": (6, 10, (12, 11), (3, 3), {"rhs_dilation": (2, 3)}),
    "grouped": (6, 10, (12, 11), (3, 3), {"feature_group_count": 2}),
    "depthwise": (6, 6, (12, 11), (5, 5), {"feature_group_count": 6, "window_strides": (2, 1)}),
    "causal": (6, 10, (30,), (3,), {"rhs_dilation": (4,), "padding": [(8, 0)]}),
    "causal and strided": (6, 10, (3,), (3,), {"window_strides": (2,), "padding": [(2, 0)]}),
    "padded behind": (6, 10, (12, 11), (2, 2), {}),
    "one position": (6, 10, (9, 9), (9, 9), {"padding": "VALID"}),
    "volume": (6, 10, (5, 6, 7), (3, 3, 3), {}),
    "transposed": (6, 10, (6, 7), (4, 4), {"lhs_dilation": (2, 2), "padding": [(2, 2)] * 2}),
}


def make(name, layout, batch=4):
    inputs, outputs, size, taps, options = LAYERS[name]
    axes, each = "DHW"[-len(size) :], inputs // options.get("feature_group_count", 1)
    if layout == "flax":
        numbers = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        shapes = (batch, *size, inputs), (*taps, each, outputs)
    else:
        numbers, shapes = None, ((batch, inputs, *size), (outputs, each, *taps))
    options = {"window_strides": (1,) * len(size), "padding": "SAME"} | options
    conv = partial(lax.conv_general_dilated, dimension_numbers=numbers, **options)
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    return conv, x, w, np.ones(jax.eval_shape(conv, x, w).shape, np.float32)


def moved(program):
    """The sizes of the arrays that a compiled program writes outside our kernels."""
    entry = program.as_text().partition("\nENTRY")[2]
    found = re.findall(r"= f32\[([\d,]+)\]\S* (?!parameter|bitcast|custom-call)", entry)
    return {math.prod(map(int, shape.split(","))) for shape in found}


@pytest.mark.parametrize("layout", ["flax", "equinox"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_three_passes_and_no_activation_moves(name, layout):
    conv, x, w, g = make(name, layout)

    def step(x, w, g):
        y, backward = jax.vjp(conv, x, w)
        return y, backward(g)

    with convgen.jax.enabled():
        program = jax.jit(step).lower(x, w, g).compile()
    jax.block_until_ready(program(x, w, g))
    report = convgen.jax.report()
    assert all(entry.kernel for entry in report), report
    assert sorted(entry.operation for entry in report) == ["forward", "grad_input", "grad_weight"]
    assert all(f"kernel_size={LAYERS[name][3]}" in entry.layer for entry in report), report
    assert moved(program) <= {w.size}


@pytest.mark.parametrize("name", ["pointwise", "strided pointwise", "patches"])
def test_matrix_products_in_flaxs_layout(name, same):
    conv, x, w, _ = make(name, "flax")
    same(jax.jit(jax.value_and_grad(lambda x, w: (conv(x, w) ** 2).sum(), (0, 1))), x, w)


@pytest.mark.parametrize("order", ["first", "last"])
def test_drawn_layers_are_read_as_they_were_written(order):
    for number, layer in enumerate(draw_layers(150, seed=1)):
        taps = layer.weight[2:]
        if number % 3 == 0 and not layer.transposed:  # causal, or the other way round
            ends = [((k - 1) * d, 0) for k, d in zip(taps, layer.dilation, strict=True)]
            layer = replace(layer, padding=tuple(each[:: (-1) ** number] for each in ends))
        weight = (layer.output[1], layer.input[1] // layer.groups, *taps)
        shapes = zip(
            (layer.input, weight, layer.output), race._specs(layer.dims, order), strict=True
        )
        arrays = [
            jax.ShapeDtypeStruct(np.take(s, np.argsort(spec)), "float32") for s, spec in shapes
        ]
        traced = jax.make_jaxpr(race._pass(race._convolution(layer, order), "backward"))(*arrays)
        readings = [
            _readings.read(_internals.convolution([v.aval for v in e.invars + e.outvars], e.params))
            for e in traced.eqns
            if e.primitive is lax.conv_general_dilated_p
        ]
        step = -1 if layer.transposed and max(layer.stride) > 1 else 1
        assert [each.grad for each in readings] == ["forward", "weight", "input"][::step], layer
        assert {each.shapes[each.w][2:] for each in readings} == {taps}, layer
        assert {axis.spread for each in readings for axis in each.axes} == {1}, layer


def test_that_check_sees_a_copy():
    conv, x, w, _ = make("plain", "flax")
    with convgen.jax.enabled():
        assert x.size in moved(jax.jit(lambda x, w: conv(x[:, ::-1], w)).lower(x, w).compile())


@pytest.mark.parametrize("layout", ["flax", "equinox"])
def test_per_sample_gradients_are_one_call_and_no_activation_moves(layout, same):
    conv, x, w, g = make("strided", layout)
    each = jax.vmap(lambda x, g, w: jax.vjp(partial(conv, x[None]), w)[1](g[None]), (0, 0, None))
    (entry,) = same(jax.jit(each), x, g, w)
    assert (entry.operation, entry.calls, entry.input_shape) == ("grad_weight", 1, x.shape)
    with convgen.jax.enabled():
        assert moved(jax.jit(each).lower(x, g, w).compile()) <= {len(x) * w.size}


@pytest.mark.parametrize("rows, columns", [(1, 70), (33, 31), (64, 64), (100, 700), (700, 100)])
def test_flaxs_weights_are_turned_at_any_size(rows, columns, same):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(2, 20, rows), (2, rows, columns)])

    def loss(x, w):
        y = lax.conv_general_dilated(x, w, (1,), "VALID", None, None, ("NWC", "WIO", "NWC"))
        return (y**2).sum()

    same(jax.jit(jax.grad(loss, (0, 1))), x, w)


@pytest.mark.parametrize(
    "lhs_dilation, layout, weight_layout",
    [
        (1, "NHWC", "HWIO"),
        (2, "NHWC", "HWIO"),
        (1, "NHWC", "HWOI"),  # looks like an input gradient
        (1, "CHWN", "IHWO"),  # looks like a weight gradient
    ],
)
def test_causal_padding_is_causal_to_the_bit(lhs_dilation, layout, weight_layout):
    rng, sizes = np.random.default_rng(0), {"N": 64, "C": 64, "H": 16, "W": 16}
    x = rng.standard_normal([sizes[axis] for axis in layout], np.float32)
    w = rng.standard_normal([3 if axis in "HW" else 64 for axis in weight_layout], np.float32)
    later = x.copy()
    later[:, 9:] += 1
    conv = partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding=[(2, lhs_dilation - 1), (1, 1)],
        lhs_dilation=(lhs_dilation, 1),
        dimension_numbers=(layout, weight_layout, layout),
    )
    with convgen.jax.enabled():
        first, second = (np.asarray(conv(each, w)) for each in (x, later))
    past = 9 * lhs_dilation
    assert np.array_equal(first[:, :past], second[:, :past])
    assert not np.array_equal(first[:, past], second[:, past])


@pytest.mark.parametrize("padding, algorithm", [((2, 0), "direct"), ((1, 1), "auto")])
def test_a_causal_convolution_that_runs_as_a_weight_gradient_is_summed_directly(padding, algorithm):
    shapes, specs = ((4, 5, 9), (4, 6, 3), (6, 5, 9)), ((1, 0, 2),) * 3
    reading = _readings.read(
        _readings.Convolution(shapes, specs, (1,), (padding,), (1,), (1,), 1, 1)
    )
    request = _passes._kernel(reading, "float32", "auto").request
    assert (request.grad, request.algorithm) == ("weight", algorithm)
