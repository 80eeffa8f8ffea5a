"""What a network becomes: a list of a few kinds of operation on flat float32 tensors.

The derivative of each kind is made of these kinds again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, Protocol, TypeVar

import sympy

from convgen.network.ir.access import Access
from convgen.network.ir.taps import Taps

Space = Literal[
    "values", "gradients", "moments", "constants", "settings", "incoming", "outgoing", "piece"
]

#: The scalars that change from call to call.
SETTINGS = (
    *("samples", "accumulate"),
    *("rate", "decay", "keep1", "keep2", "take1", "take2", "gain", "epsilon"),
)


class Home(NamedTuple):
    """Where a tensor lies: at an element of a space, or in the caller's array of that number."""

    space: Space
    at: int


@dataclass(eq=False)
class Tensor:
    """`size` numbers. Without a `home` it lies in the arena, if it is stored at all.

    A `batched` tensor holds the samples one after another, so a smaller batch uses its start.
    """

    size: int
    batched: bool = False
    home: Home | None = None

    def like(self) -> Tensor:
        """Another tensor of this size, for the arena."""
        return Tensor(self.size, self.batched)

    @property
    def whole(self) -> Use:
        """Each element in turn."""
        return Use(self, Access.straight(self.size))

    def everywhere(self, size: int) -> Use:
        """Its first element, at each index of a loop."""
        return Use(self, Access.of([(size, 0)]))


@cache
def setting(name: str) -> Tensor:
    """One of `SETTINGS`."""
    return Tensor(1, home=Home("settings", SETTINGS.index(name)))


class Use(NamedTuple):
    """A tensor as a sweep reads or writes it."""

    tensor: Tensor
    access: Access

    @property
    def is_whole(self) -> bool:
        """Whether the sweep's index is the element's."""
        return self == self.tensor.whole


Kind = Literal["store", "add", "sum", "max", "moments"]


@dataclass(frozen=True, eq=False)
class Sweep:
    """At each index of one loop, `formula` of the operands goes to the result.

    There it is stored, is added to what is there, or joins a sum or a maximum. `"moments"` has two
    results: mean and variance.
    """

    kind: Kind
    formula: sympy.Expr
    operands: Mapping[str, Use]
    results: tuple[Use, ...]
    derivable: bool = True

    @property
    def size(self) -> int:
        """The loop's length."""
        return self.results[0].access.size

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.operands.values())

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(use.tensor for use in self.results)


@dataclass(frozen=True)
class Layer:
    """The sizes of `T(x, w, g) = sum x[i] * w[k] * g[o]`. Channels count all groups."""

    batch: int
    groups: int
    x_channels: int
    g_channels: int
    x_size: tuple[int, ...]
    g_size: tuple[int, ...]
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pad_before: tuple[int, ...]
    pad_after: tuple[int, ...]
    x_last: bool = True
    g_last: bool = True
    padding_mode: str = "zeros"
    transposed: bool = False


@dataclass(frozen=True, eq=False)
class Product:
    """The derivative of a form by `result`, which is `"x"`, `"w"` or `"g"`: one pass of a layer.

    `arrays` holds those three, and perhaps a `"bias"` for the result's channels.
    """

    layer: Layer
    result: str
    arrays: Mapping[str, Tensor]

    @property
    def is_forward(self) -> bool:
        """Whether it is its layer's own pass, and not a gradient."""
        return self.result == ("x" if self.layer.transposed else "g")

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(tensor for role, tensor in self.arrays.items() if role != self.result)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.arrays[self.result],)


@dataclass(frozen=True, eq=False)
class Window:
    """Each position of `(outer, *axes, inner)` takes its taps of the source.

    `"weigh"` sums them by weight. `"max"` takes the largest and writes its place as well.
    `"route"` reads those places, and sums the taps that name this position.
    """

    kind: Literal["weigh", "max", "route"]
    outer: int
    axes: tuple[Taps, ...]
    inner: int
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Noise:
    """Uniform numbers in [0, 1) that depend on the seed, the step and `stream` alone."""

    stream: int
    writes: tuple[Tensor, ...]
    reads: tuple[Tensor, ...] = ()


Operation = Sweep | Product | Window | Noise


def renamed(operation: Operation, names: Mapping[Tensor, Tensor]) -> Operation:
    """The same operation on other tensors."""

    def new(tensor: Tensor) -> Tensor:
        return names.get(tensor, tensor)

    if isinstance(operation, Sweep):
        operands = {name: Use(new(t), access) for name, (t, access) in operation.operands.items()}
        results = tuple(Use(new(t), access) for t, access in operation.results)
        return replace(operation, operands=operands, results=results)
    if isinstance(operation, Product):
        return replace(operation, arrays={role: new(t) for role, t in operation.arrays.items()})
    reads, writes = (tuple(map(new, side)) for side in (operation.reads, operation.writes))
    return replace(operation, reads=reads, writes=writes)


class Step(Protocol):
    """Anything that reads and writes tensors."""

    @property
    def reads(self) -> tuple[Tensor, ...]: ...

    @property
    def writes(self) -> tuple[Tensor, ...]: ...


S = TypeVar("S", bound=Step)


def needed(operations: Sequence[S], wanted: Iterable[Tensor] = ()) -> list[S]:
    """Those that lead to `wanted`, or to a tensor outside the arena."""
    live, kept = set(wanted), []
    for operation in reversed(operations):
        if any(tensor.home or tensor in live for tensor in operation.writes):
            live.update(operation.reads)
            kept.append(operation)
    return kept[::-1]


def writers(operations: Iterable[Operation]) -> dict[Tensor, list[Operation]]:
    """What writes each tensor. A concatenation and the gradient of a slice have several."""
    found: dict[Tensor, list[Operation]] = {}
    for operation in operations:
        for tensor in operation.writes:
            found.setdefault(tensor, []).append(operation)
    return found
