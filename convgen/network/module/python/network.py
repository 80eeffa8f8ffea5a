"""The class `Network`."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convgen.runtime import ndarrays
from convgen.runtime import threads as teams
from convgen.runtime.library import Library

from .losses import Losses
from .ports import FLOAT32, OutOfRangeError, Weights, as_array, extent, one_each, ports
from .turns import Turns

#: The model's own weights, in the module's folder.
INITIAL = "initial.state"

_MAX_THREADS = 1024

#: The statuses that say nothing against a call's arguments.
_RUNTIME_ERRORS = ("bad_processor", "no_forward", "earlier_forward", "inference_only")


class Network(Losses):
    """A network with the weights of its model, and all the memory that training needs.

        net = Network()
        loss, grad = net.cross_entropy(net.forward(images), labels)
        net.backward(grad)
        net.step(0.01, momentum=0.9)

    `threads` is OpenMP's default unless given, and `seed` is dropout's. `parameters` and
    `statistics` hold the weights and the running statistics, and `gradients` has the trained ones.
    """

    _folder: ClassVar[str]
    _fixed_by: ClassVar[str]

    def __init__(self, threads: int | None = None, *, seed: int = 0) -> None:
        written = os.stat(os.path.join(self._folder, "manifest.json"))
        library = self._library = _library(self._folder, written.st_ino, written.st_ctime_ns)
        self._ffi, self._turns = library.ffi, Turns()
        self._inputs, self._outputs = ports(library, "input"), ports(library, "output")
        self.threads = threads
        if not 0 <= operator.index(seed) < 2**64:
            raise ValueError(f"seed is {seed}; it must be from 0 to 2^64 - 1")

        sizes = library.function("sizes")()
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

    def forward(self, *inputs: ArrayLike, training: bool | None = None) -> Any:
        """The float32 output, or a tuple if the model has several.

        The batch may be smaller than the built one. With `training=False` the running statistics
        are used and left alone, and nothing is dropped out. That is the default only in a module
        that was built with `--inference`.
        """
        given = zip(self._inputs, one_each("input", inputs, self._inputs), strict=True)
        arrays = [as_array(f"the input {it.name!r}", value, it.dtype) for it, value in given]
        batch = self._batch_of(arrays)
        outputs = [ndarrays.empty(port.layout(batch)) for port in self._outputs]
        mode = self._library.constant("trains") if training is None else bool(training)
        with self._turns.next():
            status = self._pass("forward", self._list(arrays), self._list(outputs), batch, mode)
        if status == self._library.constant("out_of_range"):
            raise OutOfRangeError(self._ranges(arrays))
        self._check(status)
        return _one_or_all(outputs)

    def backward(self, *grad_outputs: ArrayLike | None, accumulate: bool = False) -> Any:
        """Write the last forward pass's `gradients`, or with `accumulate` add to them.

        Give each output's gradient, or `None` for zeros. If the model returns its own loss, give
        nothing. Returns the input's gradient, a tuple of them, or `None` without `--input-grad`.
        """
        if not self._library.constant("trains"):
            self._check(self._library.constant("inference_only"))
        wanted = self._inputs if self._library.constant("input_grad") else []
        with self._turns.next():
            batch = self._network.batch
            seeds = self._seeds(grad_outputs, batch)
            results = [
                ndarrays.empty(port.layout(batch)) if port.dtype == FLOAT32 else None
                for port in wanted
            ]
            self._check(
                self._pass("backward", self._list(seeds), self._list(results), bool(accumulate))
            )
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
        max_norm: float | None = None,
    ) -> float:
        """Update the trained parameters as PyTorch's `"sgd"` or `"adamw"` does, with its defaults.

        Returns the norm of all the gradients together. If that is above `max_norm`, the update
        takes them scaled down to it. If one is not finite, nothing changes and this raises a
        `FloatingPointError`. A change of optimiser starts its state afresh.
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
        if max_norm is not None and not max_norm > 0:
            raise ValueError(f"max_norm is {max_norm}; it must be above 0, or None")
        own = (*betas, eps) if kind == "adamw" else (momentum,)
        with self._turns.next():
            network = self._network
            network.threads = 1 if teams.is_cut_off() else self._threads or 0
            network.max_norm = max_norm or 0
            status = self._library.function(kind)(network, lr, *own, weight_decay)
            if status == self._library.constant("not_finite"):
                name = self._library.text(self._library.function("weight")(network.culprit).name)
                raise FloatingPointError(
                    f"the gradient of {name!r} is NaN or infinite, so the step changed nothing"
                )
            self._check(status)
            return float(network.norm)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, the optimiser's state and dropout's: all of it, or nothing."""
        self._with_file("save", path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read what a module of the same network has saved. A refused file changes nothing."""
        with self._turns.next():
            self._with_file("load", path)

    def save_bytes(self) -> bytes:
        """What `save` would write."""
        with self._turns.lock:
            data = bytearray(self._library.function("saved_bytes")(self._network))
            save = self._library.function("save_bytes")
            self._check(save(self._network, self._ffi.from_buffer(data), len(data)))
        return bytes(data)

    def load_bytes(self, data: bytes | bytearray | memoryview) -> None:
        """`load`, from the contents of a file."""
        if isinstance(data, (str, os.PathLike)):
            raise TypeError(f"data is the path {data!r}; give bytes, or call load")
        buffer = self._ffi.from_buffer(data)
        with self._turns.next():
            self._check(self._library.function("load_bytes")(self._network, buffer, len(buffer)))

    def __reduce__(self) -> Any:
        raise TypeError("a Network cannot be pickled or copied; use save_bytes() and load_bytes()")

    def _weights(self, function: str, *roles: str) -> Weights:
        state, arrays, place = self._memory[0], {}, self._library.function(function)
        for index, port in enumerate(ports(self._library, "weight")):
            if port.role in map(self._library.constant, roles):
                offset = int(self._ffi.cast("uintptr_t", place(self._network, index)))
                offset -= state.ctypes.data
                arrays[port.name] = np.ndarray(port.shape, np.float32, state, offset)
        return Weights(arrays)

    def _batch_of(self, arrays: Sequence[NDArray[Any]]) -> int:
        """The batch that the inputs' shapes agree on."""
        given, full = list(zip(self._inputs, arrays, strict=True)), self._batches[-1]
        counts = (len(array) // port.rows for port, array in given if port.rows and array.ndim)
        batch = next(counts, full)
        batch = batch if batch in self._batches else full
        for port, array in given:
            if array.shape != (shape := port.layout(batch).shape):
                wanted = "the module was built for" if batch == full else "this batch needs"
                smaller = ", or a smaller batch" * (batch == full and len(self._batches) > 1)
                if full > 1 and len(self._batches) == 1 and array.shape[1:] == shape[1:]:
                    smaller = f"; its batch cannot change, since {self._fixed_by}"
                raise ValueError(
                    f"the input {port.name!r} has shape {array.shape}, "
                    f"but {wanted} {shape}{smaller}"
                )
        return batch

    def _seeds(self, given: Sequence[Any], batch: int) -> list[NDArray[Any] | None]:
        """The outputs' gradients, or none at all if the library is to find the loss."""
        if not given and self._library.constant("loss_output") >= 0:
            return []
        if all(value is None for value in given):
            names = ", ".join(f"{port.name!r} {port.shape}" for port in self._outputs)
            raise TypeError(
                f"backward() needs exactly one output that is a single number, but has {names}; "
                "give each output's gradient, with 1.0 for a loss and None for zeros"
            )
        seeds: list[NDArray[Any] | None] = []
        values = one_each("gradient of the output", given, self._outputs)
        for port, value in zip(self._outputs, values, strict=True):
            name, shape = f"the gradient of the output {port.name!r}", port.layout(batch).shape
            seeds.append(seed := None if value is None else as_array(name, value))
            if seed is None or not batch or (not seed.ndim and math.prod(shape) == 1):
                continue
            if seed.shape != shape:
                raise ValueError(f"{name} has shape {seed.shape}, but this batch needs {shape}")
        return seeds

    def _ranges(self, arrays: Sequence[NDArray[Any]]) -> str:
        """The message for a forward pass that was out of range."""
        limit, reason = (
            self._library.constant("max_integer"),
            self._library.constant("out_of_range"),
        )
        given = zip(self._inputs, arrays, strict=True)
        integers = [(port.name, array) for port, array in given if port.dtype.kind == "i"]
        facts = [f"the input {name!r} holds {extent(array)}" for name, array in integers]
        if self._network.culprit >= 0:
            facts.append(f"an integer input must lie from {-limit} to {limit}")
        return "; ".join([self._library.status_text(reason), *facts])

    def _list(self, arrays: Sequence[NDArray[Any] | None]) -> Any:
        """An array of pointers. The caller keeps the arrays alive."""
        ffi = self._ffi
        pointers = [ffi.NULL if it is None else ffi.from_buffer(it) for it in arrays]
        return [ffi.cast("void *", pointer) for pointer in pointers] or ffi.NULL

    def _pass(self, function: str, *arguments: object) -> int:
        """Run a pass that Ctrl-C can stop, and return its status."""

        def call(threads: int, _: object, should_stop: Any) -> int:
            network = self._network
            network.threads = threads
            network.should_stop = self._ffi.cast("int (*)(void *)", should_stop)
            return int(self._library.function(function)(network, *arguments))

        return self._library.run_long(call, self._threads)

    def _with_file(self, function: str, path: str | os.PathLike[str], *arguments: object) -> None:
        name = os.fsdecode(path)
        if "\0" in name:
            raise ValueError(f"the path {name!r} has a null character")
        # Saving through a link replaces the file that it points to, even if that is yet to be made.
        target = os.fsencode(os.path.realpath(name))
        with self._turns.lock:
            status = self._library.function(function)(self._network, *arguments, target)
        if status == self._library.constant("file_error"):
            raise OSError(self._ffi.errno, os.strerror(self._ffi.errno), name)
        self._check(status, f"{name!r}: ")

    def _check(self, status: int, subject: str = "") -> None:
        if status:
            is_state = status in map(self._library.constant, _RUNTIME_ERRORS)
            error = RuntimeError if is_state else ValueError
            raise error(subject + self._library.status_text(status))


@lru_cache(maxsize=1)
def _library(folder: str, *version: int) -> Library:
    """The folder's library. After a rebuild that is a new one, even without another import."""
    return Library(folder)


def _one_or_all(arrays: Sequence[NDArray[Any] | None]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
