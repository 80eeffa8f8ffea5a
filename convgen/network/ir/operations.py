"""The operations of the IR. The derivative of each kind is made of these kinds again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeVar

import sympy

from convgen.compiler.plan.passes import Form
from convgen.network.ir.taps import Taps
from convgen.network.ir.tensors import Tensor, Use

Kind = Literal["store", "add", "sum", "max", "moments"]


@dataclass(frozen=True, eq=False)
class MapReduce:
    """An elementwise operation or a reduction: `formula` at each index of one loop.

    Its value is stored, is added to what is there, or joins a sum or a maximum. `"moments"` has
    two results: mean and variance.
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


@dataclass(frozen=True, eq=False)
class Convolution:
    """One pass of a layer: the derivative of `T(x, w, g) = sum x[i] * w[k] * g[o]` by one array.

    `arrays` holds those three, and perhaps a `"bias"` for the result's channels. `x` and `g` share
    a dtype, and the others are float32.
    """

    form: Form
    arrays: Mapping[str, Tensor]

    @property
    def result(self) -> str:
        """`"x"`, `"w"` or `"g"`."""
        return self.form.result

    @property
    def is_forward(self) -> bool:
        """Whether it is its layer's own pass, and not a gradient."""
        return self.result == ("x" if self.form.transposed else "g")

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
class Random:
    """Uniform numbers in [0, 1) that depend on the seed, the step and `stream` alone."""

    stream: int
    writes: tuple[Tensor, ...]
    reads: tuple[Tensor, ...] = ()


@dataclass(frozen=True, eq=False)
class Lookup:
    """Indexing by a tensor, as in an embedding. It reads an array and then `count` indices.

    `"take"` makes `(outer, count, inner)` of `(outer, rows, inner)`, and `"spread"` adds each row
    back where it came from. An index outside the rows fails the step; if it `wraps`, a negative
    one counts from the end.
    """

    kind: Literal["take", "spread"]
    outer: int
    rows: int
    count: int
    inner: int
    wraps: bool
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Check:
    """Fails the step unless the scalar that it reads is zero."""

    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...] = ()


#: What runs a routine of its own, on tensors that lie in memory.
Routine = Convolution | Window | Random | Lookup | Check

Operation = MapReduce | Routine


def renamed(operation: Operation, names: Mapping[Tensor, Tensor]) -> Operation:
    """The same operation on other tensors."""

    def new(tensor: Tensor) -> Tensor:
        return names.get(tensor, tensor)

    if isinstance(operation, MapReduce):
        operands = {name: Use(new(t), access) for name, (t, access) in operation.operands.items()}
        results = tuple(Use(new(t), access) for t, access in operation.results)
        return replace(operation, operands=operands, results=results)
    if isinstance(operation, Convolution):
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
    """Those that lead to `wanted`, to a tensor with a home, or to a check."""
    live, kept = set(wanted), []
    for operation in reversed(operations):
        if not operation.writes or any(t.home or t in live for t in operation.writes):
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
