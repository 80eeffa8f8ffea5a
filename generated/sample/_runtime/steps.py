"""The steps that write one dense result from dense operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .arrays import Array, Device, Layout
from .library import Kernel


class Step(Protocol):
    """Something that writes a result, or adds to it."""

    def write(self, device: Device, arrays: Sequence[Array | None]) -> None:
        """`arrays` holds the operands, and then the result."""


def copied(device: Device, array: Array, layout: Layout, negate: bool = False) -> Array:
    """A dense copy of `array`."""
    copy = device.empty(layout)
    device.assign(copy, array, negate)
    return copy


@dataclass(frozen=True)
class Real:
    """One call of a kernel. `layouts` are those of its arrays."""

    kernel: Kernel
    layouts: tuple[Layout, ...]
    threads: int | None

    def write(self, device: Device, arrays: Sequence[Array | None]) -> None:
        """Launch the kernel."""
        device.launch(self.kernel, arrays, self.layouts, self.threads)


@dataclass(frozen=True)
class Complex:
    """A complex pass, as real passes on the arrays' parts.

    `start` treats the result as the whole pass should, and `add` accumulates.
    """

    start: Real
    add: Real

    def write(self, device: Device, arrays: Sequence[Array]) -> None:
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
                self.start.write(device, [part(0, name), result])
            else:
                self.start.write(device, [part(0, "real"), *rest, result])
                first = part(0, "imag", negate=conjugate == (name == "imag"))
                rest = [part(1, other), None][: len(rest)]
                self.add.write(device, [first, *rest, result])
            device.assign(getattr(arrays[-1], name), result)


@dataclass(frozen=True)
class Fill:
    """A result with no products in it: a bias on every position, or zeros if that is None."""

    dims: int

    def write(self, device: Device, arrays: Sequence[Array]) -> None:
        """Copy the bias."""
        bias, result = arrays
        if bias is not None:
            bias = bias.reshape((*bias.shape, *(1,) * self.dims))
        device.assign(result, bias)
