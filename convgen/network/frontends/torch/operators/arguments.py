"""A call's arguments, as a lowering reads them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch
from numpy.typing import NDArray

from convgen.network.frontends.torch.recording import Call, Slot
from convgen.network.ir.builder import Builder, Operand, Value
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.tensors import ITEM_BYTES, DType

#: What these arguments decide, the result's slot says.
_SHOWN_BY_RESULT = {"out", "dtype", "layout", "device", "pin_memory", "memory_format"}
_SHOWN_BY_RESULT |= {"non_blocking", "keepdim", "size", "output_size", "half_to_float"}


def dtype_of(slot: Slot) -> DType:
    """The IR's name for a tensor's type."""
    name = str(slot.dtype).removeprefix("torch.")
    if name not in ITEM_BYTES:
        raise Unsupported(f"it has a tensor of {name}, and networks compute in float32 or bfloat16")
    return name


class Arguments:
    """By their names in the operator's schema. `updates` takes what the call changes besides.

    All overloads of an operator share a lowering. So that none is mistaken for another, an argument
    that the lowering never looked at has to have its default.
    """

    def __init__(
        self,
        builder: Builder,
        call: Call,
        read: Callable[[Slot], Value],
        content: Callable[[Slot], Value | torch.Tensor],
    ) -> None:
        self.builder, self.name, self.result = builder, call.name, cast(Slot, call.results[0])
        self.updates: dict[Slot, Value] = {}
        self._call, self._read, self._content = call, read, content
        self._defaults = {it.name: it.default_value for it in call.operator._schema.arguments}
        self._used = set(_SHOWN_BY_RESULT)

    def __getitem__(self, name: str) -> Any:
        """An argument as it was given, or `None` if this overload has no such argument."""
        self._used.add(name)
        return self._call.given.get(name, self._defaults.get(name))

    @property
    def dtype(self) -> DType:
        """The first result's."""
        return dtype_of(self.result)

    def operand(self, name: str, default: float | None = None) -> Operand:
        """A tensor's value, or a number."""
        given: Any = default if self[name] is None else self[name]
        return self._read(given) if isinstance(given, Slot) else float(given)

    def value(self, name: str = "self", default: float | None = None) -> Value:
        return self.builder.value(self.operand(name, default))

    def optional(self, name: str) -> Value | None:
        return None if self[name] is None else self.value(name)

    def of(self, slot: Slot) -> Value:
        """The value of one tensor in a list."""
        return self._read(slot)

    def constant(self, slot: Slot) -> NDArray[Any] | None:
        """Its numbers, if they depend on no input."""
        content = self._content(slot)
        return content.numpy() if isinstance(content, torch.Tensor) else None

    def axes(self, name: str = "dim") -> list[int]:
        """The axes of the first operand that a reduction names. By default that is all."""
        given, rank = self[name], len(self._call.operands[0].shape)
        axes = [given] if isinstance(given, int) else given or range(rank)
        return sorted({axis % rank for axis in axes}) if rank else []

    def axis(self) -> int:
        """The one axis that `dim` names."""
        if not (axes := self.axes()):
            raise Unsupported("it works along an axis of a tensor that has none")
        return axes[0]

    def per_axis(self, name: str, dims: int) -> list[int]:
        """A window's setting, where one number serves all axes."""
        given = [self[name]] if isinstance(self[name], int) else list(self[name])
        return given * dims if len(given) == 1 else given

    def need_no_gradient(self, *names: str) -> None:
        """Leave the call to PyTorch if a gradient is wanted for one of these."""
        for name in names:
            if isinstance(self[name], Slot) and self[name] in self._call.tracked:
                raise Unsupported(f"its {name} needs a gradient")

    def check_all_used(self) -> None:
        for name, given in self._call.given.items():
            if name not in self._used and given != self._defaults[name]:
                raise Unsupported(f"its argument {name} is not compiled")


#: Gives an operator's first results. Their type and their axes of length 1 are then conformed.
Lowering = Callable[[Arguments], Value | list[Value]]
