"""The Python side of a module for known layers. It checks arrays against constants, and calls."""

from __future__ import annotations

import ctypes
import math
import operator
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from _cffi_backend import FFI

from . import interrupts, threads, workspace

Array = Any
Shape = tuple[int, ...]

#: What each pass's first and second operand, bias and result are called, and are shaped like.
_ARGUMENTS = {
    "forward": ("input", "weight", "bias", "output"),
    "input": ("weight", "grad_output", None, "input"),
    "weight": ("input", "grad_output", None, "weight"),
    "bias": ("grad_output", None, None, "bias"),
}

#: A result of this size starts on a cache line. Below it, aligning costs more than it saves.
_ALIGNED_BYTES, _CACHE_LINE = 1 << 14, 64

_ffi: Any = FFI()
_NULL, _ADDRESS, _from_buffer = _ffi.NULL, _ffi.typeof("intptr_t"), _ffi.from_buffer


class Gradients(NamedTuple):
    """What `backward` returns. One whose pass the module lacks is None."""

    input: Array
    weight: Array
    bias: Array


class Built(NamedTuple):
    """A pass in the library. Workspaces are in bytes; the second is None if it takes one thread."""

    number: int
    grad: str
    dtype: str
    kernel: str
    workspace: int
    threaded_workspace: int | None


class Slot:
    """The one shape, dtype and memory order that an array of a pass has."""

    def __init__(self, name: str, shape: Shape, dtype: np.dtype[Any], last: bool) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        #: Its axes from slowest to fastest, or None for C order.
        self.axes = (0, *range(2, len(shape)), 1) if last and len(shape) > 2 else None
        order = self.axes or range(len(shape))
        steps = {a: math.prod(shape[b] for b in order[i + 1 :]) for i, a in enumerate(order)}
        self.strides = tuple(steps[axis] * dtype.itemsize for axis in range(len(shape)))

    def check(self, layer: str, shape: Sequence[int], dtype: object) -> None:
        """Raise unless an array has this shape and dtype."""
        for what, own, given in (("shape", self.shape, tuple(shape)), ("dtype", self.dtype, dtype)):
            if own != given:
                raise ValueError(
                    f"{self.name} has the {what} {given}, "
                    f"but the layer {layer!r} was built for {own}"
                )

    def pointer(self, array: Array) -> Any:
        """The C pointer to a NumPy array that is just so, and None for anything else."""
        if type(array) is np.ndarray and array.shape == self.shape and array.dtype == self.dtype:
            ordered = array if self.axes is None else array.transpose(self.axes)
            if ordered.flags.c_contiguous:
                return _from_buffer(ordered)
        return None

    def new(self) -> tuple[Array, Any]:
        """A new NumPy array, and the C pointer to it."""
        if self.nbytes < _ALIGNED_BYTES:
            if self.axes is None:
                array = np.empty(self.shape, self.dtype)
                return array, _from_buffer(array)
            array = np.ndarray(self.shape, self.dtype, None, 0, self.strides)
            return array, _from_buffer(array.transpose(self.axes))
        memory = np.empty(self.nbytes + _CACHE_LINE, np.uint8)
        start = _from_buffer(memory)
        offset = -int(_ffi.cast(_ADDRESS, start)) % _CACHE_LINE
        return np.ndarray(self.shape, self.dtype, memory, offset, self.strides), start + offset


class Passes:
    """A module's library for the CPU."""

    def __init__(self, folder: str, name: str) -> None:
        path = os.path.join(folder, f"lib{name}.so")
        if not os.path.exists(path):
            raise ImportError(f"{path} has not been built: run make in {folder}")
        try:
            # Unloading a library would take the OpenMP runtime from under its parked threads.
            library = ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_NODELETE)
        except OSError as error:
            raise ImportError(f"cannot load {path}: {error}") from error
        self.run = _ffi.cast(
            "int (*)(int, void *, void *, void *, void *, int, void *, int, void *)",
            ctypes.cast(library[f"{name}_run"], ctypes.c_void_p).value,
        )
        self._text = library[f"{name}_status_text"]
        self._text.restype = ctypes.c_char_p

    def bind(self, layer: Layer, built: Built, slots: Sequence[Slot | None]) -> Any:
        """The function of a pass's two operands, its bias, `out` and `accumulate`."""
        run, number, alone = self.run, built.number, built.workspace
        several = built.threaded_workspace
        result, kept = slots[-1], workspace.kept
        assert result is not None
        to_first, to_second, to_bias, to_result = (it.pointer if it else _absent for it in slots)
        new_result = result.new
        is_short = several is None and sum(it.nbytes for it in slots if it) < 1 << 20

        def launch(*arguments: Any) -> int:
            count = 1 if several is None else layer.threads or 0
            size = alone if several is None or count == 1 else several
            return _run_long(partial(run, number, *arguments), size, count)

        def call(first: Array, second: Array, bias: Array, out: Array, accumulate: bool) -> Array:
            """Most calls need no copy. The library itself checks alignment and overlap."""
            a, b, c = to_first(first), to_second(second), _NULL if bias is None else to_bias(bias)
            if out is None:
                out, d = new_result()
            elif (d := to_result(out)) is not None and not out.flags.writeable:
                d = None
            if a is None or b is None or c is None or d is None:
                failed = 1
            elif is_short:
                scratch, room = kept.buffer
                if room < alone:
                    scratch, room = kept.reserve(alone)
                failed = run(number, a, b, c, d, accumulate, scratch, 1, _NULL)
            else:
                failed = launch(a, b, c, d, accumulate)
            return with_copies((first, second, bias), out, accumulate) if failed else out

        def with_copies(operands: Sequence[Array], out: Array, accumulate: bool) -> Array:
            if not isinstance(out, np.ndarray):
                raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
            result.check(layer.name, out.shape, out.dtype)
            if not out.flags.writeable or (0 in out.strides and not out.flags.forc):
                raise ValueError("out is read-only or broadcast: pass an array of its own")
            pointers = []
            for slot, value in zip(slots, operands, strict=False):
                if slot is None or (value is None and slot.name == "bias"):
                    pointers.append(_NULL)
                    continue
                array = _accepted(slot.name, value)
                slot.check(layer.name, array.shape, array.dtype)
                if np.shares_memory(array, out):
                    raise ValueError(
                        f"out overlaps {slot.name}: pass an array with memory of its own"
                    )
                pointers.append(slot.pointer(_dense(slot, array)))
            target = _dense(result, np.asarray(out), read=accumulate)
            if status := launch(*pointers, to_result(target), accumulate):
                raise RuntimeError(f"the layer {layer.name!r}: {self._text(status).decode()}")
            if not np.may_share_memory(target, out):
                np.copyto(out, target)
            return out

        return call


def _absent(value: None) -> Any:
    return _NULL


def _accepted(name: str, value: Array) -> Array:
    if hasattr(value, "filled"):
        raise TypeError(f"{name} is a masked array: pass {name}.filled(0) instead")
    if not hasattr(value, "__array__"):
        raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
    return np.asarray(value)


def _dense(slot: Slot, array: Array, read: bool = True) -> Array:
    if array.flags.aligned and slot.pointer(array) is not None:
        return array
    copy, _ = slot.new()
    if read:
        np.copyto(copy, array)
    return copy


def _run_long(run: Any, size: int, count: int) -> int:
    """Ctrl-C stops such a pass, and a thread that a fork has cut off does not lead its team."""
    cut_off = count != 1 and threads.is_cut_off()
    if not interrupts.reach_this_thread():
        return int(run(workspace.kept.reserve(size)[0], 1 if cut_off else count, _NULL))
    statuses = []

    def call(kept: workspace.Kept) -> None:
        statuses.append(run(kept.reserve(size)[0], count, interrupts.should_stop()))

    interrupts.run(call, threads.stand_in() if cut_off else None)
    return int(statuses[0])


class Layer:
    """One layer, on arrays of the shapes and dtypes that its module was built for.

    Results are in the module's memory order, and an operand in any other is copied.
    """

    def __init__(
        self,
        name: str,
        library: Any,
        *,
        input: Shape,
        weight: Shape,
        output: Shape,
        channels_last: bool,
        passes: Sequence[Built],
    ) -> None:
        self.name, self.channels_last = name, channels_last
        self.input_shape, self.weight_shape, self.output_shape = input, weight, output
        self._threads: int | None = None
        shapes = {"input": input, "weight": weight, "output": output, "bias": output[1:2]}
        self._calls: dict[str, dict[Any, Any]] = {grad: {} for grad in _ARGUMENTS}
        for built in passes:
            dtype, (*operands, result) = _dtype_named(built.dtype), _ARGUMENTS[built.grad]
            slots = [
                Slot(it, shapes[it.removeprefix("grad_")], dtype, channels_last) if it else None
                for it in operands
            ]
            slots.append(Slot("out", shapes[str(result)], dtype, channels_last))
            self._calls[built.grad][dtype] = library.bind(self, built, slots)

    def __repr__(self) -> str:
        return f"<layer {self.name!r}: {self.input_shape} to {self.output_shape}>"

    @property
    def threads(self) -> int | None:
        """How many threads a pass on the CPU may use. None, at first, is OpenMP's default."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        if count is not None and not 1 <= operator.index(count) < 2**31:
            raise ValueError(f"threads is {count}; it must be at least 1, or None")
        self._threads = count

    def forward(
        self, input: Array, weight: Array, bias: Array = None, *, out: Array = None
    ) -> Array:
        """The output, of `output_shape`. `bias` has one value for each of its channels."""
        return self._call("forward", input)(input, weight, bias, out, False)

    def grad_input(
        self, weight: Array, grad_output: Array, *, out: Array = None, accumulate: bool = False
    ) -> Array:
        """The input's gradient, of `input_shape`. With `accumulate` it is added to `out`."""
        adds = _adds(out) if accumulate else False
        return self._call("input", weight)(weight, grad_output, None, out, adds)

    def grad_weight(
        self, input: Array, grad_output: Array, *, out: Array = None, accumulate: bool = False
    ) -> Array:
        """The weight's gradient, of `weight_shape`. With `accumulate` it is added to `out`."""
        adds = _adds(out) if accumulate else False
        return self._call("weight", input)(input, grad_output, None, out, adds)

    def grad_bias(self, grad_output: Array) -> Array:
        """The bias's gradient: one value for each channel of the output."""
        return self._call("bias", grad_output)(grad_output, None, None, None, False)

    def backward(self, input: Array, weight: Array, grad_output: Array) -> Gradients:
        """The gradients of the input, the weight and the bias."""
        calls = self._calls
        forward_only = not (calls["input"] or calls["weight"] or calls["bias"])
        return Gradients(
            self.grad_input(weight, grad_output) if calls["input"] or forward_only else None,
            self.grad_weight(input, grad_output) if calls["weight"] else None,
            self.grad_bias(grad_output) if calls["bias"] else None,
        )

    def _call(self, grad: str, first: Array) -> Any:
        """The pass in the first operand's dtype. One of another dtype will say what is wrong."""
        calls = self._calls[grad]
        try:
            return calls[first.dtype]
        except (AttributeError, KeyError, TypeError):
            named = str(getattr(first, "dtype", "")).rpartition(".")[2]
        if not calls:
            raise ValueError(f"this module has no {grad} pass: build it with --grad {grad}")
        fitting = [call for dtype, call in calls.items() if dtype.name == named]
        if fitting or len(calls) == 1 or not named:
            return [*fitting, *calls.values()][0]
        raise ValueError(
            f"{_ARGUMENTS[grad][0]} has the dtype {named}, but the layer {self.name!r} was built "
            f"for {' and '.join(dtype.name for dtype in calls)}"
        )


def _adds(out: Array) -> bool:
    if out is None:
        raise ValueError("accumulate=True needs out=, the array to add to")
    return True


def _dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (gives NumPy that name)
    return np.dtype(name)
