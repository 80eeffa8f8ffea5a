"""The Python side of a module for known layers. It checks arrays against constants, and calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from _cffi_backend import FFI

from . import arguments, ndarrays, workspace
from .arguments import Shape
from .arrays import Array, Form, Layout, check_not_broadcast, dtype_named
from .library import Library

#: What each pass's first and second operand, bias and result are called, and are shaped like.
_ARGUMENTS = {
    "forward": ("input", "weight", "bias", "output"),
    "input": ("weight", "grad_output", None, "input"),
    "weight": ("input", "grad_output", None, "weight"),
    "bias": ("grad_output", None, None, "bias"),
}

_ffi: Any = FFI()
_NULL, _from_buffer = _ffi.NULL, _ffi.from_buffer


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
        self.layout = Layout.of(shape, dtype, len(shape) - 2, last and len(shape) > 2)
        self._axes = self.layout.axes

    def check(self, layer: BuiltLayer, array: Array) -> None:
        """Raise unless an array has this shape and dtype."""
        ndarrays.check(self.name, array, self.shape, self.dtype, f"the layer {layer.name!r}")

    def pointer(self, array: Array) -> Any:
        """The C pointer to a NumPy array that is just so, and None for anything else."""
        if type(array) is np.ndarray and array.shape == self.shape and array.dtype == self.dtype:
            ordered = array if self._axes is None else array.transpose(self._axes)
            if ordered.flags.c_contiguous:
                return _from_buffer(ordered)
        return None


def by_name(slots: Sequence[Slot | None], values: Sequence[Array]) -> dict[str, tuple[Slot, Array]]:
    """A call's arguments with their slots, less a bias or an `out` that was not given."""
    return {
        slot.name: (slot, value)
        for slot, value in zip(slots, values, strict=True)
        if slot and not (value is None and slot.name in ("bias", "out"))
    }


class Passes(Library):
    """A module's library for the CPU."""

    def bind(self, layer: BuiltLayer, built: Built, slots: Sequence[Slot | None]) -> Any:
        """The function of a pass's two operands, its bias, `out` and `accumulate`."""
        run, number, alone = self.untyped("run"), built.number, built.workspace
        several = built.threaded_workspace
        result, kept = slots[-1], workspace.kept
        assert result is not None
        to_first, to_second, to_bias, to_result = (it.pointer if it else _absent for it in slots)
        layout, axes, empty = result.layout, result.layout.axes, ndarrays.empty
        is_short = several is None and sum(it.layout.nbytes for it in slots if it) < 1 << 20

        def launch(*arrays: Any) -> int:
            def on(count: int, kept: workspace.Kept, stop: Any) -> int:
                scratch, _ = kept.reserve(alone if several is None or count == 1 else several)
                return int(run(number, *arrays, scratch, count, stop))

            return self.run_long(on, 1 if several is None else layer.threads)

        def call(first: Array, second: Array, bias: Array, out: Array, accumulate: bool) -> Array:
            """Most calls need no copy. The library itself checks alignment and overlap."""
            a, b, c = to_first(first), to_second(second), _NULL if bias is None else to_bias(bias)
            if out is None:
                out = empty(layout)
                d = _from_buffer(out if axes is None else out.transpose(axes))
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
            return with_copies((first, second, bias, out), accumulate) if failed else out

        def with_copies(values: Sequence[Array], accumulate: bool) -> Array:
            arrays, dense = {}, {}
            for name, (slot, value) in by_name(slots, values).items():
                arrays[name] = ndarrays.accept(name, value)
                slot.check(layer, arrays[name])
                dense[name] = ndarrays.dense(arrays[name], slot.layout)
            out = arrays["out"]
            check_not_broadcast(Form(out.shape, out.strides, out.dtype))
            ndarrays.check_out(arrays)
            pointers = [
                it.pointer(dense[it.name]) if it and it.name in dense else _NULL for it in slots
            ]
            if status := launch(*pointers, accumulate):
                raise RuntimeError(f"the layer {layer.name!r}: {self.status_text(status)}")
            if dense["out"] is not out:
                np.copyto(out, dense["out"])
            return values[-1]

        return call


def _absent(value: None) -> Any:
    return _NULL


class BuiltLayer:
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
            dtype, (*operands, result) = dtype_named(built.dtype), _ARGUMENTS[built.grad]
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
        self._threads = arguments.threads(count)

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
