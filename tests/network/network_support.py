"""Exporting a PyTorch module, compiling it, and comparing the two."""

import copy
import importlib
import itertools
import sys
import warnings

import numpy as np
import onnx
import torch
from onnx.helper import np_dtype_to_tensor_dtype as kind_of
from torch import nn
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import host
from convgen.network.frontends.onnx import lowering, model
from convgen.network.module import build as module

_numbers = itertools.count()


def export(network, examples, path, *, training=True, **options):
    """As the manual says."""
    mode = torch.onnx.TrainingMode.TRAINING if training else torch.onnx.TrainingMode.EVAL
    options = {"dynamo": False, "training": mode, "do_constant_folding": False} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, tuple(examples), path, **options)
    return path


def graph(path, nodes, shapes, outputs=("y",), opset=17, **initializers):
    """Write a model whose inputs are like the arrays in `shapes`, or float32 of those shapes."""
    declared = [
        onnx.helper.make_tensor_value_info(name, kind_of(given.dtype), given.shape)
        if isinstance(given, np.ndarray)
        else onnx.helper.make_tensor_value_info(name, 1, given)
        for name, given in shapes.items()
    ]
    results = [onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs]
    tensors = [onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in initializers.items()]
    whole = onnx.helper.make_graph(nodes, "test", declared, results, tensors)
    opsets = [onnx.helper.make_opsetid("", opset)]
    onnx.save(onnx.helper.make_model(whole, opset_imports=opsets, ir_version=10), path)
    return path


def program(path, shapes=(), train=(), input_grad=True, **options):
    return lowering.lower(model.read(path), shapes, train, input_grad=input_grad, **options)


def imported(folder):
    sys.path.insert(0, str(folder.parent))
    try:
        return importlib.import_module(folder.name)
    finally:
        sys.path.pop(0)


def build(path, shapes=(), train=(), input_grad=True, isa=None, **lowered):
    """The class `Network` of a module that is built beside the file."""
    options = module.Options(f"net{next(_numbers)}", path.parent, isa=isa or host.best_isa().name)
    return imported(
        module.build(program(path, shapes, train, input_grad, **lowered), options)
    ).Network


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def refusal(path, *flags):
    """What `convgen build` says as it stops, having written nothing."""
    result = command("build", "--model", path, "--out", out := path.parent / "out", *flags)
    assert result.exit_code == 2, result.output
    assert not out.exists()
    return result.output


class Together(nn.ModuleList):
    """Independent modules as one, so that one build serves them all."""

    def forward(self, *arrays):
        return tuple(member(array) for member, array in zip(self, arrays, strict=True))


def disturbed(network, seed=0):
    """Fresh scales, biases and statistics are all 0 or 1, which would hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point() and (tensor == tensor.flatten()[0]).all():
                noise = torch.rand(tensor.shape, generator=generator)
                tensor += noise if name.endswith("var") else 0.6 * (noise - 0.5)
    return network


def as_tuple(values):
    return values if isinstance(values, tuple) else (values,)


def _torch_step(network, arrays, seeds, dtype):
    network = copy.deepcopy(network).to(dtype)
    leaves = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    outputs = as_tuple(network(*leaves))
    sum(
        (y * torch.tensor(g, dtype=dtype)).sum() for y, g in zip(outputs, seeds, strict=True)
    ).backward()
    found = {f"output {i}": y.detach() for i, y in enumerate(outputs)}
    found |= {f"input {i}": x.grad for i, x in enumerate(leaves)}
    found |= {name: weight.grad for name, weight in network.named_parameters()}
    found |= dict(network.named_buffers())
    return {name: tensor.numpy() for name, tensor in found.items() if tensor is not None}


def own_step(net, arrays, training=True):
    """Everything that one forward and one backward pass give, and the gradients that went in."""
    outputs = as_tuple(net.forward(*arrays, training=training))
    rng = np.random.default_rng(1)
    seeds = [rng.standard_normal(y.shape, np.float32) for y in outputs]
    grads = net.backward(*seeds)
    found = {f"output {i}": y for i, y in enumerate(outputs)}
    found |= {f"input {i}": g for i, g in enumerate(() if grads is None else as_tuple(grads))}
    found |= {
        name: array.copy() for name, array in (*net.gradients.items(), *net.statistics.items())
    }
    return found, seeds


def compare(net, network, arrays, training=True, tolerance=2e-5):
    """Hold a fresh `net` to PyTorch in float64, allowing for how far PyTorch's float32 strays."""
    arrays = [np.asarray(array) for array in arrays]
    found, seeds = own_step(net, arrays, training)
    network = copy.deepcopy(network).train(training)
    exact, rough = (_torch_step(network, arrays, seeds, t) for t in (torch.float64, torch.float32))
    wrong = {}
    for name, array in found.items():
        assert array.shape == exact[name].shape, name
        # A gradient that should cancel to nothing is measured against its layer's other one.
        own = {name, name.rpartition(".")[0] + ".weight"} & exact.keys()
        scale = max(np.abs(exact[it]).max() for it in own)
        cancels = np.abs(exact[name]).max() < 1e-9 * scale
        usual = max(np.abs(rough[it] - exact[it]).max() for it in (own if cancels else [name]))
        error = np.abs(array - exact[name]).max()
        if not error <= tolerance * scale + 10 * usual:
            wrong[name] = f"{error:.1e} of {scale:.1e}, where PyTorch has {usual:.1e}"
    assert not wrong, wrong
    return found


def built(members, examples, folder, **options):
    network = disturbed(Together(members))
    path, names = export(network, examples, folder / "net.onnx"), dict(network.named_parameters())
    return build(path, train=list(names), **options), network, examples


def check(Network, network, examples, smaller=True):
    found = compare(Network(), network, examples)
    assert found.keys() >= dict(network.named_parameters()).keys()
    compare(Network(), network, examples, training=False)
    if smaller:
        compare(Network(), network, [example[:-1] for example in examples])
    for threads in (1, 3, 8):
        again, seeds = own_step(net := Network(threads), [example.numpy() for example in examples])
        assert not [name for name in found if not np.array_equal(found[name], again[name])]
    net.backward(*seeds, accumulate=True)
    for name, twice in net.gradients.items():
        assert np.abs(twice - 2 * found[name]).max() <= 1e-5 * np.abs(twice).max(), name
