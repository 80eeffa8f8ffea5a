"""Typed flat tensors, where they lie in memory, and how a loop reads or writes one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from convgen.network.ir.access import Access

#: How a tensor is stored. Loops compute in float32, so whole numbers are exact up to `MAX_WHOLE`.
DType = Literal["float32", "bfloat16", "int64", "int32", "bool"]

ITEM_BYTES: dict[DType, int] = {"float32": 4, "bfloat16": 2, "int64": 8, "int32": 4, "bool": 1}
FLOATS = ("float32", "bfloat16")
MAX_WHOLE = 2**24

#: The first three are a stand-alone module's state. `"arguments"` are the caller's own arrays,
#: and the last two are parts of a fusion group's.
Space = Literal[
    "values", "gradients", "moments", "constants", "settings", "arguments", "tile", "run"
]

#: The scalars that change from call to call.
SETTINGS = (
    *("samples", "accumulate"),
    *("rate", "decay", "keep1", "keep2", "take1", "take2", "gain", "epsilon"),
    *("clip", "squares"),
)


class Home(NamedTuple):
    """An element of a space. From `"arguments"` on, `at` is the number of an array."""

    space: Space
    at: int


@dataclass(eq=False)
class Tensor:
    """`size` numbers. Without a `home`, the compiler decides whether and where it is stored.

    A `batched` tensor holds the samples one after another, so a smaller batch uses its start. A
    `pinned` one is computed once and stored, so that every reader sees the same bits.
    """

    size: int
    batched: bool = False
    home: Home | None = None
    dtype: DType = "float32"
    pinned: bool = False

    def like(self, dtype: DType | None = None) -> Tensor:
        """Another tensor of this size, without a home."""
        return Tensor(self.size, self.batched, dtype=dtype or self.dtype)

    @property
    def bytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]

    @property
    def accumulates(self) -> bool:
        """Whether it may hold a sum so far: a module's gradient, or that of a run of tiles."""
        return self.home is not None and self.home.space in ("gradients", "run")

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
    """A tensor as a loop reads or writes it."""

    tensor: Tensor
    access: Access

    @property
    def is_whole(self) -> bool:
        """Whether the loop's index is the element's."""
        return self == self.tensor.whole
