"""Reading the integers, flags and names that users pass."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]

#: Every size, stride, dilation and padding lies below this.
SIZE_LIMIT = 2**31

MAX_THREADS = 1024


def is_sequence(value: object) -> bool:
    """Whether `value` is an ordered collection of entries, and not text or a number."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def integer(name: str, value: Any, least: int, given: object = None) -> int:
    """`value` as an int in [least, 2^31). `given` is the whole argument that it is part of."""
    shown = value if given is None else given
    try:
        number = None if isinstance(value, (bool, np.bool_)) else operator.index(value)
    except TypeError:
        number = None
    if number is None and given is None:
        raise TypeError(f"{name}={value!r} must be an int, not {type(value).__name__}")
    if number is None:
        raise TypeError(f"{name}={given!r} must be made of ints, but holds {value!r}")
    if not least <= number < SIZE_LIMIT:
        raise ValueError(f"{name}={shown!r} must be at least {least} and below 2**31")
    return number


def threads(value: Any) -> int | None:
    """A number of threads, or None for OpenMP's default."""
    count = None if value is None else integer("threads", value, 1)
    if (count or 0) > MAX_THREADS:
        raise ValueError(f"threads={count} must be at most {MAX_THREADS}")
    return count


def per_axis(name: str, value: Any, least: int) -> int | Shape:
    """An int for all axes, or one int for each."""
    if is_sequence(value):
        return tuple(integer(name, entry, least, value) for entry in value)
    return integer(name, value, least)


def output_size(value: Any) -> int | Shape | None:
    """The spatial sizes that an output has to have, if any are given."""
    return None if value is None else per_axis("output_size", value, 1)


def spread(name: str, value: int | Shape, dims: int) -> Shape:
    """One int for each of `dims` axes."""
    if isinstance(value, int):
        return (value,) * dims
    if len(value) != dims:
        raise ValueError(
            f"{name}={value} has length {len(value)}, but the layer is {dims}-D: "
            f"give an int, or a sequence of length {dims}"
        )
    return value


def spatial_size(size: int | Shape, dims: int) -> Shape:
    """`output_size` for each of `dims` axes. PyTorch takes a whole shape there too; we do not."""
    if isinstance(size, tuple) and len(size) - dims in (1, 2):
        raise ValueError(f"output_size={size} must hold the spatial sizes only, {size[-dims:]}")
    return spread("output_size", size, dims)


def shape(name: str, value: Any) -> Shape:
    """A sequence of ints as a tuple. Their range is checked with the rest of the problem."""
    if isinstance(value, tuple):
        for size in value:
            if type(size) is not int:
                break
        else:
            return tuple(value)
    if getattr(value, "ndim", 0) > 1:
        raise TypeError(
            f"{name} must be a shape, not an array of shape {tuple(value.shape)}: pass its .shape"
        )
    if not is_sequence(value):
        raise TypeError(f"{name}={value!r} must be a sequence of ints, such as an array's shape")
    return tuple(integer(name, size, 0, value) for size in value)


def flag(name: str, value: object) -> bool:
    """A truth value. Anything but a bool, 0 or 1 is likelier a slip than a choice."""
    if value is True or value is False:
        return value
    if isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name}={value!r} must be True or False")


def mask(value: Any) -> tuple[bool, ...]:
    """Three truth values, one for each result."""
    if type(value) is tuple and len(value) == 3:
        first, second, third = value
        if type(first) is type(second) is type(third) is bool:
            return value
    if not is_sequence(value):
        raise TypeError(f"mask={value!r} must be three bools, such as (True, True, False)")
    if len(value) != 3:
        raise ValueError(f"mask={value!r} must be three bools, such as (True, True, False)")
    return tuple(flag(f"mask[{index}]", entry) for index, entry in enumerate(value))


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """One of some names, as a plain `str` even if it came as an enumeration's or NumPy's."""
    if isinstance(value, str) and value in choices:
        return next(choice for choice in choices if choice == value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name}={value!r} must be one of {', '.join(map(repr, choices))}")
