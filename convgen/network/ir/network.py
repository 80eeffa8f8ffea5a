"""A network that trains by itself: its graphs, its inputs and outputs, and its named weights."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from convgen.network.ir import access
from convgen.network.ir.builder import Builder, Constants, Value, checked_size
from convgen.network.ir.graph import Graph
from convgen.network.ir.operations import MapReduce, Operation, writers
from convgen.network.ir.tensors import FLOATS, DType, Home, Tensor

#: Each weight starts a cache line, which holds this many.
_LINE = 16

#: With fewer channels an image stays as it is given, which a first layer reads just as fast.
_MANY_CHANNELS = 8


@dataclass(frozen=True)
class Named:
    """An input, an output or a weight. `role` is one of the C header's.

    An output is `softmax` if it holds the probabilities that a softmax made.
    """

    name: str
    shape: tuple[int, ...]
    tensor: Tensor
    role: str
    softmax: bool = False


class Released(NamedTuple):
    """The identity that convgen 0.1 gave the same network, and the weights that its files hold."""

    identity: int
    names: Collection[str]


@dataclass(frozen=True)
class State:
    """The weights in a saved file's order. In memory the trained ones come first."""

    weights: tuple[Named, ...]
    initial: Mapping[str, NDArray[Any]]
    size: int
    trained_size: int
    network_hash: int
    trained_hash: int
    released: Released | None = None

    @staticmethod
    def of(
        arrays: Mapping[str, NDArray[Any]],
        roles: Mapping[str, str],
        identity: int,
        released: Released | None = None,
    ) -> State:
        """`roles` says which `arrays` are `"trained"`, `"frozen"` or a `"statistic"`."""
        weights, size, trained_size = {}, 0, 0
        for name in sorted(
            roles, key=lambda name: ("trained", "frozen", "statistic").index(roles[name])
        ):
            tensor = Tensor(arrays[name].size, home=Home("values", size))
            weights[name] = Named(name, arrays[name].shape, tensor, roles[name])
            size += -(-tensor.size // _LINE) * _LINE
            trained_size = size if roles[name] == "trained" else trained_size
        ordered = tuple(weights[name] for name in arrays if name in weights)
        trained = [name for name in roles if roles[name] == "trained"]
        return State(ordered, arrays, size, trained_size, identity, digest(trained), released)

    @property
    def gradients(self) -> dict[Tensor, Tensor]:
        """Each trained parameter's gradient, which has the same offset in its own space."""
        trained = (weight.tensor for weight in self.weights if weight.role == "trained")
        return {t: Tensor(t.size, home=Home("gradients", t.home.at)) for t in trained if t.home}


def digest(description: object) -> int:
    """64 bits that stand for a description in a saved file."""
    return int.from_bytes(hashlib.sha256(ascii(description).encode()).digest()[:8], "little")


@dataclass(frozen=True)
class Network:
    """It has a graph for `"training"`, and one for `"inference"` if that differs.

    With only the latter it has no gradients.

    `operators` counts those of the model, for a report.
    """

    graphs: Mapping[str, Graph]
    inputs: tuple[Named, ...]
    outputs: tuple[Named, ...]
    state: State
    constants: Constants
    input_grad: bool
    operators: Mapping[str, int]
    warnings: tuple[str, ...] = ()
    fixed_by: str = ""  # why the batch cannot change, if a front end can name the node

    @property
    def trains(self) -> bool:
        return "training" in self.graphs

    @property
    def batch(self) -> int:
        return next(iter(self.graphs.values())).batch

    @property
    def least_batch(self) -> int:
        return self.batch if any(graph.is_fixed for graph in self.graphs.values()) else 1


@dataclass
class Ports:
    """Connects one graph to a module's calls, whose arrays are dense and in row-major order.

    The arguments are the inputs, the outputs, the outputs' gradients and the inputs' gradients.
    """

    builder: Builder
    inputs: list[Named] = field(default_factory=list)
    outputs: list[Named] = field(default_factory=list)
    _take: list[Operation] = field(default_factory=list)

    def take(
        self, name: str, shape: Sequence[int], dtype: DType = "float32", *, is_image: bool = False
    ) -> Value:
        """The next input, in a copy of the module's own. All come before any other operation."""
        batch = self.builder.batch
        batched = batch > 1 and tuple(shape[:1]) == (batch,)
        given = Tensor(checked_size(shape), batched, Home("arguments", len(self.inputs)), dtype)
        self.inputs.append(_port(name, shape, given))
        is_wide = is_image and shape[1] >= _MANY_CHANNELS
        order = access.channels_last(len(shape)) if is_wide else range(len(shape))
        value = Value(given.like(), access.laid_out(shape, order))
        self.builder.copy(Value.dense(given, shape), value.tensor, order)
        self._take += self.builder.cut()
        return value

    def graph(self, outputs: Sequence[tuple[str, Value]], state: State, input_grad: bool) -> Graph:
        """What the builder holds, with these named outputs."""
        builder, compute = self.builder, self.builder.cut()
        count, written = len(self.inputs), writers(compute)

        def argument(like: Tensor) -> Tensor:
            nonlocal count
            count += 1
            return Tensor(like.size, like.batched, Home("arguments", count - 1))

        for name, value in outputs:
            port = _port(name, value.shape, target := argument(value.tensor))
            softmax = _origins(value.tensor, written) <= builder.probabilities
            self.outputs.append(replace(port, softmax=softmax))
            builder.copy(value, target, range(value.ndim))
            builder.need_samples_apart(target, value.shape[0] if value.ndim else 1)
        for tensor, value in builder.updates.items():
            builder.copy(value, tensor, range(value.ndim))
        seeds = {port.tensor: argument(port.tensor) for port in self.outputs}
        targets = {port.tensor: argument(port.tensor) for port in self.inputs if input_grad}
        gradients = state.gradients | {t: it for t, it in targets.items() if t.dtype in FLOATS}
        parts = self._take, compute, builder.cut()
        return Graph(*parts, seeds, gradients, builder.batch, builder.mixes_samples)


def _port(name: str, shape: Sequence[int], tensor: Tensor) -> Named:
    return Named(name, tuple(shape), tensor, "batched" if tensor.batched else "unbatched")


def _origins(tensor: Tensor, written: Mapping[Tensor, Sequence[Operation]]) -> set[Tensor]:
    """The tensors that its numbers were computed in, before they were copied, cut or joined."""
    origins, seen, waiting = set(), {tensor}, [tensor]
    while waiting:
        steps = written.get(current := waiting.pop(), ())
        if steps and all(map(is_copy, steps)):
            sources = {step.reads[0] for step in steps} - seen
            seen |= sources
            waiting += sources
        else:
            origins.add(current)
    return origins


def is_copy(operation: Operation) -> bool:
    """Whether it stores elements of its one operand, perhaps in another order or type."""
    if not isinstance(operation, MapReduce) or operation.kind != "store":
        return False
    return bool(operation.formula.is_Symbol) and len(operation.reads) == 1
