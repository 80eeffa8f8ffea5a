"""Loops and windows on each instruction set: their types, functions and composites."""

import numpy as np
import pytest
import torch
from loop_support import ISAS, run
from torch.nn import functional

from convgen.network.ir import composites, taps
from convgen.network.ir.elementwise import OPERATORS, x

RNG = np.random.default_rng(0)
SIZES = np.concatenate([np.geomspace(1e-44, 3e38, 900), np.arange(0, 20, 1 / 32), [np.inf]])
RANGE = np.concatenate([SIZES, -SIZES, [np.nan]]).astype(np.float32)
TIES = (RNG.integers(0, 2**16, 997, np.uint32) << 16 | 0x8000).view(np.float32)
WHOLE = RNG.integers(-(2**24), 2**24, (7, 19)).astype(np.float32) * (RNG.random((7, 19)) < 0.7)
IMAGE = torch.tensor(RNG.standard_normal((2, 9, 11, 19), np.float32)).bfloat16().float().numpy()
POWERS = np.float32([0, 1, 2, 3, 0.5, 0.3, 1 / 3, 7.7, 100, 1e-9, 2**24 + 2, 1e30, np.inf, np.nan])
BASES, EXPONENTS = np.meshgrid(RANGE, np.concatenate([POWERS, -POWERS]))

FUNCTIONS = {
    name: getattr(torch, name.lower())
    for name in ("Atan", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Round")
} | {"LogSigmoid": functional.logsigmoid, "Sin": torch.sin, "Tanh": torch.tanh}
FUNCTIONS |= {"Sigmoid": torch.sigmoid, "Trunc": torch.trunc}
SCANS = [(size, a, b) for size in (1, 16, 17, 300) for a, b in ((0, 0), (0, 1), (1, 0), (1, 1))]
ROWS = {size: RNG.standard_normal((3, size, 2), np.float32) for size, _, _ in SCANS}


def stored(dtype, step=1):
    """Through memory in that type, written and read with that step."""

    def case(builder, value):
        room = builder.blank([step * size for size in value.shape], builder.cast(value, dtype))
        room.tensor.pinned = True
        ranges = [range(0, size, step) for size in room.shape]
        builder.place(room, ranges, value)
        return builder.slice(room, ranges)

    return case


def pooled(kind):
    def case(builder, value):
        spans = {a: value.shape[a] for a in (1, 2)}
        geometry = (3, 2, 1, 1, 1)
        by_axis = {
            a: taps.pooled(n, (n + 1) // 2, geometry, counts_padding=True) for a, n in spans.items()
        }
        return builder.window(kind, builder.cast(value, "bfloat16"), by_axis)

    return case


CASES = {
    **{
        (dtype, step): (stored(dtype, step), [given], 1)
        for dtype in ("bfloat16", "int64", "int32", "bool")
        for step in (1, 2, 3)
        for given in [np.concatenate([RANGE, TIES]) if dtype == "bfloat16" else WHOLE]
    },
    **{kind: (pooled(kind), [IMAGE], 1) for kind in ("weigh", "max")},
    "sum": (
        lambda b, value: b.reduce("sum", (0, 1, 2), x=stored("bfloat16")(b, value)),
        [IMAGE],
        1,
    ),
    **{
        name: (lambda b, value, name=name: b.apply(OPERATORS[name], x=value), [RANGE], 1)
        for name in FUNCTIONS
    },
    "Pow": (lambda b, u, v: b.apply(OPERATORS["Pow"], x=u, y=v), [BASES, EXPONENTS], 1),
}
COMPOSITES = {
    "normal": (composites.normal, [np.zeros(100_000, np.float32)], 1),
    "bernoulli": (lambda b, v: composites.bernoulli(b, v, v), [np.full(100_000, 0.3, "f")], 1),
    "response": (
        lambda b, v: composites.response_normalised(b, v, (2, 1), 0.7, 0.75, 2.0),
        [IMAGE],
        IMAGE[::-1],
    ),
    **{
        (size, a, b): (
            lambda builder, v, a=a, b=b: composites.running_sum(
                builder, builder.apply(x, x=v), 1, exclusive=a, reverse=b
            ),
            [ROWS[size]],
            ROWS[size][::-1],
        )
        for size, a, b in SCANS
    },
}


def by_isa():
    quick = (ISAS[0], "portable")
    return [pytest.param(isa, marks=[] if isa in quick else pytest.mark.slow) for isa in ISAS]


@pytest.fixture(scope="module", params=by_isa())
def found(request, tmp_path_factory):
    return run(CASES, tmp_path_factory.mktemp("loops"), request.param)


@pytest.fixture(scope="module")
def composed(tmp_path_factory):
    return run(COMPOSITES, tmp_path_factory.mktemp("composites"))


@pytest.mark.parametrize("step", [1, 2, 3])
def test_each_type_in_memory(found, step):
    rounded = torch.tensor(CASES["bfloat16", step][1][0]).bfloat16().float()
    # AVX-512's own conversion takes subnormal numbers for zero.
    np.testing.assert_allclose(found["bfloat16", step][0], rounded, 0, 2**-126)
    np.testing.assert_array_equal(found["int64", step][0], WHOLE)
    np.testing.assert_array_equal(found["int32", step][0], WHOLE)
    np.testing.assert_array_equal(found["bool", step][0], WHOLE != 0)


def test_bfloat16_is_summed_in_float32(found):
    wanted = IMAGE.astype(float).sum((0, 1, 2), keepdims=True)
    np.testing.assert_allclose(found["sum"][0], wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["weigh", "max"])
def test_windows_in_bfloat16(found, kind):
    image = torch.tensor(IMAGE, requires_grad=True)
    pool = functional.max_pool2d if kind == "max" else functional.avg_pool2d
    wanted = pool(image.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    wanted.sum().backward()
    np.testing.assert_allclose(found[kind][0], wanted.detach(), 2**-8 * (kind != "max"), 1e-7)
    np.testing.assert_allclose(found[kind][1][0], image.grad, 2**-8 * (kind != "max"))


@pytest.mark.parametrize("name", [*FUNCTIONS, "Pow"])
def test_functions_over_the_whole_range(found, name):
    function = FUNCTIONS.get(name, torch.pow)
    wanted = function(*(torch.tensor(array).double() for array in CASES[name][1])).float()
    if name == "Sigmoid":  # it is as good as if its argument had been rounded once more
        room = (4e-7 + 8e-8 * np.fmin(abs(RANGE), 100)) * wanted.numpy() + 6e-39
        assert (abs(found[name][0] - wanted.numpy()) <= room)[:-1].all()
    else:
        np.testing.assert_allclose(found[name][0], wanted, 4e-7, 3e-45)


def test_draws(composed):
    normal, coins = composed["normal"][0], composed["bernoulli"][0]
    moments = [np.mean(normal.astype(float) ** power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], 0.02, 0.03)
    assert set(coins) == {0, 1}
    assert coins.mean() == pytest.approx(0.3, abs=0.005)


def assert_as_torch(composed, name, function):
    _, (given,), seed = COMPOSITES[name]
    leaf = torch.tensor(given, dtype=torch.float64, requires_grad=True)
    wanted = function(leaf)
    wanted.backward(torch.tensor(seed.copy()).double())
    np.testing.assert_allclose(composed[name][0], wanted.detach(), 1e-5, 1e-5)
    np.testing.assert_allclose(composed[name][1][0], leaf.grad, 1e-5, 1e-5)


def test_local_response_normalisation(composed):
    assert_as_torch(composed, "response", torch.nn.LocalResponseNorm(4, 0.7, 0.75, 2.0))


@pytest.mark.parametrize(("size", "exclusive", "reverse"), SCANS)
def test_running_sums(composed, size, exclusive, reverse):
    def summed(rows):
        total = rows.flip(1).cumsum(1).flip(1) if reverse else rows.cumsum(1)
        return total - exclusive * rows

    assert_as_torch(composed, (size, exclusive, reverse), summed)
