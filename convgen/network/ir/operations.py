"""The operations of the IR. The derivative of each kind is made of these kinds again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeVar

import sympy

from convgen.compiler.plan.passes import Form
from convgen.network.ir.taps import Taps
from convgen.network.ir.tensors import Tensor, Use

Kind = Literal["store", "add", "sum", "max", "moments"]
REDUCTIONS = ("sum", "max", "moments")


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
class Contraction(ABC):
    """One pass of a linear layer: the derivative of a sum of terms `x * w * g` by one of the three.

    `arrays` holds those, and perhaps a `"bias"` for the result's channels. `x` and `g` share a
    dtype, in which the terms are multiplied. Sums are kept in float32.
    """

    arrays: Mapping[str, Tensor]

    @property
    @abstractmethod
    def result(self) -> str:
        """`"x"`, `"w"` or `"g"`."""

    @property
    @abstractmethod
    def multiplications(self) -> int:
        """Those of the direct sum."""

    @abstractmethod
    def pass_of(self, result: str, arrays: Mapping[str, Tensor]) -> Convolution | MatMul:
        """Another pass of the same layer."""

    @property
    def sums_samples(self) -> bool:
        """Whether it is the gradient of a weight that all samples share. Only that accumulates."""
        return self.result == "w"

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(tensor for role, tensor in self.arrays.items() if role != self.result)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.arrays[self.result],)


@dataclass(frozen=True, eq=False)
class Convolution(Contraction):
    """The sum is `x[i] * w[k] * g[o]`, with `i = o*stride + k*dilation - pad`. `w` is float32."""

    form: Form

    @property
    def result(self) -> str:
        return self.form.result

    @property
    def multiplications(self) -> int:
        return self.form.multiplications

    def pass_of(self, result: str, arrays: Mapping[str, Tensor]) -> Convolution:
        return Convolution(arrays, replace(self.form, result=result))


@dataclass(frozen=True, eq=False)
class MatMul(Contraction):
    """For each matrix of a stack, `g = x @ w`, where `x` is `(rows, depth)`.

    `w` lies as `(depth, columns)`, or if `w_transposed` the other way round. If it `is_packed`, it
    is what a `Pack` made of that for this pass. `by` is the array that the pass writes.
    """

    by: str
    stack: int
    rows: int
    depth: int
    columns: int
    w_transposed: bool = False
    is_packed: bool = False

    @property
    def result(self) -> str:
        return self.by

    @property
    def multiplications(self) -> int:
        return self.stack * self.rows * self.depth * self.columns

    @property
    def sums_samples(self) -> bool:
        return self.by == "w" and self.stack == 1

    def pass_of(self, result: str, arrays: Mapping[str, Tensor]) -> MatMul:
        return replace(self, by=result, arrays=arrays)


@dataclass(frozen=True, eq=False)
class Pack:
    """Rearranges the `w` of `product` into the panels that its kernel reads."""

    product: MatMul
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]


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
Routine = Convolution | MatMul | Pack | Window | Random | Lookup | Check

Operation = MapReduce | Routine


def renamed(operation: Operation, names: Mapping[Tensor, Tensor]) -> Operation:
    """The same operation on other tensors."""

    def new(tensor: Tensor) -> Tensor:
        return names.get(tensor, tensor)

    if isinstance(operation, MapReduce):
        operands = {name: Use(new(t), access) for name, (t, access) in operation.operands.items()}
        results = tuple(Use(new(t), access) for t, access in operation.results)
        return replace(operation, operands=operands, results=results)
    if isinstance(operation, Contraction):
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
