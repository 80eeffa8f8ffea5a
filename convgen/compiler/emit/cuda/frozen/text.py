"""Index arithmetic as C++ text, with the numbers put in and nothing that does nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod

import sympy

from convgen.compiler.emit.cuda.frozen.job import Array
from convgen.compiler.emit.printers import CPrinter
from convgen.compiler.plan.passes import Axis
from convgen.compiler.symbolic import axis as symbols
from convgen.compiler.symbolic import windows


def digits(number: str, sizes: Mapping[str, int]) -> str:
    """Declare the digits of `number`, which is below the product of `sizes`.

    >>> digits("n", {"sample": 8, "row": 1, "column": 56})
    'const Index sample = n / 56, row = 0, column = n % 56;'
    """
    bases, declared = list(sizes.values()), []
    for place, (name, size) in enumerate(sizes.items()):
        below, above = prod(bases[place + 1 :]), prod(bases[:place])
        value = number + f" / {below}" * (below > 1) + f" % {size}" * (above > 1)
        declared.append(f"{name} = {value if size > 1 else 0}")
    return f"const Index {', '.join(declared)};"


def total(*terms: tuple[str, int] | str | int) -> str:
    """A sum of names, of names times numbers, and of numbers.

    >>> total(("o", 2), ("k", 1), ("j", 0), -1)
    'o * 2 + k - 1'
    """
    text = ""
    for term in terms:
        name, factor = term if isinstance(term, tuple) else ("", term)
        if isinstance(factor, str):
            name, factor = factor, 1
        if factor:
            scaled = name + f" * {abs(factor)}" * (abs(factor) > 1) if name else str(abs(factor))
            text += f" {'-' if factor < 0 else '+'} {scaled}"
    return text.removeprefix(" + ").strip() or "0"


def offset(array: Array, indices: Iterable[str]) -> str:
    """Where an element lies. `indices` are its outer one, its channel and its position."""
    sizes = (array.outer, array.channels, *array.sizes)
    terms = zip(indices, array.steps, sizes, strict=True)
    return total(*((name, step) for name, step, size in terms if size > 1))


def in_order(array: Array, channels: Mapping[str, int], axes: Mapping[str, int]) -> dict[str, int]:
    """Digits in the order of `array`'s memory."""
    return {**axes, **channels} if array.last else {**channels, **axes}


def numbered(stem: str, sizes: Iterable[int]) -> dict[str, int]:
    """A digit for each axis: `o0`, `o1` and so on."""
    return {f"{stem}{a}": size for a, size in enumerate(sizes)}


def position(axis: Axis, window: str, tap: str | int, padded: bool = True) -> str:
    """The derived position under a window's tap. Unless `padded` it counts from the padding on."""
    values = {
        symbols.o: sympy.Symbol(window),
        symbols.k: sympy.Symbol(tap) if isinstance(tap, str) else tap,
        symbols.stride: axis.stride,
        symbols.dilation: axis.dilation,
        symbols.pad_before: axis.pad_before * padded,
    }
    return str(CPrinter().doprint(windows.INPUT_POSITION.at(values)))
