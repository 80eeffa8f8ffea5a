"""The Python side of a module for known layers, on a GPU or in the emulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import sources
from ..arrays import Array, Layout, check_not_broadcast
from ..device import POINTER, Device, ffi
from ..layers import Built, BuiltLayer, Slot, by_name
from ..library import Library
from ..steps import copied
from . import device as device_of

__all__ = ["Built", "BuiltLayer", "Passes"]

#: The kernels move 16 bytes at a time.
_ALIGNMENT = 16


class Passes(Library):
    """A module's library for a GPU."""

    def bind(self, layer: BuiltLayer, built: Built, slots: Sequence[Slot | None]) -> Any:
        """The function of a pass's two operands, its bias, `out` and `accumulate`."""
        kernels = [_Kernel(self, layer.name, built.number, adds) for adds in (False, True)]
        layouts = {it.name: it.layout for it in slots if it}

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
            given = by_name(slots, (*operands, out))
            named = {name: value for name, (_, value) in given.items()}
            device = device_of(named, None, self.manifest["emulate"])
            arrays = {name: device.accept(name, value) for name, value in named.items()}
            for name, (slot, _) in given.items():
                slot.check(layer, device.form(arrays[name]))
            if out is not None:
                check_not_broadcast(device.form(arrays["out"]))
                device.check_out(list(arrays), list(arrays.values()))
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
        self._run, self._number, self._adds = library.untyped("run"), number, adds

    def queue(self, pointers: Sequence[Any], scratch: Any, stream: Any) -> Any:
        return self._run(self._number, *pointers, self._adds, scratch, stream)

    def check(self, status: int) -> None:
        raise RuntimeError(f"{self.entry}: {self.library.status_text(status)}")


def _dense(device: Device, array: Array, layout: Layout) -> Array:
    in_order = layout.has_strides(device.form(array).strides)
    if in_order and device.address(array) % _ALIGNMENT == 0:
        return array
    return copied(device, array, layout)
