"""`convgen.torch.Conv` with free sizes: compiled, exported, and written as ONNX."""

import io

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from support import random_case
from support.reference import Reference
from torch import nn
from torch.export import Dim

from convgen.runtime.layer import checked
from convgen.torch import Conv, conv
from convgen.torch._onnx import standard
from convgen.torch._shapes import axes
from convgen.torch._terms import Term, encode

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*Constant folding"
)


class Hourglass(nn.Module):
    """Strided "same" padding, and a transposed layer that returns to the input's size."""

    def __init__(self, mode="zeros"):
        super().__init__()
        self.down = Conv(2, 4, (3, 1), 2, "same", padding_mode=mode)
        self.middle = Conv(4, 4, (2, 3), padding="causal", dilation=(2, 1), groups=2)
        self.up = Conv(4, 3, (3, 4), 2, "same_lower", padding_mode=mode, transposed=True)

    def forward(self, x):
        return self.up(self.middle(self.down(x).tanh()), x.shape[2:])


SHAPES = ((3, 2, 12, 15), (2, 2, 9, 10), (5, 2, 16, 11))


@pytest.mark.parametrize("seed", range(4))
def test_symbolic_sizes_are_the_reference_s(seed):
    for case in (random_case(100 * seed + n, 1 + n % 3) for n in range(100)):
        layer = checked(*case.options.values(), "auto", None)
        found = axes(layer, case.input[-case.dims :], case.weight[2:], case.output_size or ())
        reference = Reference(case)
        assert tuple(a.output_size for a in found) == reference.output_shape[-case.dims :], case
        assert [(a.before, a.after) for a in found] == reference.pads, case


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_one_compilation_serves_every_size(backend, layout, agree):
    torch.compiler.reset()
    model = Hourglass("reflect").double()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in SHAPES:
            x = torch.randn(shape).double().to(memory_format=layout).requires_grad_()
            losses = [each(x).sin().sum() for each in (compiled, model)]
            agree(*(torch.autograd.grad(loss, (x, *model.parameters())) for loss in losses))


def test_the_function_compiles_with_free_weights_and_options(agree):
    def depthwise(x, w, stride):
        return conv(x, w, None, stride, [(1, 0), 2], groups=x.shape[1])

    torch.compiler.reset()
    compiled = torch.compile(depthwise, backend="aot_eager", fullgraph=True, dynamic=True)
    for channels, taps, stride in ((4, 3, 2), (4, 5, 2), (6, 3, 3)):
        operands = (torch.randn(2, channels, 9, 11), torch.randn(channels, 1, taps, 2), stride)
        agree(compiled(*operands), depthwise(*operands))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_free_axes(strict, agree):
    model, file = Hourglass(), io.BytesIO()
    free = {0: Dim("batch"), 2: Dim("height", min=8, max=999), 3: Dim("width", min=8, max=999)}
    example = (torch.randn(SHAPES[0]),)
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=[free], strict=strict), file
    )
    file.seek(0)
    program = torch.export.load(file).run_decompositions()
    assert str(program.graph).count("convgen.partial") == 3
    for shape in SHAPES:
        x = torch.randn(shape)
        agree(program.module()(x), model(x))


@pytest.mark.parametrize("seed", range(4))
def test_the_standard_operators_compute_random_layers(seed):
    for case in (random_case(100 * seed + n, 1 + n % 3, dtype="float64") for n in range(60)):
        x, w, bias, _ = case.arrays()
        layer = encode(checked(*case.options.values(), "auto", None))
        found = standard(
            Term("output", layer, case.output_size or (), *map(torch.tensor, (x, w, bias)))
        )
        exact = Reference(case).forward(x if x.ndim == w.ndim else x[None], w, bias)
        assert found.shape == Reference(case).output_shape, case
        np.testing.assert_allclose(found, exact.reshape(found.shape), atol=1e-10, err_msg=str(case))


def written(model, x, dynamo, free=()):
    """The model as a checked ONNX file of standard nodes."""
    options = {"input_names": ["x"], "dynamo": dynamo, "verbose": False}
    if dynamo:
        shapes = [dict.fromkeys(free, Dim.DYNAMIC)]
        proto = torch.onnx.export(model.eval(), (x,), dynamic_shapes=shapes, **options).model_proto
    else:
        file, names = io.BytesIO(), {"x": {axis: f"size{axis}" for axis in free}}
        torch.onnx.export(model, (x,), file, dynamic_axes=names, **options)
        proto = onnx.load_from_string(file.getvalue())
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    return proto


def evaluated(proto, x):
    return torch.from_numpy(ReferenceEvaluator(proto).run(None, {"x": x.numpy()})[0])


both_exporters = pytest.mark.parametrize("dynamo", [False, True])


@both_exporters
def test_onnx_has_conv_conv_transpose_and_pad(dynamo, agree):
    model = nn.Sequential(
        Conv(2, 4, (3, 3), padding=1, groups=2),
        Conv(4, 4, (3, 2), padding=[(2, 0), 1], padding_mode="reflect", bias=False),
        Conv(4, 3, (4, 4), 2, "same", transposed=True),
    )
    x = torch.randn(2, 2, 5, 6)
    proto = written(model, x, dynamo)
    agree(evaluated(proto, x), model(x))
    kinds = [n.op_type for n in proto.graph.node if n.op_type.startswith(("Conv", "Pad"))]
    assert kinds == ["Conv", "Pad", "Conv", "ConvTranspose"]


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_of_what_pad_and_pytorch_lack(dynamo, agree):
    modes = ("symmetric", "reflect", "circular", "replicate")
    model = nn.Sequential(
        *(Conv(2, 2, (7, 2), padding="same", padding_mode=mode) for mode in modes),
        *(Conv(2, 2, (7, 2), 1, "same", padding_mode=mode, transposed=True) for mode in modes),
        nn.Unflatten(3, (2, 2, 2)),
        Conv(2, 2, 2, padding="causal", dims=4, padding_mode="replicate"),
        Conv(2, 3, 2, (2, 1, 1, 1), dims=4, transposed=True, bias=False),
    )
    x = torch.randn(1, 2, 2, 8)
    proto = written(model, x, dynamo)
    agree(evaluated(proto, x), model(x))
    assert {each.name for each in proto.graph.initializer} >= model.state_dict().keys()


@both_exporters
@pytest.mark.parametrize("mode", ["zeros", pytest.param("symmetric", marks=pytest.mark.slow)])
def test_onnx_with_free_axes(dynamo, mode, agree):
    model = Hourglass(mode)
    proto = written(model, torch.randn(SHAPES[0]), dynamo, free=(0, 2, 3))
    for x in map(torch.randn, SHAPES):
        agree(evaluated(proto, x), model(x))


@pytest.mark.slow
def test_onnx_of_an_exported_program(agree):
    model, x = Hourglass().eval(), torch.randn(SHAPES[0])
    program = torch.export.export(model, (x,))
    agree(evaluated(torch.onnx.export(program, verbose=False).model_proto, x), model(x))
