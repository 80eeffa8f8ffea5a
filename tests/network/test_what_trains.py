"""`build --model` trains what the file shows to be a layer's own, and guesses nothing else."""

import copy
import re
import shlex
import subprocess

import numpy as np
import onnx
import pytest
import torch
from network_support import build, command, compare, disturbed, export, graph, program, refusal
from onnx.helper import make_node
from small_networks import Lambda, normed
from torch import nn
from torch.nn import functional
from torch.nn.functional import conv1d
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm

X = torch.randn(2, 4, 6, generator=torch.Generator().manual_seed(0))


class After(nn.Module):
    """A convolution, and then a formula of its result and of some tensors."""

    def __init__(self, formula, buffers=(), **parameters):
        super().__init__()
        self.conv, self.formula = nn.Conv1d(4, 4, 1), formula
        for name, value in dict(buffers).items():
            self.register_buffer(name, value)
        for name, value in parameters.items():
            setattr(self, name, nn.Parameter(value))

    def forward(self, x):
        return self.formula(self, self.conv(x))


def trained(path, *train, **options):
    state = program(path, (), train, input_grad=False, **options).state
    return {weight.name for weight in state.weights if weight.role == "trained"}


def parameters(network):
    return dict(network.named_parameters()).keys()


def offered(path):
    """What trains under each line of flags that the refusal prints."""
    for line in re.findall(r"(?m)^ +(--.*)", refusal(path)):
        words, values = shlex.split(line), {"--train": [], "--freeze": [], "--input-grad": []}
        for word in words:
            if word in values:
                flag = word
            else:
                values[flag].append(word)
        state = program(path, (), values["--train"], freeze=values["--freeze"]).state
        yield {weight.name for weight in state.weights if weight.role == "trained"}


def constant(name, array):
    return make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32(array)))


@pytest.mark.parametrize("opset", [11, 20])
def test_the_layers_own_tensors_train(opset, tmp_path):
    shared = nn.LayerNorm(6)
    network = nn.Sequential(
        weight_norm(nn.Conv1d(4, 4, 1)),
        nn.BatchNorm1d(4),
        nn.GroupNorm(2, 4),
        nn.GroupNorm(2, 4, affine=False),
        nn.InstanceNorm1d(4),
        nn.InstanceNorm1d(4, affine=True),
        nn.PReLU(),
        nn.ConvTranspose1d(4, 4, 1),
        Lambda(lambda x, f: f(f(x).clamp(-2, 2) * 1.5 + torch.arange(6.0)), shared),
        nn.LayerNorm(6, elementwise_affine=False),
        nn.Dropout(0.1),
        After(
            lambda s, h: s.w @ conv1d(h, s.k, None, 1, 1) + s.b,
            w=MATRIX[:4, :4],
            k=KERNEL,
            b=VECTOR,
        ),
        nn.Linear(6, 1),
        weight_norm(nn.Conv1d(4, 1, 1)),
    )
    if opset >= 12:
        network.insert(0, After(lambda s, h: torch.einsum("ncl,ml->ncm", h, s.w), w=-MATRIX))
    path = export(network, [X], tmp_path / "net.onnx", opset_version=opset)
    assert trained(path) == parameters(network)


def pruned():
    network = prune.l1_unstructured(nn.Conv1d(4, 4, 3), "weight", 0.5)
    network.weight = network.weight.detach()
    return network


VECTOR, MATRIX, KERNEL = torch.rand(4, 1), torch.rand(6, 6), torch.rand(4, 4, 3)


@pytest.mark.parametrize(
    ("network", "doubtful"),
    [
        (After(lambda s, h: h.transpose(1, 2) @ h + s.mask, {"mask": MATRIX}), {"mask"}),
        (After(lambda s, h: s.gate * h, gate=torch.tensor(0.0)), {"gate"}),
        (After(lambda s, h: (h - s.m) / s.d, {"m": VECTOR, "d": VECTOR + 1}), {"m", "d"}),
        (
            After(lambda s, h: (h - s.running_mean) * s.w, {"running_mean": VECTOR}, w=-VECTOR),
            {"w"},
        ),
        (After(lambda s, h: h + s.shift, {"shift": VECTOR}), {"shift"}),
        (After(lambda s, h: h.abs() ** s.p, p=torch.ones(1)), {"p"}),
        (After(lambda s, h: torch.cat([s.cls.expand(2, 4, 1), h], 2), cls=VECTOR), {"cls"}),
        (After(lambda s, h: h @ s.w + s.places, w=MATRIX, places=MATRIX[:4] + 1), {"places"}),
        (After(lambda s, h: h @ (s.a @ s.b), a=MATRIX, b=MATRIX + 1), {"a", "b"}),
        (After(lambda s, h: s.levels[h.argmax(1)] * h[:, 0], {"levels": MATRIX[0]}), {"levels"}),
        (After(lambda s, h: h @ (s.v / s.v.norm() * s.m), {"m": MATRIX}, v=-MATRIX), {"v", "m"}),
        (After(lambda s, h: h @ s.w + s.rows, {"rows": VECTOR}, w=MATRIX[:, :4]), {"rows"}),
        (After(lambda s, h: conv1d(h, s.w) + s.late, {"late": VECTOR.T}, w=KERNEL), {"late"}),
        (After(lambda s, h: torch.addmm(s.near, h[0].T, h[1]), {"near": MATRIX}), {"near"}),
        (After(lambda s, h: torch.einsum("ncl,cl->ncl", h, s.k), {"k": MATRIX[:4]}), {"k"}),
        (pruned(), {"weight_orig", "weight_mask"}),
    ],
    ids=lambda given: "-".join(sorted(given)) if isinstance(given, set) else "",
)
def test_any_other_named_tensor_is_in_doubt(network, doubtful, tmp_path):
    path = export(network, [X], tmp_path / "net.onnx")
    text = refusal(path)
    assert all(f"'{name}'" in text for name in doubtful)
    own = parameters(network) - doubtful
    assert list(offered(path)) == [own | doubtful, own]
    assert trained(path, freeze=list(doubtful)) == own


def test_a_node_that_is_refused_hides_no_layer_and_no_doubt(tmp_path):
    network = After(lambda s, h: (s.gate * h).prod(1), gate=torch.tensor(0.5))
    text = refusal(export(network, [X], tmp_path / "net.onnx"))
    assert "ReduceProd" in text
    assert "'gate'" in text
    assert "No layer" not in text


def test_settings_and_what_no_gradient_reaches_are_not_in_doubt(tmp_path):
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("Clip", ["a", "low", "high"], ["b"]),
        make_node("Dropout", ["b", "ratio"], ["c"]),
        make_node("Pad", ["c", "pads", "fill"], ["d"]),
        make_node("Resize", ["d", "", "scales"], ["e"]),
        make_node("Mul", ["e", "gains"], ["f"]),
        make_node("Greater", ["f", "threshold"], ["g"]),
        make_node("Where", ["g", "e", "val_7"], ["h"]),
        make_node("Mul", ["h", "/Constant_3_output_0"], ["y"]),
    ]
    stored = dict.fromkeys(("low", "high", "ratio", "fill", "threshold"), np.float32(0.5))
    stored |= dict.fromkeys(("gains", "val_7", "/Constant_3_output_0"), np.float32([1, 2, 3]))
    stored |= {"w": np.eye(3, dtype="f"), "pads": [0] * 4, "scales": np.float32([1, 1])}
    path = graph(tmp_path / "net.onnx", nodes, {"x": [2, 3]}, **stored)
    assert trained(path) == {"w"}
    assert trained(path, "w", "high", "val_7") == {"w", "high", "val_7"}
    assert "ratio must be constant" in refusal(path, "--train", "ratio")


def test_weights_in_constant_nodes_and_in_the_branch_that_is_taken(tmp_path):
    def arm(value):
        nodes = [constant("fc.w_0", value * np.eye(6)), make_node("MatMul", ["b", "fc.w_0"], ["z"])]
        nodes += [make_node("Add", ["z", f"bias{value}"], ["out"])]
        bias = onnx.numpy_helper.from_array(np.zeros(6, "f"), f"bias{value}")
        return onnx.helper.make_graph(nodes, "arm", [], [onnx.ValueInfoProto(name="out")], [bias])

    nodes = [
        constant("conv.w_0", np.ones((3, 4, 1))),
        constant("conv.b_0", np.ones(3)),
        make_node("Conv", ["x", "conv.w_0"], ["a"]),
        make_node("Reshape", ["conv.b_0", "shape"], ["bias"]),
        make_node("Add", ["a", "bias"], ["b"]),
        make_node("If", ["c"], ["y"], then_branch=arm(1), else_branch=arm(2)),
    ]
    for c, bias in ((True, "bias1"), (False, "bias2")):
        path = graph(tmp_path / "net.onnx", nodes, {"x": X.shape}, c=c, shape=[1, 3, 1])
        state = program(path).state
        (matrix,) = trained(path) - {"conv.w_0", "conv.b_0", bias}
        assert len(trained(path)) == 4
        assert state.initial[matrix][0, 0] == int(bias[-1])


def test_an_export_for_inference_is_in_doubt(tmp_path):
    def exported(network, **options):
        return export(network, [X[..., None]], tmp_path / "net.onnx", training=False, **options)

    layer = disturbed(normed(4, 4, 1))
    assert "inference mode" in refusal(path := exported(layer))
    assert list(offered(path)) == [parameters(layer)]
    assert trained(path, freeze=["*running*"]) == parameters(layer)
    assert "Folded" in refusal(exported(layer, do_constant_folding=True))
    assert "Folded" in refusal(exported(nn.Linear(1, 3), do_constant_folding=True))
    assert "tied" in refusal(exported(nn.Sequential(layer[0], copy.deepcopy(layer[0]))))


def test_patterns_and_full_names(tmp_path):
    network = After(lambda s, h: s.gate * h * s.mask, {"mask": VECTOR}, gate=torch.tensor(0.5))
    path = export(network, [X], tmp_path / "net.onnx")
    assert trained(path, "*") == {"conv.weight", "conv.bias", "mask"}
    assert trained(path, "*", "gate", freeze=["mask", "*.bias"]) == {"conv.weight", "gate"}
    assert "by its full name, such as 'gate'" in refusal(path, "--train", "g*")
    assert "leaves nothing" in refusal(path, "--train", "gate", "--freeze", "gate")


def test_scalars_train_and_frozen_statistics_stay(tmp_path):
    torch.manual_seed(0)
    scalars = {"gate": torch.tensor(0.5), "by": torch.tensor([2.0]), "p": torch.tensor(2.0)}
    gated = After(
        lambda s, h: (s.gate * h / s.by) ** s.square + s.p, {"square": scalars["p"] + 0}, **scalars
    )
    network = disturbed(nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4))).append(gated)
    path = export(copy.deepcopy(network), [X], tmp_path / "net.onnx")
    assert "running statistic" in refusal(path, "--train", "0.running_mean")
    Network = build(path, train=["*", "2.gate", "2.by", "2.p"], freeze=["0.running_*"])
    net = Network()
    network.load_state_dict({k: torch.tensor(v) for k, v in net.statistics.items()}, strict=False)
    network[0].eval().train = lambda mode: None
    assert compare(net, network, [X]).keys() >= parameters(network)

    # A module that trains other tensors still takes them all.
    net.step(0.1)
    net.save(tmp_path / "net.state")
    (other := build(path, train=["2.conv.bias"])()).load(tmp_path / "net.state")
    outputs = (it.forward(X.numpy(), training=False) for it in (net, other))
    np.testing.assert_allclose(*outputs, 1e-5)


def test_the_report_lists_what_trains_and_explains_each_pass(tmp_path):
    network = Lambda(lambda x, f, g: f(x) * g, nn.BatchNorm1d(4), nn.Parameter(VECTOR))
    flags = "--model", export(network, [X], tmp_path / "net.onnx"), "--out", tmp_path
    result = command("build", *flags, "--freeze", "part1", "*bias", "--source-only", "--explain")
    assert result.exit_code == 0, result.output
    assert "Trained     part0.weight\nNot trained part1, part0.bias\n" in result.output
    assert "Statistics  part0.running_mean, part0.running_var\n" in result.output
    stages = re.findall(r"== after (\w+) ==", result.output)
    assert (stages[0], stages[-1]) == ("lower", "tile")
    assert "grad 'part0.weight'" in result.output


@pytest.mark.parametrize("name", ["a b", "it's", "$(exit 1)", "line\nbreak\x1b[0m"])
def test_the_flags_that_are_printed_survive_a_shell(name, tmp_path):
    nodes = [make_node("Div", ["x", name], ["y"])]
    text = refusal(graph(tmp_path / "net.onnx", nodes, {"x": [2]}, **{name: np.float32(2)}))
    flags = re.search(r"(?m)^ +--train (.*)", text)[1]
    assert flags.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {flags}"], text=True) == name


@pytest.mark.slow
def test_the_default_exporter_tells_parameters_from_buffers(tmp_path):
    def exported(network, **options):
        torch.onnx.export(network, (X,), path := tmp_path / "net.onnx", verbose=False, **options)
        return path

    def formula(s, h):
        return conv1d(functional.group_norm(h, 2), s.blur) * s.gate * s.mask + h.expm1()

    buffers = {"mask": VECTOR, "blur": torch.rand(4, 4, 1)}
    network = After(formula, buffers, gate=torch.tensor(0.5))
    assert trained(exported(network)) == parameters(network)
    for network, words in [
        (nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)), "'1.weight', '1.bias'"),
        (
            nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4, affine=False)),
            "statistics",
        ),
        (nn.Sequential(nn.LayerNorm(6), nn.LayerNorm(6)), "tied"),
        (weight_norm(nn.Conv1d(4, 4, 1)), "Folded"),
        (After(lambda s, h: h * s.gate, gate=torch.tensor(1.0)), "'gate'"),
    ]:
        assert words in refusal(exported(network))
        assert trained(exported(network, optimize=False), "*") <= parameters(network)
