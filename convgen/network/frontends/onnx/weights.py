"""Which of a model's tensors train, and what a saved state belongs to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from convgen.network.frontends.onnx.initializers import Roles
from convgen.network.frontends.onnx.model import Model
from convgen.network.ir.limits import shown
from convgen.network.ir.network import State, digest

_EXAMPLES = 6


def state_of(model: Model, roles: Roles, patterns: Sequence[str]) -> State:
    """With no `patterns` all parameters are trained."""
    kinds = dict.fromkeys(_matching(roles.parameters, patterns), "trained")
    kinds |= {name: "frozen" for name in roles.parameters if name not in kinds}
    kinds |= dict.fromkeys(roles.statistics, "statistic")
    return State.of(model.initializers, kinds, _identity(model, roles, kinds))


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            known = ", ".join(map(shown, names[-_EXAMPLES:]))
            advice = f"the last of them are {known}" if names else "the model has none"
            if any(name.startswith(f"{pattern}.") for name in names):
                advice = f"{shown(f'{pattern}.*')} would"
            raise ValueError(f"--train {shown(pattern)} matches no parameter; {advice}")
        chosen |= found
    return [name for name in names if name in chosen]


def _identity(model: Model, roles: Roles, weights: Collection[str]) -> int:
    """What a saved file belongs to. Neither the input's sizes nor `--train` are part of it."""
    shapes = [(name, array.shape) for name, array in model.initializers.items() if name in weights]
    names = [*(entry.name for entry in model.inputs), *(name for name, _ in shapes)]
    numbers = {name: number for number, name in enumerate(names)}
    nodes = []
    for node in model.nodes:
        if roles.varying.intersection(node.outputs):
            simple = {k: v for k, v in node.attributes.items() if isinstance(v, (int, float, str))}
            lists = {k: v for k, v in node.attributes.items() if isinstance(v, list)}
            sources = [numbers.get(name) for name in node.inputs]
            nodes.append((node.operator, sorted((simple | lists).items()), sources))
            numbers.update({name: len(numbers) + i for i, name in enumerate(node.outputs) if name})
    return digest((shapes, nodes))
