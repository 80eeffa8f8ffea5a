"""The `onnx` package's own cases for each operator, joined into few models to save builds."""

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from network_support import as_tuple, build, program
from onnx.backend.test.case.node import collect_testcases

from convgen.network.frontends.onnx.operators import LOWERINGS
from convgen.network.ir.limits import MAX_RANK

pytestmark = pytest.mark.slow

#: Only the first input of these can vary.
WITH_SETTINGS = re.compile(
    "Resize|Pad|Dropout|Reduce.*|Reshape|.*queeze|Slice|Split|Expand|Tile|CumSum|OneHot|Trilu"
)
DTYPES = np.float32, np.int64, np.int32, bool

#: What a case may be refused for.
LIMITS = (
    "1 to 2^31 - 1 elements",
    "tf_crop_and_resize",
    "only float32",
    "spatial axes",
    "batch_dims",
    "whole numbers only",
    "exponent",
    "diagonal",
    "cast its inputs",
)


def prepared(case):
    """The case with its settings as initializers, its other inputs, and its outputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (node,), (given, wanted) = model.graph.node, case.data_sets[0]
    fixed = node.input[1:] if WITH_SETTINGS.fullmatch(node.op_type) else ()
    arrays = []
    for entry, array in zip(list(model.graph.input), map(as_array, given), strict=True):
        if array.dtype in DTYPES and entry.name not in fixed and array.size:
            arrays.append(array)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, entry.name))
            model.graph.input.remove(entry)
    results = []
    for entry, array in zip(list(model.graph.output), map(as_array, wanted), strict=True):
        is_extra = array.dtype != np.float32 and node.op_type in ("Dropout", "MaxPool")
        if is_extra or array.dtype not in DTYPES:
            model.graph.output.remove(entry)
            continue
        results.append(array.astype(np.float32))
    return model, arrays, results


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def is_ours(case):
    nodes = case.model.graph.node
    ports = (*case.model.graph.input, *case.model.graph.output)
    is_plain = len(nodes) == 1 and all(port.type.HasField("tensor_type") for port in ports)
    # The cases that drop units out expect NumPy's own random numbers.
    is_random = "training_dropout" in case.name and "zero_ratio" not in case.name
    is_random |= nodes[0].op_type.startswith(("Random", "Bernoulli")) if nodes else False
    # This one counts what hangs over the end as padding, unlike PyTorch and its own siblings.
    is_odd = case.name.endswith("large_count_include_pad_is_1_ceil_mode_is_True")
    # These lie below the rounding of a sum of probabilities, and PyTorch gives zero too.
    is_odd |= "small_loss" in case.name
    # These modules only infer.
    is_odd |= case.name.endswith("training_mode")
    return is_plain and nodes[0].op_type in LOWERINGS and not is_random and not is_odd


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """By opset."""
    path, groups = tmp_path_factory.mktemp("cases") / "case.onnx", defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = list(filter(is_ours, collect_testcases()))
    for case in found:
        model, arrays, results = prepared(case)
        if not arrays or not results or max(array.ndim for array in results) > MAX_RANK:
            continue
        onnx.save(model, path)
        try:
            program(path, input_grad=False, inference=True)
        except ValueError as error:
            assert any(limit in str(error) for limit in LIMITS), f"{case.name}: {error}"
            continue
        groups[model.opset_import[0].version].append((case, model, arrays, results))
    return groups


def joined(models):
    graphs = [onnx.compose.add_prefix_graph(m.graph, f"{i}/") for i, m in enumerate(models)]
    parts = [[x for g in graphs for x in getattr(g, key)] for key in ("node", "input", "output")]
    constants = [tensor for graph in graphs for tensor in graph.initializer]
    whole = onnx.helper.make_graph(parts[0], "cases", *parts[1:], constants)
    return onnx.helper.make_model(whole, opset_imports=models[0].opset_import)


def test_every_operator_has_cases(cases):
    covered = {model.graph.node[0].op_type for group in cases.values() for _, model, *_ in group}
    drawn = {name for name in LOWERINGS if name.startswith(("Random", "Bernoulli"))}
    # The cases of these have other types, or there are none.
    others = {"Cast", "CastLike", "Einsum", "Expm1", "Log1p", "ReduceLogSumExp"}
    assert LOWERINGS.keys() - covered - drawn <= others


def test_outputs(cases, tmp_path):
    wrong = []
    for opset, group in cases.items():
        onnx.save(joined([model for _, model, *_ in group]), path := tmp_path / f"{opset}.onnx")
        net = build(path, input_grad=False, inference=True)()
        outputs = iter(as_tuple(net.forward(*(x for *_, arrays, _ in group for x in arrays))))
        for case, _, _, results in group:
            for wanted, found in zip(results, outputs, strict=False):
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                close = np.isclose(found, wanted, case.rtol, 2e-6 * scale, equal_nan=True)
                if found.shape != wanted.shape or not close.all():
                    wrong.append(case.name)
    assert not wrong
