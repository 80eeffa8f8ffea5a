"""Derivatives over the whole range of float32: where PyTorch's is finite, ours agrees with it."""

import numpy as np
import pytest
import torch
from loop_support import program, run
from network_support import Together, build, export
from small_networks import Lambda
from sympy import Rational
from torch.nn import functional

from convgen.network.ir.elementwise import CLAMP, OPERATORS, TANH_GELU, names_in, x, y
from convgen.network.ir.operations import needed

CORNERS = [0, 1e-45, 1.2e-38, 0.5, 1, 1.5, 2, 3, 6, 20, 88, 90, 104, 3.4e38, np.inf]
SEEDS = np.float32([1, -0.7, 0, 1e-20, 1e20])
SETTINGS = {"alpha": 0.25, "beta": 0.5, "gamma": 1.25}


def signed(count):
    sizes = np.concatenate([CORNERS, np.geomspace(1e-42, 1e38, count), np.linspace(0, 9, count)])
    return np.concatenate([sizes, -sizes]).astype(np.float32)


#: For each number of operands, all their combinations with the seeds.
GRIDS = {
    operands: np.meshgrid(*[values] * operands, SEEDS)
    for operands, values in {1: signed(200), 2: signed(25), 3: signed(2)[::2]}.items()
}

POWERS = {f"Pow{n / 2}": Rational(n, 2) for n in (-6, -4, -1, 3, 4, 6)}
FORMULAS = OPERATORS | {"Clamp": CLAMP, "TanhGelu": TANH_GELU}
FORMULAS |= {name: x**power for name, power in POWERS.items()}

#: The others are `torch`'s or `functional`'s function of the same name.
REFERENCES = {
    "Celu": lambda a: functional.celu(a, 0.25),
    "Clip": lambda a: functional.hardtanh(a, -1.5, 6),
    "Elu": lambda a: functional.elu(a, 0.25),
    "HardSigmoid": lambda a: functional.hardtanh(0.25 * a + 0.5, 0, 1),
    "LeakyRelu": lambda a: functional.leaky_relu(a, 0.25),
    "Max": torch.maximum,
    "Min": torch.minimum,
    "PRelu": lambda a, b: functional.prelu(a.reshape(1, -1), b.ravel()).reshape(a.shape),
    "Selu": lambda a: 1.25 * functional.elu(a, 0.25),
    "Swish": lambda a: 4 * functional.silu(a / 4),
    "TanhGelu": lambda a: functional.gelu(a, approximate="tanh"),
    "Where": lambda a, b, c: torch.where(a > 0, b, c) + 0 * a.sign(),
} | {name: lambda a, power=power: a ** float(power) for name, power in POWERS.items()}

#: Truth values have no gradient.
LOGICAL = {"And", "Or", "Not", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}

#: PyTorch takes these slopes as a difference of terms near 1, and so knows them beside 1 only.
CANCELLING = {"Expm1", "Gelu", "Mish", "Sigmoid", "Softsign", "Swish", "Tanh", "TanhGelu"}

NAMES = sorted(FORMULAS.keys() - LOGICAL)


def case(name):
    fixed = SETTINGS | ({"y": -1.5, "z": 6.0} if name == "Clip" else {})
    symbols = [symbol for symbol in names_in(FORMULAS[name]) if symbol not in fixed]
    *arrays, seed = GRIDS[len(symbols)]

    def applied(builder, *values):
        return builder.apply(FORMULAS[name], **fixed, **dict(zip(symbols, values, strict=True)))

    return applied, arrays, seed


def torch_gradients(function, arrays, seed, dtype):
    leaves = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    found = torch.autograd.grad(function(*leaves), leaves, torch.tensor(seed, dtype=dtype))
    return [gradient.float().numpy() for gradient in found]


def assert_agrees(gradients, function, arrays, seed, room, where):
    """With PyTorch in float32 or, where that has lost digits, in float64."""
    sides = (torch_gradients(function, arrays, seed, t) for t in (torch.float32, torch.float64))
    for index, (own, rough, exact) in enumerate(zip(gradients, *sides, strict=True)):
        with np.errstate(all="ignore"):
            close = [abs(own - it) <= 1e-5 * abs(it) + room(it) for it in (rough, exact)]
        wrong = where & np.isfinite(rough) & ~(close[0] | close[1] | (own == exact))
        assert not wrong.any(), (index, [it[wrong][:4] for it in (*arrays, own, rough, exact)])


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    return run({name: case(name) for name in NAMES}, tmp_path_factory.mktemp("operators"))


@pytest.mark.parametrize("name", NAMES)
def test_each_operator(operators, name):
    _, arrays, seed = case(name)
    module = torch if hasattr(torch, name.lower()) else functional
    function = REFERENCES.get(name) or getattr(module, name.lower())
    # A slope that is subnormal has few digits.
    floor = abs(seed) * (2e-6 if name in CANCELLING else 2e-38) + 1e-44
    is_defined = ~function(*map(torch.tensor, arrays)).isnan().numpy()
    assert_agrees(operators[name][1], function, arrays, seed, lambda _: floor, is_defined)


def rows():
    """Of every scale whose fourth powers are finite, with zeros, ties and constant rows."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((6, 6))
    normal[0], normal[1], normal[2, :3], normal[3, :2] = 0, 1, 0, abs(normal[3]).max()
    scales = 2.0 ** np.array([-140, -100, -24, -10, 0, 5, 7, 10, 30])
    return np.concatenate([normal * scale for scale in scales]).astype(np.float32)


COMPOSITIONS = {
    "sum": lambda a: a.sum(1),
    "mean": lambda a: a.mean(1),
    "amax": lambda a: a.amax(1),
    "amin": lambda a: a.amin(1),
    "amax of infinities": lambda a: torch.where(a > 1e3, a + torch.inf, a).amax(1),
    "var": lambda a: a.var(1),
    "std": lambda a: a.std(1),
    "std of a relu": lambda a: a.relu().std(1, unbiased=False),
    **{f"norm {p}": lambda a, p=p: torch.linalg.vector_norm(a, p, 1) for p in (0.5, 1, 2, 3)},
    "norm inf": lambda a: torch.linalg.vector_norm(a, torch.inf, 1),
    "frobenius": lambda a: torch.norm(a, dim=1),
    "normalize": lambda a: functional.normalize(a, dim=1),
    "distance": lambda a: functional.pairwise_distance(a, a.flip(1), eps=0.0),
    "softmax": lambda a: a.softmax(1),
    "log_softmax": lambda a: a.log_softmax(1),
    "masked softmax": lambda a: a.masked_fill(a < 0, -torch.inf).softmax(1),
    "softmax by hand": lambda a: (a + 60).exp() / (a + 60).exp().sum(1, keepdim=True),
    "layer norm": lambda a: functional.layer_norm(a, [6]),
    "logsigmoid": functional.logsigmoid,
    "binary cross-entropy": lambda a: functional.binary_cross_entropy_with_logits(
        a, torch.full_like(a, 0.25), reduction="none"
    ),
    "softplus": lambda a: functional.softplus(a, 2),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh gelu": lambda a: functional.gelu(a, approximate="tanh"),
    "mish": functional.mish,
    "clamp from below": lambda a: a.clamp(min=0),
    "root of a relu": lambda a: a.relu().sqrt(),
    "learned exponent": lambda a: a.relu() ** (1.5 + a.sigmoid()),
}

EXPORTERS = [
    pytest.param({"opset_version": 17}, id="torchscript"),
    pytest.param({"dynamo": True, "verbose": False}, id="dynamo", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=EXPORTERS)
def exported(request, tmp_path_factory):
    members, given = Together([*map(Lambda, COMPOSITIONS.values()), torch.nn.Linear(6, 1)]), rows()
    path = tmp_path_factory.mktemp("compositions") / "net.onnx"
    examples = [torch.tensor(given) for _ in members]
    net = build(export(members, examples, path, training=False, **request.param), train=["*"])()
    outputs = net.forward(*[given] * len(members))
    seeds = [np.random.default_rng(1).standard_normal(it.shape, np.float32) for it in outputs]
    return dict(zip(COMPOSITIONS, zip(net.backward(*seeds), seeds, strict=True), strict=False))


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_what_exporters_write(exported, name, request):
    if request.node.callspec.id == "dynamo-clamp from below":
        pytest.skip("it is exported as a maximum, whose operands share the slope at a tie")
    gradient, seed = exported[name]

    def room(wanted):
        return 1e-5 * abs(wanted).max(1, keepdims=True) + 1e-37

    # An exported deviation squares in float32, where PyTorch's own squares in float64.
    has_squares = abs(rows()).max(1, keepdims=True) > 1e-19
    where = has_squares | ~rows().any(1, keepdims=True) | ("std" not in name)
    assert_agrees([gradient], COMPOSITIONS[name], [rows()], seed, room, where)


@pytest.mark.parametrize(("factor", "count"), [(1.0, 1), (1.0001, 3)])
def test_only_the_very_same_function_is_recognised(factor, count):
    def gated(builder, value):
        gate = builder.apply(OPERATORS["Sigmoid"], x=builder.apply(x * y, x=value, y=factor))
        return builder.apply(x * y, x=value, y=gate)

    (graph,) = program([(gated, [(5,)])]).graphs.values()
    assert len(needed(graph.operations)) == count + 2
