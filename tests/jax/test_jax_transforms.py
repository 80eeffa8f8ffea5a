"""The switch lies beneath JAX's transformations, and beneath Flax and Equinox."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import convgen.jax

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 7, 6, 3), np.float32)
W = RNG.standard_normal((3, 3, 3, 3), np.float32) / 5
XS, WS = np.stack([X, X[::-1]]), np.stack([W, W.T])
BATCH, WHOLE = PartitionSpec("data"), PartitionSpec()


def layer(x, w, **options):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers, **options)


def loss(x, w):
    return (jnp.tanh(layer(x, w)) ** 2).sum()


def penalised(function):
    return lambda x, w: sum((each**2).sum() for each in jax.grad(function, (0, 1))(x, w))


def scanned(x, ws):
    return (lax.scan(lambda x, w: (jnp.tanh(layer(x, w)), None), x, ws)[0] ** 2).sum()


gradients = jax.grad(loss, (0, 1))

TRANSFORMS = {
    "grad": (gradients, X, W),
    "third order": (jax.grad(penalised(penalised(loss)), (0, 1)), X, W / 3),
    "jvp": (lambda x, w: jax.jvp(layer, (x, w), (x[::-1], w.T)), X, W),
    "hessian": (jax.hessian(loss, 1), X, W[:2, :1]),
    "jacrev": (jax.jacrev(layer, (0, 1)), X[:1, :3, :2], W),
    "linear_transpose": (lambda x, w: jax.linear_transpose(partial(layer, w=w), x)(x), X, W),
    "vmap of inputs": (jax.vmap(gradients, (0, None)), XS, W),
    "vmap of weights": (jax.vmap(gradients, (None, 0)), X, WS),
    "vmap of both": (jax.vmap(gradients, (0, 4)), XS, np.moveaxis(WS, 0, 4)),
    "scan": (jax.grad(scanned, (0, 1)), X, WS),
    "checkpoint": (jax.grad(jax.checkpoint(loss), (0, 1)), X, W),
    "cond": (lambda x, w: lax.cond(x[0, 0, 0, 0] > 0, gradients, lambda *a: a, x, w), abs(X), W),
    "complex": (layer, X + 1j * X[::-1], W - 1j * W.T),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name, same):
    function, *arguments = TRANSFORMS[name]
    same(jax.jit(function), *arguments)


def test_without_jit(same):
    assert len(same(gradients, X, W)) == 3


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("data",), (kind,))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_shard_map(kind, same):
    whole = jax.shard_map(
        lambda x, w: lax.psum(loss(x, w), "data"),
        mesh=mesh(kind),
        in_specs=(BATCH, WHOLE),
        out_specs=WHOLE,
    )
    with jax.set_mesh(mesh(kind)):
        report = same(jax.jit(jax.grad(whole, (0, 1))), jax.device_put(X, BATCH), W)
    assert {(entry.calls, entry.input_shape[0]) for entry in report} == {(2, len(X) // 2)}


def test_pmap(same):
    same(jax.pmap(gradients), XS, WS)


def test_a_program_that_xla_splits_stays_with_xla(agree):
    x = jax.device_put(X, NamedSharding(mesh(), BATCH))
    with convgen.jax.enabled(), pytest.warns(RuntimeWarning, match="shard_map"):
        ours = jax.jit(gradients)(x, W)
    assert len(convgen.jax.report().fallbacks) == 3
    agree(ours, gradients(X, W))


def test_a_wider_result_is_summed_in_its_own_type(same):
    wide = partial(layer, preferred_element_type=jnp.float32)
    same(jax.jit(wide), X.astype(jnp.bfloat16), W.astype(jnp.bfloat16))


def test_signal_processing(same):
    same(jax.jit(jnp.convolve), X.ravel(), W.ravel())
    same(jax.jit(jax.scipy.signal.convolve2d), X[0, ..., 0], W[0, 0])


def test_flax_linen(same):
    nn = flax.linen
    model = nn.Sequential(
        [
            nn.Conv(8, (3, 3), 2, padding="CIRCULAR"),
            nn.Conv(8, (3, 3), feature_group_count=8, kernel_dilation=2),
            nn.ConvTranspose(5, (4, 4), (2, 2)),
            nn.ConvTranspose(4, (3, 2), (2, 1), transpose_kernel=True),
        ]
    )
    shapes = jax.eval_shape(model.init, jax.random.key(0), X)
    parameters = jax.tree.map(lambda it: RNG.standard_normal(it.shape, np.float32), shapes)
    report = same(jax.jit(jax.grad(lambda p: (model.apply(p, X) ** 2).sum())), parameters)
    assert sum(entry.calls for entry in report) == 4 * 3 - 1


def test_flax_nnx(same):
    model = nnx.Conv(
        3, 5, (3,), padding="CAUSAL", kernel_init=lambda *_: W[0, ..., [0] * 5].T, rngs=nnx.Rngs(0)
    )
    same(nnx.jit(nnx.grad(lambda model: (model(X) ** 2).sum())), model)


def test_equinox(same):
    first, second = jax.random.split(jax.random.key(0))
    model = eqx.nn.Sequential(
        [
            eqx.nn.Conv2d(7, 8, 3, 2, 1, key=first),
            eqx.nn.ConvTranspose2d(8, 6, 3, 2, groups=2, key=second),
        ]
    )
    step = eqx.filter_jit(eqx.filter_grad(lambda model: (jax.vmap(model)(X) ** 2).sum()))
    assert sum(entry.calls for entry in same(step, model)) == 2 * 3 - 1


@pytest.mark.slow
def test_the_flax_example_learns_alike_on_both_sides():
    example = Path(__file__).parents[2] / "examples" / "train_flax.py"
    command = [sys.executable, example, "--steps=10", "--batch=2", "--size=16"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stock, ours = np.array(re.findall(r"loss (\S+) to (\S+),", output), float)
    assert ours == pytest.approx(stock, rel=0.01) and ours[1] < ours[0] / 2
    assert output.count("10 calls") == 5 * 3 - 1 and "XLA:" not in output
