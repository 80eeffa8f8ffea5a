"""A node together with its inputs, and what the nodes of one forward pass share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Model, Node, dtype_of
from convgen.network.ir import integers
from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.limits import Unsupported, require
from convgen.network.ir.tensors import DType, Tensor


class Exported(NamedTuple):
    """The batch that a file's constants are for, and each tensor's shape at that batch."""

    batch: int
    shapes: Mapping[str, tuple[int, ...]]


@dataclass
class Context:
    """One forward pass as it is being written.

    `frozen` are the statistics that stay. `doubled` has what a constant would be if the batch were
    twice as large, where that is something else. `exported` is set if the batch is not the file's.
    """

    model: Model
    builder: Builder
    training: bool
    frozen: Collection[Tensor] = ()
    exported: Exported | None = None
    doubled: dict[str, Array] = field(default_factory=dict)
    depends_on_mode: bool = False


@dataclass(frozen=True)
class Call:
    """A node whose inputs are values, constants, or `None` where they are left out."""

    node: Node
    inputs: Sequence[Value | Array | None]
    within: Context

    @property
    def builder(self) -> Builder:
        return self.within.builder

    def __getitem__(self, name: str) -> Any:
        require(name in self.node.attributes, f"it lacks the attribute {name}")
        return self.node.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def dtype(self, slot: int) -> DType:
        """An input's type. A constant of real numbers is float32, whatever the file stores."""
        if (given := self.inputs[slot] if self.has(slot) else None) is None:
            raise ValueError(f"it lacks input {slot}")
        if isinstance(given, Value):
            return given.dtype
        kind = onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
        return "float32" if given.dtype.kind == "f" else dtype_of(kind)

    def value(self, slot: int, default: float | None = None, *, exact: bool = True) -> Value:
        """An input, or `default` if it is left out. Unless `exact`, a huge integer is rounded."""
        given = self.inputs[slot] if self.has(slot) else default
        if given is None:
            raise ValueError(f"it lacks input {slot}")
        if exact and not isinstance(given, Value | float | int):
            integers.require_exact(given)
        self.builder.mixes_samples |= self.node.input(slot) in self.within.doubled
        return self.builder.value(given)

    def operand(self, slot: int, *, exact: bool = True) -> Value:
        """An input that broadcasts. The result of `zeros_like` is one number, at any batch."""
        if (doubled := self.within.doubled.get(self.node.input(slot))) is not None:
            given = np.asarray(self.inputs[slot])
            shapes = (it.shape for it in self.inputs if isinstance(it, Value))
            if given.shape in shapes and len(np.union1d(given, doubled)) == 1:
                if exact:
                    integers.require_exact(given)
                return self.builder.value(float(given.flat[0]))
        return self.value(slot, exact=exact)

    def values(self) -> list[Value]:
        return [self.value(slot) for slot in range(len(self.inputs))]

    def setting(self, slot: int, name: str) -> list[Any] | None:
        """An input that has to be constant, or the attribute that older opsets have instead."""
        given = self.inputs[slot] if self.has(slot) else None
        if isinstance(given, Value):
            raise not_constant(name)
        settings: list[Any] | None = self.get(name) if given is None else given.ravel().tolist()
        return settings

    def rebatched(self, shape: list[int]) -> list[int]:
        """A shape for the first input, with the batch in front where the file has its own."""
        source, exported = self.value(0), self.within.exported
        if exported is None or shape[:1] != [exported.batch] or not source.ndim:
            return shape
        then = exported.shapes.get(self.node.inputs[0], (0,))[0]
        has_samples_first = then * self.builder.batch == source.shape[0] * exported.batch
        return [self.builder.batch, *shape[1:]] if has_samples_first else shape

    def axes(self, given: Iterable[int], rank: int) -> list[int]:
        """Axes of an array of this rank, counted from the front."""
        given = list(given)
        require(all(-rank <= axis < rank for axis in given), f"axes {given} exceed {rank} axes")
        axes = [axis % rank for axis in given]
        require(len(set(axes)) == len(axes), f"it names an axis twice in {given}")
        return axes

    def axis(self, rank: int) -> int:
        return self.axes([self["axis"]], rank)[0]


def not_constant(name: str) -> Unsupported:
    return Unsupported(
        f"its {name} must be constant, and not come from an input or a weight; "
        "export the model with that fixed"
    )


#: Returns the node's outputs, or only the first. Further ones are refused if something reads them.
Lowering = Callable[[Call], "Value | Sequence[Value]"]
