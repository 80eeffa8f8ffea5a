"""A node together with its inputs, and what the nodes of one forward pass share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.limits import Unsupported, require


@dataclass
class Context:
    """One forward pass as it is being written."""

    model: Model
    builder: Builder
    training: bool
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

    def value(self, slot: int, default: float | None = None) -> Value:
        """An input, or `default` if it is left out."""
        given = self.inputs[slot] if self.has(slot) else default
        if given is None:
            raise ValueError(f"it lacks input {slot}")
        return self.builder.value(given)

    def values(self) -> list[Value]:
        return [self.value(slot) for slot in range(len(self.inputs))]

    def setting(self, slot: int, name: str) -> list[Any] | None:
        """An input that has to be constant, or the attribute that older opsets have instead."""
        given = self.inputs[slot] if self.has(slot) else None
        if isinstance(given, Value):
            raise Unsupported(f"its {name} must be constant, but depends on an input or a weight")
        settings: list[Any] | None = self.get(name) if given is None else given.ravel().tolist()
        return settings

    def axes(self, given: Iterable[int], rank: int) -> list[int]:
        """Axes of an array of this rank, counted from the front."""
        given = list(given)
        require(all(-rank <= axis < rank for axis in given), f"axes {given} exceed {rank} axes")
        axes = [axis % rank for axis in given]
        require(len(set(axes)) == len(axes), f"it names an axis twice in {given}")
        return axes

    def axis(self, rank: int) -> int:
        return self.axes([self["axis"]], rank)[0]


#: Returns the node's outputs, or only the first. Further ones are refused if something reads them.
Lowering = Callable[[Call], "Value | Sequence[Value]"]
