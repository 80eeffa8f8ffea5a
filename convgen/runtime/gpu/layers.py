"""The Python side of a module for known layers, on a GPU or in the emulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import sources
from ..arrays import Array, Layout, overlaps_itself
from ..device import POINTER, Device, ffi
from ..layers import Built, Layer, Slot
from ..library import Library
from ..plans import check_out
from ..steps import copied
from . import device as device_of

__all__ = ["Built", "Layer", "Passes"]

#: The kernels move 16 bytes at a time.
_ALIGNMENT = 16


class Passes(Library):
    """A module's library for a GPU."""

    def __init__(self, folder: str, name: str) -> None:
        super().__init__(folder)
        kind = "int (*)(int, void *, void *, void *, void *, int, void *, void *)"
        self.run = ffi.cast(kind, getattr(self.symbols, f"{name}_run"))

    def bind(self, layer: Layer, built: Built, slots: Sequence[Slot | None]) -> Any:
        """The function of a pass's two operands, its bias, `out` and `accumulate`."""
        kernels = [_Kernel(self, layer.name, built.number, adds) for adds in (False, True)]
        layouts = {
            it.name: Layout.of(it.shape, it.dtype, len(it.shape) - 2, it.axes is not None)
            for it in slots
            if it
        }

        #: The device of operands that have been checked, and that needed no copy.
        known: dict[Any, Device] = {}

        def launch(device: Device, addresses: Sequence[int], accumulate: bool) -> None:
            pointers = [ffi.cast(POINTER, address) for address in addresses]
            device.launcher(built.workspace)(kernels[accumulate], pointers, None)  # type: ignore[arg-type]

        def call(first: Array, second: Array, bias: Array, out: Array, accumulate: bool) -> Array:
            operands = (first, second, bias)
            key = sources.key(operands) if out is None else None
            if device := known.get(key):
                a, b, c = (0 if it is None else device.address(it) for it in operands)
                result = device.empty(layouts["out"])
                if not (a | b | c | (d := device.address(result))) % _ALIGNMENT:
                    launch(device, (a, b, c, d), False)
                    return result
            pairs = zip(slots, (first, second, bias, out), strict=True)
            given = {
                it: value
                for it, value in pairs
                if it and not (value is None and it.name in ("bias", "out"))
            }
            named = {it.name: value for it, value in given.items()}
            device = device_of(named, None, self.manifest["emulate"])
            arrays = {name: device.accept(name, value) for name, value in named.items()}
            for it in given:
                form = device.form(arrays[it.name])
                it.check(layer.name, form.shape, form.dtype)
            if out is not None:
                if overlaps_itself(device.form(arrays["out"])):
                    raise ValueError("out is broadcast: pass an array of its own")
                check_out(device, list(arrays), list(arrays.values()))
            dense = {name: _dense(device, it, layouts[name]) for name, it in arrays.items()}
            if out is None:
                dense["out"] = _dense(device, device.empty(layouts["out"]), layouts["out"])
            if key and all(dense[name] is value for name, value in named.items()):
                known[key] = device
            used = [dense.get(it.name) if it else None for it in slots]
            launch(device, [0 if it is None else device.address(it) for it in used], accumulate)
            if out is not None and dense["out"] is not arrays["out"]:
                device.assign(arrays["out"], dense["out"])
            return dense["out"] if out is None else out

        return call


class _Kernel:
    """What a device's launcher asks of a kernel."""

    def __init__(self, library: Passes, layer: str, number: int, adds: bool) -> None:
        self.library, self.entry = library, f"the layer {layer!r}"
        self._number, self._adds = number, adds

    def queue(self, pointers: Sequence[Any], scratch: Any, stream: Any) -> Any:
        return self.library.run(self._number, *pointers, self._adds, scratch, stream)

    def check(self, status: int) -> None:
        raise RuntimeError(f"{self.entry}: {self.library.status_text(status)}")


def _dense(device: Device, array: Array, layout: Layout) -> Array:
    in_order = layout.has_strides(device.form(array).strides)
    if in_order and device.address(array) % _ALIGNMENT == 0:
        return array
    return copied(device, array, layout)
