"""The steps that write one dense result from dense operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .arrays import Array, Layout, dtype_named
from .device import NULL, Device, Launch
from .kernel import Kernel

#: For each pass, what each array of its C function is shaped like. The result comes last.
ROLES = {
    "forward": ("input", "weight", "bias", "output"),
    "input": ("weight", "output", "input"),
    "weight": ("input", "output", "weight"),
    "bias": ("output", "bias"),
}


class Step(Protocol):
    """Something that writes a result, or adds to it."""

    def write(self, device: Device, launch: Launch, arrays: Sequence[Array | None]) -> None:
        """`arrays` holds the operands, and then the result."""


def copied(device: Device, array: Array, layout: Layout, negate: bool = False) -> Array:
    """A dense copy of `array`."""
    copy = device.empty(layout)
    device.assign(copy, array, negate)
    return copy


@dataclass(slots=True)
class Real:
    """One call of a kernel."""

    kernel: Kernel
    threads: int | None

    @property
    def layouts(self) -> list[Layout]:
        """Those of the arrays that its C function takes."""
        request = self.kernel.request
        problem, dtype = request.problem, dtype_named(request.dtype)
        samples = (problem.batch,) * request.per_sample
        arrays = {
            "input": (problem.input_shape, request.input_last),
            "weight": (samples + problem.weight_shape, request.weight_last),
            "output": (problem.output_shape, request.output_last),
            "bias": ((problem.out_channels,), False),
        }
        chosen = map(arrays.__getitem__, ROLES[request.grad])
        return [Layout.of(shape, dtype, problem.dims, last) for shape, last in chosen]

    def write(self, device: Device, launch: Launch, arrays: Sequence[Array | None]) -> None:
        """Launch the kernel."""
        pairs = zip(arrays, self.layouts, strict=True)
        pointers = [NULL if array is None else device.pointer(array, it) for array, it in pairs]
        launch(self.kernel, pointers, self.threads)


@dataclass(frozen=True)
class Complex:
    """A complex pass, as real passes on the arrays' parts.

    `start` treats the result as the whole pass should, and `add` accumulates.
    """

    start: Real
    add: Real

    def write(self, device: Device, launch: Launch, arrays: Sequence[Array]) -> None:
        """Write the real part, then the imaginary part."""
        request, layouts = self.start.kernel.request, self.start.layouts

        def part(index: int, name: str, negate: bool = False) -> Array | None:
            if arrays[index] is None:
                return None
            return copied(device, getattr(arrays[index], name), layouts[index], negate)

        # A gradient conjugates the operand that is not grad_output, which comes first.
        conjugate = request.grad != "forward"
        for name, other in (("real", "imag"), ("imag", "real")):
            result = part(-1, name) if request.accumulate else device.empty(layouts[-1])
            rest = [part(index, name) for index in range(1, len(arrays) - 1)]
            if request.grad == "bias":
                self.start.write(device, launch, [part(0, name), result])
            else:
                self.start.write(device, launch, [part(0, "real"), *rest, result])
                first = part(0, "imag", negate=conjugate == (name == "imag"))
                rest = [part(1, other), None][: len(rest)]
                self.add.write(device, launch, [first, *rest, result])
            device.assign(getattr(arrays[-1], name), result)


@dataclass(frozen=True)
class Fill:
    """A result with no products in it: a bias on every position, or zeros if that is None."""

    dims: int

    def write(self, device: Device, launch: Launch, arrays: Sequence[Array]) -> None:
        """Copy the bias."""
        bias, result = arrays
        if bias is not None:
            bias = bias.reshape((*bias.shape, *(1,) * self.dims))
        device.assign(result, bias)
