"""Exporting a PyTorch module, and writing a graph by hand."""

import warnings

import numpy as np
import onnx
import torch


def export(network, examples, path, *, training=True, **options):
    """As the manual says."""
    mode = torch.onnx.TrainingMode.TRAINING if training else torch.onnx.TrainingMode.EVAL
    options = {"dynamo": False, "training": mode, "do_constant_folding": False} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, tuple(examples), path, **options)
    return path


def graph(path, nodes, shapes, outputs=("y",), opset=17, **initializers):
    """Write a model whose float32 inputs have `shapes`, by name."""
    declared = [onnx.helper.make_tensor_value_info(n, 1, shape) for n, shape in shapes.items()]
    results = [onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs]
    tensors = [onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in initializers.items()]
    whole = onnx.helper.make_graph(nodes, "test", declared, results, tensors)
    opsets = [onnx.helper.make_opsetid("", opset)]
    onnx.save(onnx.helper.make_model(whole, opset_imports=opsets), path)
    return path
