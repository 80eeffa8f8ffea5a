"""Which initializers are parameters, which are running statistics, and what looks wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.ir.limits import shown

#: The inputs that hold weights, biases, scales or slopes.
_WEIGHTS = {
    "Conv": (0, 1, 2),
    "ConvTranspose": (0, 1, 2),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    "PRelu": (1,),
    "BatchNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "GroupNormalization": (1, 2),
    "RMSNormalization": (1,),
}

#: These take biases and scales as well, but just as often a scalar constant.
_ARITHMETIC = ("Add", "Mul", "Sum")

#: These only rearrange their first input.
_VIEWS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"}
    | {"Cast", "CastLike", "Slice", "Split", "Gather"}
)

#: The other inputs of these are settings.
_FIRST_ONLY = _VIEWS | {"Clip", "Pad", "Pow", "Resize", "Dropout", "Tile"}

#: The last two are the length of a weight under PyTorch's weight normalisation.
_WEIGHT_NAMES = ("weight", "bias", "gamma", "beta", "alpha", "scale", "weight_g", "original0")

_STATISTIC = re.compile(r"running_(mean|var)$")
_EXPORTERS_NAME = re.compile(r"val_\d+|onnx::\w+")

EXPORT_CALL = (
    "torch.onnx.export(..., dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "
    "do_constant_folding=False)"
)


@dataclass(frozen=True)
class Roles:
    """Names in the file's order, and the tensors that depend on an input or on one of those."""

    parameters: tuple[str, ...]
    statistics: tuple[str, ...]
    varying: frozenset[str]


def value_inputs(node: Node) -> tuple[str, ...]:
    """The inputs whose numbers matter, and not just their shapes or types."""
    if node.operator in ("Shape", "Size"):
        return ()
    return node.inputs[:1] if node.operator == "CastLike" else node.inputs


def _dependents(model: Model, names: set[str]) -> set[str]:
    for node in model.nodes:
        if names.intersection(value_inputs(node)) or node.operator == "If":
            names.update(filter(None, node.outputs))
    return names


def roles(model: Model) -> Roles:
    """Follow each weight, bias, scale and slope back to the initializers that it is made of."""
    data = _dependents(model, {entry.name for entry in model.inputs})
    makers = {name: node for node in model.nodes for name in node.outputs if name}
    reached: dict[str, bool] = {}  # and whether so directly that even a scalar is a weight
    statistics = set()

    def reach(name: str, directly: bool) -> None:
        if name not in data:
            reached[name] = reached.get(name, False) or directly

    for node in reversed(model.nodes):
        inputs = dict(enumerate(node.inputs))
        if node.operator == "BatchNormalization":
            statistics |= {_origin(inputs.get(slot, ""), makers) for slot in (3, 4)}
        if data.intersection(node.outputs):
            if not _is_filler(node, model, makers):
                for slot in _WEIGHTS.get(node.operator, ()):
                    reach(inputs.get(slot, ""), True)
            if node.operator in _ARITHMETIC:
                sources = {makers[name].operator for name in node.inputs if name in makers}
                for name in node.inputs:
                    reach(name, node.operator == "Add" and "MatMul" in sources)
        elif found := [reached[name] for name in node.outputs if name in reached]:
            count = 1 if node.operator in _FIRST_ONLY else None
            for name in value_inputs(node)[:count]:
                reach(name, any(found) and node.operator in _VIEWS)

    floats = {n: a for n, a in model.initializers.items() if a.dtype == np.float32 and a.size}
    statistics |= {name for name in reached if _STATISTIC.search(name)}
    parameters = tuple(
        name
        for name, array in floats.items()
        if name in reached and name not in statistics and model.precomputed.get(name, True)
        if array.size > 1 or (array.ndim > 0 and (reached[name] or _is_named_weight(name)))
    )
    kept = tuple(name for name in floats if name in statistics)
    varying = frozenset(_dependents(model, {*data, *parameters, *kept}))
    return Roles(parameters, kept, varying)


def _is_named_weight(name: str) -> bool:
    return name.rpartition(".")[2] in _WEIGHT_NAMES


def _origin(name: str, makers: dict[str, Node]) -> str:
    while name in makers and makers[name].operator == "Identity" and makers[name].inputs:
        name = makers[name].inputs[0]
    return name


def _is_filler(node: Node, model: Model, makers: dict[str, Node]) -> bool:
    """Whether an exporter made up ones and zeros, for a group norm or a norm without weights."""
    if node.operator != "InstanceNormalization" or len(node.inputs) != 3:
        return False
    scale, bias = (model.initializers.get(_origin(name, makers)) for name in node.inputs[1:])
    if scale is None or bias is None or (scale != 1).any() or bias.any():
        return False
    reshaped = node.inputs[0] in makers and makers[node.inputs[0]].operator == "Reshape"
    return not _is_named_weight(node.inputs[1]) and (
        reshaped or bool(_EXPORTERS_NAME.fullmatch(node.inputs[1]))
    )


def warnings(model: Model, found: Roles) -> Iterator[str]:
    """What would make training differ from PyTorch's, or loading the result back go wrong."""
    makers = {name: node for node in model.nodes for name in node.outputs if name}
    data = _dependents(model, {entry.name for entry in model.inputs})
    uses = Counter(
        _origin(name, makers)
        for node in model.nodes
        if data.intersection(node.outputs) or node.operator in _VIEWS - {"Identity"}
        for name in set(value_inputs(node))
    )
    kept = (*found.parameters, *found.statistics)
    if shared := [name for name in kept if uses[name] > 1]:
        yield (
            f"Several nodes share {_listed(shared)}, and so train one value. An export for "
            "inference ties initializers that merely happen to be equal."
        )
    renamed = [
        name
        for name in found.parameters
        if name in model.precomputed or _EXPORTERS_NAME.fullmatch(name)
    ]
    if renamed:
        yield f"The exporter renamed {_listed(renamed)}, so PyTorch cannot load that back by name."
    if constants := _doubtful_constants(model, found):
        yield (
            f"{_listed(constants)} will not be trained. Weights, biases, scales and slopes are, "
            "but a single number needs an axis and the name weight, bias, scale, alpha, beta or "
            "gamma."
        )
    folded = [
        node.inputs[1]
        for node in model.nodes
        if node.operator in ("Conv", "ConvTranspose") and len(node.inputs) == 3
        if node.inputs[2] in found.parameters and _looks_folded(*node.inputs[1:])
    ]
    if folded:
        yield (
            f"Batch normalisation looks folded into {_listed(folded)}. That trains as another "
            "model does, and must not be loaded back into the unfolded one."
        )
    if shared or renamed or folded:
        yield f"This keeps a model as it trains: {EXPORT_CALL}"


def _doubtful_constants(model: Model, found: Roles) -> list[str]:
    """Those that may well have been parameters in the model that was exported."""
    operands = {
        name
        for node in model.nodes
        for name in value_inputs(node)[: 1 if node.operator in _FIRST_ONLY - {"Pow"} else None]
    }
    operands -= {*found.parameters, *found.statistics}

    def is_own(name: str) -> bool:
        is_named = model.initializers[name].ndim > 0 or "." in name or _is_named_weight(name)
        return model.precomputed.get(name, is_named and not _EXPORTERS_NAME.fullmatch(name))

    floats = (name for name, array in model.initializers.items() if array.dtype == np.float32)
    return [name for name in floats if name in operands and is_own(name)]


def _looks_folded(weight: str, bias: str) -> bool:
    made_up = weight.startswith("onnx::Conv") and bias.startswith("onnx::Conv")
    return made_up or bias.endswith("_bias") and bias.startswith(weight)  # noqa: RUF021


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(shown, names[:3])) + more
