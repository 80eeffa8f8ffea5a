"""A network's weights: where they lie, which are trained, and the file that holds them."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from convgen.network.frontends.onnx.initializers import Roles
from convgen.network.frontends.onnx.model import Model
from convgen.network.ir.limits import shown
from convgen.network.ir.operations import Home, Tensor
from convgen.network.passes.memory import lined

MAGIC = b"convgen\0"

#: Raised whenever a saved file changes its meaning. `templates/network/files.c.j2` has the layout.
FILE_FORMAT = 1

_EXAMPLES = 6


@dataclass(frozen=True)
class Named:
    """An input, an output or a weight. `role` is one of the C header's."""

    name: str
    shape: tuple[int, ...]
    tensor: Tensor
    role: str


@dataclass(frozen=True)
class State:
    """The weights in the file's order. In memory the trained ones come first."""

    weights: tuple[Named, ...]
    size: int
    trained_size: int
    network_hash: int
    trained_hash: int

    @property
    def gradients(self) -> dict[Tensor, Tensor]:
        """Each trained parameter's gradient, which has the same offset in its own space."""
        trained = (weight.tensor for weight in self.weights if weight.role == "trained")
        return {t: Tensor(t.size, home=Home("gradients", t.home.at)) for t in trained if t.home}


def state_of(model: Model, roles: Roles, patterns: Sequence[str]) -> State:
    """With no `patterns` all parameters are trained."""
    trained = _matching(roles.parameters, patterns)
    kinds = dict.fromkeys(trained, "trained")
    kinds |= {name: "frozen" for name in roles.parameters if name not in kinds}
    kinds |= dict.fromkeys(roles.statistics, "statistic")
    weights, size = {}, 0
    for name, role in kinds.items():
        array = model.initializers[name]
        weights[name] = Named(
            name, array.shape, Tensor(array.size, home=Home("values", size)), role
        )
        size += lined(array.size)
    ordered = tuple(weights[name] for name in model.initializers if name in weights)
    trained_size = sum(lined(weights[name].tensor.size) for name in trained)
    return State(ordered, size, trained_size, _identity(model, roles, ordered), _hash(trained))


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


def _hash(description: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(description).encode()).digest()[:8], "little")


def _identity(model: Model, roles: Roles, weights: Iterable[Named]) -> int:
    """What a saved file belongs to. Neither the input's sizes nor `--train` are part of it."""
    shapes = [(weight.name, weight.shape) for weight in weights]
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
    return _hash((shapes, nodes))


def initial_file(model: Model, state: State) -> bytes:
    """The model's own weights, as `save` would write them before any step."""
    hashes = state.network_hash, state.trained_hash
    header = struct.pack("<8sII2Q3Q", MAGIC, FILE_FORMAT, 0, *hashes, 0, 0, 0)
    arrays = (model.initializers[weight.name].astype("<f4").tobytes() for weight in state.weights)
    pieces = [header, *arrays]
    words = sums = 0
    for piece in pieces:
        running = np.cumsum(np.frombuffer(piece, "<u4"), dtype=np.uint64)
        sums += words * running.size + int(running.sum())
        words += int(running[-1])
    return b"".join([*pieces, struct.pack("<2Q", words % 2**64, sums % 2**64)])
