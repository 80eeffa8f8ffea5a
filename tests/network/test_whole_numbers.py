"""Integer inputs, a model's own loss, random draws and the small operators."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from network_support import as_tuple, build, export, graph, refusal
from onnx.helper import make_node
from torch import nn
from torch.nn import functional

INT64, BOOL = onnx.TensorProto.INT64, onnx.TensorProto.BOOL


def as_runtime(path, net, *arrays):
    """Each output of the module, beside ONNX Runtime's."""
    session = onnxruntime.InferenceSession(path)
    feeds = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    names = [port.name for port in session.get_outputs()]
    return zip(names, as_tuple(net.forward(*arrays)), session.run(None, feeds), strict=True)


def written(path, text, inputs, **stored):
    """A model of the nodes in `text`. Those whose results have capitals are its outputs."""
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    outputs = [name for node in nodes for name in node.output if name[0].isupper()]
    proto = onnx.load(graph(path, nodes, inputs, outputs, 18, **stored))
    for port in proto.graph.output:
        port.ClearField("type")
    onnx.save(onnx.shape_inference.infer_shapes(proto), path)
    return path


def test_whole_numbers_are_exact_or_fail_the_step(tmp_path):
    rng = np.random.default_rng(0)
    a = rng.integers(-(2**20), 2**20, (4, 500)) >> rng.integers(20, size=(4, 500))
    b = rng.integers(1, 12, a.shape) * rng.choice([-1, 1], a.shape)
    a[0] = (2**20 - 1 - np.arange(500)) // b[0] * b[0] - rng.integers(2, size=500)
    inputs = {"a": a, "b": b, "x": 9 * rng.standard_normal(a.shape, "f"), "m": a % 3 == 0}
    text = """
        Quotient = Div(a, b)  Thirds = Div(a, three)  Rest = Mod(a, b)  CRest = Mod<fmod = 1>(a, b)
        product = Mul(a, b)  Difference = Sub(product, a)  Cube = Pow(b, three)
        Whole = Cast<to = 7>(x)  Narrow = Cast<to = 6>(x)  halves = Div(Whole, b)
        Again = Cast<to = 1>(halves)  truth = Cast<to = 9>(Thirds)  Either = Xor(truth, m)
        Chosen = Where(m, a, b)  Clipped = Clip(a, three, huge)  Small = Less(a, huge)
        Total = ReduceSum(b, one)  Running = CumSum(b, axis)  Peak = ReduceMax(a, one)
        First = ArgMax<axis = 1>(b)  Last = ArgMin<axis = 1, select_last_index = 1, keepdims = 0>(b)
        Looked = Gather(table, b)  Taken = GatherElements<axis = 1>(a, b)
        column = Unsqueeze(b, last)  row = Mod(column, three)
        pairs = Concat<axis = 2>(row, column)
        Paired = GatherND(x, pairs)
        Hot = OneHot(b, three, pair)  Lower = Trilu<upper = 0>(a, axis)
    """
    stored = {
        "three": 3,
        "huge": 2**63 - 1,
        "one": [1],
        "last": [2],
        "axis": 1,
        "pair": np.float32([-1, 2]),
    }
    path = written(tmp_path / "net.onnx", text, inputs, table=np.arange(12) * 1000_001, **stored)
    net = build(path)()
    for name, found, wanted in as_runtime(path, net, *inputs.values()):
        assert np.array_equal(found, wanted), name
    for name, value in [("a", 2**23), ("b", 0), ("b", 12), ("x", 2.0**24), ("x", np.nan)]:
        changed = inputs | {"b": np.full_like(b, 3)} | {name: inputs[name].copy()}
        changed[name][3, 499] = value
        with pytest.raises(ValueError, match="range"):
            net.forward(*changed.values())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Y = Add(a, huge)", "the limit is 2^24"),
        ("Y = MatMul(a, a)", "cast its inputs to float32"),
        ("Y = Cast<to = 2>(a)", "uint8"),
    ],
)
def test_what_cannot_be_exact_is_refused(text, words, tmp_path):
    path = written(tmp_path / "net.onnx", text, {"a": np.eye(2, dtype=int)}, huge=2**24 + 1)
    assert words in refusal(path, "--input-grad")


class Tagger(nn.Module):
    """It takes tokens and labels, and returns its own loss."""

    def __init__(self):
        super().__init__()
        self.words, self.conv = nn.Embedding(11, 6), nn.Conv1d(6, 5, 3, padding=1)
        self.register_buffer("shares", torch.rand(5) + 0.5)

    def forward(self, tokens, labels):
        scores = self.conv(self.words(tokens).transpose(1, 2) * (tokens > 0)[:, None])
        logs = scores.log_softmax(1)
        return (
            functional.cross_entropy(scores, labels, self.shares)
            + functional.cross_entropy(scores[..., 0], tokens[:, 0] % 5, ignore_index=2)
            + functional.nll_loss(logs, labels, reduction="none").square().mean()
            + functional.nll_loss(logs, labels, reduction="sum") / 50
            + scores.logsumexp(1).mean()
            - logs.gather(1, labels.clamp(min=0)[:, None]).mean()
        )


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_model_that_returns_its_own_loss(dynamo, tmp_path):
    torch.manual_seed(0)
    network, tokens, labels = Tagger(), torch.randint(11, (6, 7)), torch.randint(5, (6, 7))
    labels[::2, ::3] = -100
    names = ["tokens", "labels"]
    options = {"input_names": names, "dynamic_axes": {name: {0: "batch"} for name in names}}
    path = export(network, [tokens, labels], tmp_path / "net.onnx", dynamo=dynamo, **options)
    net = build(path, [tokens.shape] * 2, input_grad=False)()
    assert list(net.gradients) == ["words.weight", "conv.weight", "conv.bias"]
    for count in (6, 4):
        network.zero_grad()
        (loss := network(tokens[:count], labels[:count])).backward()
        assert net.forward(tokens[:count], labels[:count]) == pytest.approx(loss.item(), 1e-5)
        net.backward()
        for name, parameter in network.named_parameters():
            np.testing.assert_allclose(net.gradients[name], parameter.grad, 1e-4, 1e-5)
    for wrong in ((tokens + 11, labels), (tokens, labels + 5), (tokens, labels - 5)):
        with pytest.raises(ValueError, match="range"):
            net.forward(*wrong)


def test_draws_follow_the_seed_and_their_distributions(tmp_path):
    text = """
        Even = RandomUniformLike<low = -1.0, high = 3.0>(x)  Bell = RandomNormalLike<mean = 2.0>(x)
        Wide = RandomNormal<shape = [4, 5000], scale = 3.0>()
        Unit = RandomUniform<shape = [4, 5000]>()  Coin = Bernoulli(x)
        shape = Shape(x)  chance = Expand(val_1, shape)  Rare = Bernoulli<dtype = 9>(chance)
        Scaled = Mul(Bell, x)
    """
    x = np.full((4, 5000), 0.7, "f")
    Network = build(written(tmp_path / "net.onnx", text, {"x": x}, val_1=np.float32(0.1)))
    net = Network(seed=1)
    *draws, _ = outputs = net.forward(x)
    np.testing.assert_allclose([it.mean() for it in draws], [1, 2, 0, 0.5, 0.7, 0.1], atol=0.05)
    variances = [4 / 3, 1, 9, 1 / 12, 0.21, 0.09]
    np.testing.assert_allclose([it.var() for it in draws], variances, 0.05)
    assert np.array_equal(net.backward(*map(np.ones_like, outputs)), draws[1])
    rows = [it.ravel() for it in (*draws, *net.forward(x)[:-1])]
    assert np.abs(np.corrcoef(rows) - np.eye(12)).max() < 0.03
    assert all(map(np.array_equal, Network(seed=1).forward(x), draws))
    assert {it.shape for it in net.forward(x[:2])} == {(2, 5000)}


EQUATIONS = [
    "bij,bjk->bik",
    "bhqd,bhkd->bhqk",
    "oc,bchw->bohw",
    "...ij,...kj",
    "bi,bj->bji",
    "bij,ij->b",
    "bi,ijk,bk->bj",
    "bij->jb",
    "bi,bi->b",
]


def test_einsum_and_the_small_operators(tmp_path):
    rng, sizes = np.random.default_rng(0), dict(zip("bhqdkijocw.", range(2, 13), strict=True))
    sizes["."] = 2
    functions = {
        "Atan": torch.atan,
        "Round": torch.round,
        "Floor": torch.floor,
        "Sign": torch.sign,
        "Expm1": torch.expm1,
        "Log1p": torch.log1p,
    }
    cases = [(name, {}, function, [(2, 9)]) for name, function in functions.items()]
    cases.append(("CumSum", {}, lambda x: x.cumsum(1), [(2, 40)]))
    response = nn.LocalResponseNorm(3, 0.5, 0.75, 2)
    cases.append(("LRN", {"size": 3, "alpha": 0.5, "bias": 2.0}, response, [(2, 5, 3, 3)]))
    for text in EQUATIONS:
        terms = text.replace("...", ".").partition("->")[0].split(",")
        shapes = [[sizes[label] for label in term] for term in terms]
        cases.append(("Einsum", {"equation": text}, lambda *x, t=text: torch.einsum(t, *x), shapes))
    nodes, inputs, wanted = [], {}, []
    for number, (operator, attributes, function, shapes) in enumerate(cases):
        own = {f"x{number}.{i}": 3 * rng.random(it, "f") - 0.9 for i, it in enumerate(shapes)}
        inputs |= {name: torch.tensor(array, requires_grad=True) for name, array in own.items()}
        wanted.append(function(*map(inputs.get, own)))
        names = [*own, *["axis"] * (operator == "CumSum")]
        nodes.append(make_node(operator, names, [f"y{number}"], **attributes))
    arrays = {name: tensor.detach().numpy() for name, tensor in inputs.items()}
    net = build(graph(tmp_path / "net.onnx", nodes, arrays, [n.output[0] for n in nodes], axis=1))()
    seeds = [torch.randn(y.shape, generator=torch.Generator().manual_seed(0)) for y in wanted]
    slopes = torch.autograd.grad(wanted, list(inputs.values()), seeds)
    found = *net.forward(*arrays.values()), *net.backward(*seeds)
    for own, theirs in zip(found, (*wanted, *slopes), strict=True):
        np.testing.assert_allclose(own, theirs.detach(), 1e-4, 1e-4)


def test_einsum_refuses_a_label_of_two_lengths(tmp_path):
    nodes = [make_node("Einsum", ["a", "b"], ["y"], equation="nij,ij->n")]
    path = graph(tmp_path / "net.onnx", nodes, {"a": [4, 2, 3], "b": [3, 2]})
    assert "does not fit its inputs" in refusal(path, "--input-grad")
