"""Which stored tensors the file shows to be a layer's own: its weight, bias, scale or slope."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from convgen.network.frontends.onnx.exporters import is_literal, is_named_weight
from convgen.network.frontends.onnx.flow import VIEWS, Flow
from convgen.network.frontends.onnx.model import Node

#: The inputs that are a layer's own, whatever the layer is applied to.
_SLOTS = {
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "PRelu": (1,),
    "BatchNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "GroupNormalization": (1, 2),
    "RMSNormalization": (1,),
}

_PRODUCTS = ("MatMul", "Gemm", "Einsum")
_FOLDING = VIEWS | {"Add", "Pad", "ReduceSum"}
_NORMS = frozenset({"ReduceL2", "ReduceSum", "ReduceSumSquare"})
_WEIGHT_NORM = VIEWS | _NORMS | {"Mul", "Div", "Pow", "Sqrt", "Abs", "Reciprocal", "Constant"}


def own_tensors(flow: Flow) -> set[str]:
    """The stored tensors that stand in such a place, whatever their names."""
    found: set[str] = set()
    for node in flow.nodes:
        for operand in _own_operands(flow, node):
            if operand not in flow.data:
                found |= _sources(flow, operand) or _weight_norm(flow, operand)
    return found


def tables(flow: Flow) -> set[str]:
    """The stored matrices whose rows an input picks."""
    lookups = (n for n in flow.nodes if n.operator.startswith("Gather") and n.input(1) in flow.data)
    names = (name for node in lookups for name in _sources(flow, node.input(0)))
    return {name for name in names if flow.model.stored[name].ndim > 1}


def _sources(flow: Flow, name: str) -> set[str]:
    """The stored tensors of which this one is only a rearrangement."""
    cone = flow.cone([name], lambda node: node.operator in VIEWS or node.operator == "Concat")
    return cone & flow.model.stored.keys()


def _own_operands(flow: Flow, node: Node) -> Iterator[str]:
    yield from map(node.input, _SLOTS.get(node.operator, ()))
    if node.operator in _PRODUCTS:
        yield from _matrices(flow, node)
        if node.operator == "Gemm" and not flow.data.issuperset(node.inputs[:2]):
            yield node.input(2)  # to a product of two activations it may add a mask
    elif node.operator == "Gather":
        # A table of another name is as often a fixed one: of positions, or of noise levels.
        table = flow.behind(node.input(0))
        if table.endswith("weight") and table in flow.model.stored:
            yield from [table] * (flow.model.stored[table].ndim == 2)
    elif node.operator in ("Mul", "Add") and len(node.inputs) == 2:
        for result, operand in (node.inputs, node.inputs[::-1]):
            is_bias = node.operator == "Add" and _is_bias(flow, result, operand)
            if is_bias or _is_affine(flow, node, result, operand):
                yield operand


def _matrices(flow: Flow, product: Node) -> Iterator[str]:
    """The factors that are weights. A vector that was made into a matrix is none."""
    factors = product.inputs[: None if product.operator == "Einsum" else 2]
    for factor in _contracted(product) if product.operator == "Einsum" else factors:
        source = flow.behind(factor)
        array = flow.model.stored.get(source)
        if array is not None and array.ndim < 2 and source != factor:
            continue
        if flow.data.intersection(factors) or (source.endswith("weight") and factor == factors[-1]):
            yield factor


def _contracted(einsum: Node) -> list[str]:
    """The factors with an axis that is summed over. The others only scale, as a mask does."""
    given, arrow, result = str(einsum.attributes.get("equation", "")).partition("->")
    summed = {it for it in given if (it not in result if arrow else given.count(it) > 1)}
    terms = zip(einsum.inputs, given.split(","), strict=False)
    return [name for name, term in terms if any(map(str.isalpha, summed.intersection(term)))]


def _is_bias(flow: Flow, result: str, operand: str) -> bool:
    """Whether `operand` is a vector along the channels of a layer that has no other bias."""
    stored, source = flow.model.stored, flow.behind(operand)
    layer = flow.makers.get(flow.behind(result, VIEWS - {"Slice", "Split", "Gather"}))
    if source not in stored or layer is None or stored[source].size not in stored[source].shape:
        return False
    if _is_bias_after_folding(flow, result, source):
        return True
    if layer.operator in ("Conv", "ConvTranspose") and not layer.input(2):
        axis, groups = (0, 1) if layer.operator == "Conv" else (1, layer.attributes["group"])
        weights = _weights(flow, layer.inputs[1:2])
        widths = [size * groups for name in weights for size in stored[name].shape[axis : axis + 1]]
        later_axes = max((stored[name].ndim - 2 for name in weights), default=0)
    elif layer.operator in _PRODUCTS and (layer.operator == "Einsum" or not layer.input(2)):
        widths = [size for name in _weights(flow, layer.inputs) for size in stored[name].shape]
        later_axes = int(layer.input(1) in flow.data)
    else:
        return False
    size, last = stored[source].size, stored[source].shape[-1 - later_axes :]
    shows_axis = source == operand and result in layer.outputs and layer.operator != "Einsum"
    return size in widths and (size == 1 or not shows_axis or last == (size, *[1] * later_axes))


def _is_bias_after_folding(flow: Flow, result: str, name: str) -> bool:
    """A transposed layer with a padding mode adds its borders back first. The names must pair."""
    if not name.endswith("bias"):
        return False
    weight = name.removesuffix("bias") + "weight"
    cone = flow.cone([result], lambda node: node.operator in _FOLDING)
    layers = (flow.makers[it] for it in cone if flow.operator_of(it) == "ConvTranspose")
    return any(layer.input(1) == weight and not layer.input(2) for layer in layers)


def _weights(flow: Flow, operands: Collection[str]) -> set[str]:
    return flow.cone(set(operands) - flow.data, lambda _: True) & flow.model.stored.keys()


def _is_affine(flow: Flow, node: Node, result: str, operand: str) -> bool:
    """Whether a Mul or an Add is the scale or the shift of a normalisation that was written out."""
    if node.operator == "Add" and flow.operator_of(result) == "Mul":
        scaling = flow.makers[result]
        return len(scaling.inputs) == 2 and any(
            scale not in flow.data and _is_normalised(flow, scaled, operand)
            for scaled, scale in (scaling.inputs, scaling.inputs[::-1])
        )
    return node.operator == "Mul" and _is_normalised(flow, result, operand)


def _is_normalised(flow: Flow, result: str, operand: str) -> bool:
    node = flow.makers.get(flow.behind(result, ("Reshape", "Cast", "Identity")))
    if node is None:
        return False
    if node.operator == "InstanceNormalization":  # as part of a group normalisation
        return flow.operator_of(result) == flow.operator_of(node.input(0)) == "Reshape"
    # Code of the model's own may look the same, so here the name has to agree.
    is_quotient = node.operator in ("Div", "Mul") and is_named_weight(flow.behind(operand))
    return is_quotient and any(_is_deviation(flow, name) for name in node.inputs)


def _is_deviation(flow: Flow, name: str) -> bool:
    """Whether it is `sqrt(mean(...) + epsilon)`, or one over that."""
    if flow.operator_of(name) in ("Reciprocal", "Div"):
        name = flow.makers[name].input(flow.operator_of(name) == "Div")
    if flow.operator_of(name) != "Sqrt":
        return False
    total = flow.makers.get(flow.makers[name].input(0))
    return total is not None and "ReduceMean" in map(flow.operator_of, total.inputs)


def _weight_norm(flow: Flow, weight: str) -> set[str]:
    """The two parts of `length * direction / norm(direction)`, if the weight is that."""
    stored, cone = flow.model.stored, flow.cone([weight], lambda _: True)
    nodes = [flow.makers[name] for name in cone if name in flow.makers]
    parts = {name for name in cone & stored.keys() if not is_literal(flow.model, name)}
    if len(parts) != 2 or any(node.operator not in _WEIGHT_NORM for node in nodes):
        return set()
    length, direction = sorted(parts, key=lambda name: stored[name].size)
    summed = _weights(flow, [node.input(0) for node in nodes if node.operator in _NORMS])
    is_shorter = stored[length].size < stored[direction].size
    return parts if is_shorter and summed & parts == {direction} else set()
