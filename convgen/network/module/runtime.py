"""The Python face of a compiled network. Each network's module has a copy of this file."""

from __future__ import annotations

import math
import operator
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convgen.runtime import threads as teams
from convgen.runtime.library import Library

Array = NDArray[np.float32]

#: The model's own weights, in the module's folder.
INITIAL = "initial.state"

_MAX_THREADS = 1024


class _Entry(NamedTuple):
    """An input, an output or a weight, as the library describes it."""

    name: str
    role: int
    shape: tuple[int, ...]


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


class Network:
    """A network with the weights of its model's file, and all the memory that training needs.

        net = Network()
        loss, grad = net.cross_entropy(net.forward(images), labels)
        net.backward(grad)
        net.step(0.01, momentum=0.9)

    `threads` is OpenMP's default unless given, and `seed` is dropout's. `parameters` and
    `statistics` hold the weights and the running statistics, and `gradients` has the trained ones.
    """

    _folder: ClassVar[str]

    def __init__(self, threads: int | None = None, *, seed: int = 0) -> None:
        library = self._library = _library(self._folder)
        self._ffi, self._lock = library.ffi, threading.Lock()
        self._inputs, self._outputs = self._entries("input"), self._entries("output")
        self._batched = library.constant("batched")
        self.threads = threads
        if not 0 <= operator.index(seed) < 2**64:
            raise ValueError(f"seed is {seed}; it must be from 0 to 2^64 - 1")

        sizes = self._function("sizes")()
        self._batches = range(sizes.least_batch, sizes.batch + 1)
        self._memory = [np.empty(size, np.uint8) for size in (sizes.state_bytes, sizes.arena_bytes)]
        self._network = self._ffi.new(f"{library.name}_network *")
        blocks = (part for it in self._memory for part in (self._ffi.from_buffer(it), it.size))
        self._with_file("init", os.path.join(library.folder, INITIAL), *blocks)
        self._network.seed = seed
        self.parameters = self._weights("values", "trained", "frozen")
        self.statistics = self._weights("values", "statistic")
        self.gradients = self._weights("gradient", "trained")

    @property
    def threads(self) -> int | None:
        """How many threads a call uses, or `None` for OpenMP's default."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        if count is not None and not 1 <= operator.index(count) <= _MAX_THREADS:
            raise ValueError(f"threads is {count}; give 1 to {_MAX_THREADS}, or None")
        self._threads = count

    @property
    def arena_bytes(self) -> int:
        """The memory for activations and workspace."""
        return self._memory[1].size

    def forward(self, *inputs: ArrayLike, training: bool = True) -> Any:
        """The output for float32 `inputs`, or a tuple if the model has several.

        The batch may be smaller than the built one. With `training=False` the running statistics
        are used and left alone, and nothing is dropped out.
        """
        arrays = _arrays("input", inputs, self._inputs)
        batch = self._batch_of(arrays)
        self._check_shapes("input", arrays, self._inputs, batch)
        outputs = [np.empty(self._shape(entry, batch), np.float32) for entry in self._outputs]
        with self._lock:
            self._run("forward", self._list(arrays), self._list(outputs), batch, bool(training))
        return _one_or_all(outputs)

    def backward(self, *grad_outputs: ArrayLike, accumulate: bool = False) -> Any:
        """Write the last forward pass's `gradients`, or with `accumulate` add to them.

        Returns the input's gradient, a tuple of them, or `None` without `--input-grad`.
        """
        arrays = _arrays("gradient of the output", grad_outputs, self._outputs)
        wanted = self._inputs if self._library.constant("input_grad") else []
        with self._lock:
            batch = self._network.batch
            if batch:
                self._check_shapes("gradient of the output", arrays, self._outputs, batch)
            results = [np.empty(self._shape(entry, batch), np.float32) for entry in wanted]
            given = self._list(results) if results else self._ffi.NULL
            self._run("backward", self._list(arrays), given, bool(accumulate))
        return _one_or_all(results) if results else None

    def step(
        self,
        lr: float,
        optimizer: str = "sgd",
        *,
        momentum: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
    ) -> None:
        """Update the trained parameters as PyTorch's `"sgd"` or `"adamw"` does, with its defaults.

        A change of optimiser starts its state afresh.
        """
        kind = optimizer.lower() if isinstance(optimizer, str) else None
        if kind not in ("sgd", "adamw"):
            raise ValueError(f'optimizer is {optimizer!r}; choose "sgd" or "adamw"')
        if kind == "adamw" and momentum:
            raise ValueError(f'momentum is {momentum}, but "adamw" takes betas instead')
        if weight_decay is None:
            weight_decay = 0.01 if kind == "adamw" else 0.0
        settings = {"lr": lr, "momentum": momentum, "eps": eps, "weight_decay": weight_decay}
        for name, value in settings.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value}; it must be finite, and at least 0")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas is {betas}; give two numbers that are at least 0 and below 1")
        own = (*betas, eps) if kind == "adamw" else (momentum,)
        with self._lock:
            self._run(kind, lr, *own, weight_decay)

    def cross_entropy(self, scores: ArrayLike, labels: ArrayLike) -> tuple[float, Array]:
        """The mean loss and its gradient, for scores `(N, classes, ...)` and labels `(N, ...)`.

        A label of -100 is ignored.
        """
        values, given = _float32("scores", scores), np.asarray(labels)
        if values.ndim < 2 or not values.size or given.shape != values.shape[:1] + values.shape[2:]:
            raise ValueError(
                f"scores has shape {values.shape} and labels {given.shape}; "
                "they must be (N, classes, ...) and (N, ...), and not empty"
            )
        if given.dtype.kind not in "iu":
            raise ValueError(f"labels is {given.dtype}; give each sample's class as an integer")
        pointer = self._ffi.from_buffer("int64_t[]", np.require(given, np.int64, ["C", "A"]))
        sizes = *values.shape[:2], math.prod(values.shape[2:])
        return self._loss("cross_entropy", values, pointer, *sizes)

    def mean_squared_error(self, values: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
        """The mean loss and its gradient, for two arrays of one shape."""
        values, targets = _float32("values", values), _float32("targets", targets)
        if values.shape != targets.shape or not values.size:
            raise ValueError(
                f"values has shape {values.shape} and targets {targets.shape}; "
                "they must be the same, and not empty"
            )
        return self._loss("mean_squared_error", values, self._pointer(targets), values.size)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, the optimiser's state and dropout's: all of it, or nothing."""
        self._with_file("save", path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read what a module of the same network has saved. A refused file changes nothing."""
        self._with_file("load", path)

    def __reduce__(self) -> Any:
        raise TypeError("a Network cannot be pickled or copied; use save() and load()")

    def _function(self, name: str) -> Any:
        return getattr(self._library.symbols, f"{self._library.name}_{name}")

    def _entries(self, kind: str) -> list[_Entry]:
        found = map(self._function(kind), range(self._library.constant(f"{kind}s")))
        return [
            _Entry(self._ffi.string(it.name).decode(), it.role, tuple(it.shape[0 : it.rank]))
            for it in found
        ]

    def _weights(self, function: str, *roles: str) -> Weights:
        state, arrays = self._memory[0], {}
        for index, (name, role, shape) in enumerate(self._entries("weight")):
            if role in map(self._library.constant, roles):
                address = self._ffi.cast(
                    "uintptr_t", self._function(function)(self._network, index)
                )
                arrays[name] = np.ndarray(
                    shape, np.float32, state, int(address) - state.ctypes.data
                )
        return Weights(arrays)

    def _batch_of(self, arrays: Sequence[Array]) -> int:
        for array, entry in zip(arrays, self._inputs, strict=True):
            if entry.role == self._batched and array.ndim and len(array) in self._batches:
                return len(array)
        return self._batches[-1]

    def _shape(self, entry: _Entry, batch: int) -> tuple[int, ...]:
        if entry.role != self._batched or batch == self._batches[-1]:
            return entry.shape
        return (entry.shape[0] // self._batches[-1] * batch, *entry.shape[1:])

    def _check_shapes(
        self, what: str, arrays: Sequence[Array], entries: Sequence[_Entry], batch: int
    ) -> None:
        for array, entry in zip(arrays, entries, strict=True):
            if array.shape != (shape := self._shape(entry, batch)):
                is_built = entries is self._inputs and batch == self._batches[-1]
                wanted = "the module was built for" if is_built else "this batch needs"
                smaller = ", or a smaller batch" * (is_built and len(self._batches) > 1)
                raise ValueError(
                    f"the {what} {entry.name!r} has shape {array.shape}, "
                    f"but {wanted} {shape}{smaller}"
                )

    def _pointer(self, array: Array) -> Any:
        return self._ffi.from_buffer("float[]", array)

    def _list(self, arrays: Sequence[Array]) -> list[Any]:
        return list(map(self._pointer, arrays))

    def _run(self, function: str, *arguments: object) -> None:
        self._network.threads = 1 if teams.is_cut_off() else self._threads or 0
        self._check(self._function(function)(self._network, *arguments))

    def _loss(self, function: str, values: Array, *arguments: object) -> tuple[float, Array]:
        gradient, loss = np.empty(values.shape, np.float32), self._ffi.new("double *")
        call = self._function(function)
        self._check(call(self._pointer(values), *arguments, self._pointer(gradient), loss))
        return loss[0], gradient

    def _with_file(self, function: str, path: str | os.PathLike[str], *arguments: object) -> None:
        name = os.fsdecode(path)
        if "\0" in name:
            raise ValueError(f"the path {name!r} has a null character")
        with self._lock:
            # Saving through a link replaces the file that it points to, and keeps the link.
            target = os.fsencode(os.path.realpath(name))
            status = self._function(function)(self._network, *arguments, target)
        if status == self._library.constant("file_error"):
            raise OSError(self._ffi.errno, os.strerror(self._ffi.errno), name)
        self._check(status, f"{name!r}: ")

    def _check(self, status: int, subject: str = "") -> None:
        if status:
            is_state = status in map(self._library.constant, ("bad_processor", "no_forward"))
            error = RuntimeError if is_state else ValueError
            raise error(subject + self._library.status_text(status))


_library = cache(Library)


def _float32(what: str, value: ArrayLike) -> Array:
    array = np.asarray(value)
    if array.dtype != np.float32:
        raise ValueError(f"{what} is {array.dtype}, but the module was built for float32")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _arrays(what: str, given: Sequence[Any], entries: Sequence[_Entry]) -> list[Array]:
    """One array for each entry, whether they came one by one or in a sequence."""
    if len(given) == 1 and isinstance(given[0], (list, tuple)) and len(given[0]) == len(entries):
        given = given[0] if np.ndim(given[0][0]) == len(entries[0].shape) else given
    if len(given) != len(entries):
        names = ", ".join(repr(entry.name) for entry in entries)
        raise TypeError(f"{len(given)} arrays were given; give one for each {what}: {names}")
    return [_float32(f"the {what} {e.name!r}", a) for a, e in zip(given, entries, strict=True)]


def _one_or_all(arrays: list[Array]) -> Array | tuple[Array, ...]:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
