"""A network's inputs, outputs and weights, and the checks of the arrays that a caller gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convgen.runtime import ndarrays
from convgen.runtime.arrays import Layout
from convgen.runtime.library import Library

Array = NDArray[np.float32]

FLOAT32 = np.dtype(np.float32)

#: In the order of the header's `dtype`.
_DTYPES = (FLOAT32, np.dtype(np.int64), np.dtype(np.int32), np.dtype(np.bool_))


class OutOfRangeError(IndexError, ValueError):
    """An integer input holds an index, a label or a number that the network has no place for."""


class Port(NamedTuple):
    """An input, an output or a weight. One that shrinks with the batch has `rows` to a sample."""

    name: str
    role: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: int

    def layout(self, batch: int) -> Layout:
        shape = (self.rows * batch, *self.shape[1:]) if self.rows else self.shape
        return Layout.of(shape, self.dtype, 0, False)


def ports(library: Library, kind: str) -> list[Port]:
    """The library's description of each `"input"`, `"output"` or `"weight"`."""
    sizes, batched = library.function("sizes")(), library.constant("batched")
    # Where the batch is fixed, the samples need not lie along an output's first axis.
    shrinks = sizes.least_batch < sizes.batch
    return [
        Port(
            library.text(it.name),
            it.role,
            tuple(it.shape[0 : it.rank]),
            _DTYPES[it.dtype],
            it.shape[0] // sizes.batch if shrinks and it.role == batched else 0,
        )
        for it in map(library.function(kind), range(library.constant(f"{kind}s")))
    ]


def one_each(what: str, given: Sequence[Any], ports: Sequence[Port]) -> Sequence[Any]:
    """One value for each port, whether they came one by one or in a sequence."""
    if len(given) == 1 and isinstance(given[0], (list, tuple)) and len(given[0]) == len(ports):
        is_sequence = len(ports) > 1 or np.ndim(given[0][0]) == len(ports[0].shape)
        given = given[0] if is_sequence else given
    if len(given) != len(ports):
        names = ", ".join(repr(port.name) for port in ports)
        raise TypeError(f"{len(given)} arrays were given; give one for each {what}: {names}")
    return given


def as_array(name: str, value: Any, dtype: np.dtype[Any] = FLOAT32) -> NDArray[Any]:
    """A dense array of that type. Integers change their width, and nothing else is converted."""
    if type(value) in (int, float) and dtype == FLOAT32:
        return np.asarray(value, dtype)
    is_plain = not hasattr(value, "__array__")
    array: NDArray[Any] = np.asarray(value) if is_plain else ndarrays.accept(name, value)
    if array.dtype != dtype and dtype.kind == "i" and array.dtype.kind in "iu":
        given, array = array, array.astype(dtype)
        if not np.array_equal(given, array):
            raise OutOfRangeError(f"{name} holds {extent(given)}, which {dtype} cannot")
    ndarrays.check(name, array, array.shape, dtype, "the module")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def extent(integers: NDArray[Any]) -> str:
    """Their range, for a message."""
    return f"{integers.min()} to {integers.max()}"


class Weights(Mapping[str, Array]):
    """Arrays by name, which lie in the network's own memory. Assigning to a name copies in."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        array, values = self[name], np.asarray(values)
        if values.shape != array.shape:
            raise ValueError(f"{name!r} has shape {array.shape}, but was given {values.shape}")
        np.copyto(array, values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Weights({ {name: array.shape for name, array in self.items()} })"
