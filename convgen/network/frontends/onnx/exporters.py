"""What exporters leave in a file: names that they make up, metadata, and signs of their work."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from convgen.network.frontends.onnx.flow import Flow, value_inputs
from convgen.network.frontends.onnx.model import Model, Node

EXPORT_CALL = (
    "torch.onnx.export(..., dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "
    "do_constant_folding=False)"
)

#: A number that stood in the model's code, as PyTorch, Paddle and TensorFlow name it.
_LITERAL = re.compile(
    r".*Constant(OfShape)?(_\d+)?_output_\d+|Constant[_@]\d+"
    r"|(p2o\.)?helper\.constant\.\d+|(fill_constant|full)_\d+\.tmp_\d+"
    r"|.*/(x|y|Const(_\d+)?)(:0)?(__\d+)?"
)

#: A result that the exporter worked out, of constants or of weights.
_RESULT = re.compile(
    r"(_?val_|_v_)?\d+|onnx::.*|/.*_output_\d+|const_fold_opt__\d+|ConvBnFusion_.*"
)

#: The last two are the length of a weight under PyTorch's weight normalisation.
_WEIGHT_NAMES = ("weight", "bias", "gamma", "beta", "alpha", "scale", "weight_g", "original0")


def is_named_weight(name: str) -> bool:
    return name.rpartition(".")[2] in _WEIGHT_NAMES


def is_literal(model: Model, name: str) -> bool:
    """Whether a stored tensor's name is one of those that exporters give to constants."""
    is_own_number = name in model.internal and model.stored[name].size == 1
    return is_own_number or bool(_LITERAL.fullmatch(name) or _RESULT.fullmatch(name))


def is_named_statistic(name: str) -> bool:
    return name.endswith(("running_mean", "running_var"))


@dataclass(frozen=True)
class Metadata:
    """What PyTorch's default exporter says of the model, if that `is_given`.

    `kinds` has `"PARAMETER"`, `"BUFFER"` or `"CONSTANT_TENSOR"` for each of the model's tensors.
    `folded` has, for each initializer that the exporter worked out, the parameters in it.
    """

    is_given: bool
    kinds: Mapping[str, str]
    folded: Mapping[str, Collection[str]]

    @staticmethod
    def of(model: Model) -> Metadata:
        graph = model.proto.graph
        notes = "\n".join(it.value for it in graph.metadata_props if isinstance(it.value, str))
        found = re.findall(r"(PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'", notes)
        kinds = {name: kind for kind, name in found}
        folded = {
            entry.name: [name for name in note.value.split("'") if kinds.get(name) == "PARAMETER"]
            for entry in graph.value_info
            for note in entry.metadata_props
            if isinstance(note.value, str) and str(note.key).endswith("folded_from")
        }
        is_given = any(str(it.key).endswith("graph_signature") for it in graph.metadata_props)
        return Metadata(is_given, kinds, folded if is_given else {})

    @property
    def parameters(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "PARAMETER"]


def is_made_up(model: Model, metadata: Metadata, name: str, *, in_layer: bool) -> bool:
    """Whether the exporter chose the name of a stored tensor, and not the model's author.

    `in_layer` says that it stands where a layer has its weight or its bias.
    """
    if name in metadata.kinds:
        return False
    if metadata.is_given and not in_layer and "." not in name:
        return True  # or else somebody added it to the file afterwards
    return name in metadata.folded or is_literal(model, name)


def may_hold_weights(model: Model, metadata: Metadata, name: str, *, in_layer: bool) -> bool:
    """Whether a tensor with a made-up name may have been worked out of the model's weights."""
    if metadata.is_given:
        return bool(metadata.folded.get(name))
    if name not in model.initializers or _LITERAL.fullmatch(name):
        return False
    # PyTorch's older exporter puts what it works out of mere constants into Constant nodes.
    return in_layer or name.startswith("onnx::")


def looks_folded(layer: Node) -> bool:
    """Whether a convolution's names show that a batch normalisation went into it."""
    weight, bias = layer.input(1), layer.input(2)
    return "fused_bn" in weight or (bias.endswith("_bias") and bias.startswith(weight))


def lost_parameters(model: Model, metadata: Metadata) -> list[str]:
    """Those that the model had, and of which the file has no trace."""
    kept = {*model.stored, *(name for names in metadata.folded.values() for name in names)}
    return [name for name in metadata.parameters if name not in kept]


def lost_norms(model: Model, metadata: Metadata) -> list[str]:
    """The batch normalisations that the model had, and whose running means the file lacks."""
    counters = (name.rpartition(".") for name in metadata.kinds)
    layers = (layer for layer, _, last in counters if last == "num_batches_tracked")
    return [layer for layer in layers if f"{layer}.running_mean".lstrip(".") not in model.stored]


def tied(flow: Flow, metadata: Metadata, names: Collection[str]) -> list[str]:
    """Those of `names` that may stand for several tensors which merely had equal values.

    PyTorch's older exporter leaves an Identity for each. Others leave no mark, but only fresh
    scales and biases are equal by chance, unless layers were copied.
    """
    model, readers = flow.model, Counter[str]()
    for node in flow.nodes:
        readers.update(set(value_inputs(node)))
    copied = {node.input(0) for node in flow.nodes if node.proto.op_type == "Identity"}
    leaves_marks = model.proto.producer_name == "pytorch" and not metadata.is_given
    has_lost = bool(lost_parameters(model, metadata))

    def is_suspect(name: str) -> bool:
        array = model.stored[name]
        is_fresh = bool((array == array.flat[0]).all()) and array.flat[0] in (0, 1)
        return name in copied or (not leaves_marks and (has_lost or is_fresh))

    return [name for name in names if readers[name] > 1 and is_suspect(name)]
