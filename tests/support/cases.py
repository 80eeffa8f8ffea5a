"""A layer with shapes, memory orders and a dtype, and ways to draw one at random."""

import random
from dataclasses import dataclass, replace

import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
import numpy as np
from hypothesis import strategies

from .reference import Reference

_OPTIONS = ("stride", "padding", "dilation", "groups", "transposed", "output_padding")
_MODES = ("zeros",) * 4 + ("reflect", "replicate", "circular", "symmetric")


@dataclass(frozen=True)
class Case:
    """`last` says whether the input, the weight and grad_output are channels-last."""

    input: tuple
    weight: tuple
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    groups: int = 1
    transposed: bool = False
    output_padding: object = None
    output_size: tuple | None = None
    padding_mode: str = "zeros"
    dtype: str = "float32"
    last: tuple = (False, False, False)

    @property
    def dims(self):
        return len(self.weight) - 2

    @property
    def options(self):
        """The keyword arguments of `Conv`."""
        return {name: getattr(self, name) for name in (*_OPTIONS, "padding_mode")}

    def each(self, name):
        """An option with one entry for each axis."""
        value = getattr(self, name)
        return (value,) * self.dims if isinstance(value, int) else tuple(value)

    def arrays(self, seed=0):
        """A normally distributed input, weight, bias and grad_output."""
        rng = np.random.default_rng(seed)
        output = Reference(self).output_shape
        shapes = (self.input, self.weight, (output[-self.dims - 1],), output)
        lasts = (*self.last[:2], False, self.last[2])
        arrays = []
        for shape, last in zip(shapes, lasts, strict=True):
            values = rng.standard_normal(shape)
            if self.dtype.startswith("complex"):
                values = values + 1j * rng.standard_normal(shape)
            arrays.append(in_order(values.astype(self.dtype), last, self.dims))
        return arrays


def in_order(array, last, dims=None):
    """A dense copy, channels-last if `last`. `dims` is needed if there is no batch axis."""
    if not last:
        return array.copy()
    axis = 1 if dims is None else array.ndim - dims - 1
    return np.moveaxis(np.moveaxis(array, axis, -1).copy(), -1, axis)


def cases(dims=(1, 2, 3), **choices):
    """A Hypothesis strategy of `random_case`s."""
    sources = strategies.integers(0, 2**32).map(random.Random)
    return sources.map(lambda rng: random_case(rng, rng.choice(dims), **choices))


def random_case(rng, dims, *, dtype="float32", channels=20, size=None, **fixed):
    """A valid case from `rng`, a `random.Random` or a seed.

    `channels` bounds a group's channels and `size` an axis. `fixed` sets `kernel_size` or any
    field of `Case` that does not depend on the channels.
    """
    rng = rng if isinstance(rng, random.Random) else random.Random(rng)
    size = size or (40, 14, 7, 4, 3, 3)[dims - 1]
    kernel_size, transposed = fixed.pop("kernel_size", None), fixed.pop("transposed", None)
    for _ in range(10_000):
        case = replace(
            _draw(rng, dims, channels, size, kernel_size, transposed), dtype=dtype, **fixed
        )
        if _is_valid(case := _with_output(rng, case)):
            return case
    raise ValueError(f"no valid case has {fixed}")


def _draw(rng, dims, channels, size, kernel_size, transposed):
    def per_axis(*choices):
        if rng.random() < 0.4:
            return (rng.choice(choices),) * dims
        return tuple(rng.choice(choices) for _ in range(dims))

    kind = rng.choice(("dense", "dense", "dense", "grouped", "depthwise"))
    groups = {"dense": 1, "grouped": rng.randint(2, 4), "depthwise": rng.randint(2, channels)}[kind]
    of_group = [rng.randint(1, channels) for _ in range(2)]
    if kind == "depthwise":
        of_group = rng.choice(((1, 1), (1, 1), (2, 1), (1, 3)))
    taps = ((1, 2, 3, 3, 4, 5, 7, 9), (1, 2, 3, 3, 3, 4, 5), (1, 2, 3, 3), (1, 2, 2, 3))
    kernel_size = kernel_size or per_axis(*taps[min(dims, 4) - 1])
    widest = 3 if dims <= 3 else 1
    pairs = tuple((rng.randint(0, widest), rng.randint(0, widest)) for _ in range(dims))
    name = rng.choice(("valid", "full", "causal", "same", "same", "same_lower"))
    transposed = rng.random() < 0.4 if transposed is None else transposed
    weight = (groups * of_group[0], of_group[1], *kernel_size)
    in_channels = groups * of_group[0 if transposed else 1]
    batch = rng.choice(((), (1,), (1,), (2,), (2,), (3,)))
    last = rng.random() < 0.5
    return Case(
        (*batch, in_channels, *(rng.randint(1, size) for _ in range(dims))),
        weight,
        stride=rng.choice((1, per_axis(1, 2, 2, 3) if dims <= 3 else per_axis(1, 1, 2))),
        padding=rng.choice((per_axis(*range(widest + 1)), pairs, name)),
        dilation=rng.choice((1, 1, per_axis(1, 2, 3) if dims <= 3 else per_axis(1, 1, 2))),
        groups=groups,
        transposed=transposed,
        padding_mode=rng.choice(_MODES),
        last=tuple(last != (rng.random() < 0.2) for _ in range(3)),
    )


def _with_output(rng, case):
    """Say how large a transposed layer's output is, in one of the ways to say it."""
    if not case.transposed or case.output_padding is not None or rng.random() < 0.25:
        return case
    stride, size = case.each("stride"), case.input[-case.dims :]
    if case.padding in ("same", "same_lower"):
        sizes = (n * s - rng.randrange(s) for n, s in zip(size, stride, strict=True))
        return replace(case, output_size=tuple(sizes))
    limits = map(max, stride, case.each("dilation"))
    case = replace(case, output_padding=tuple(map(rng.randrange, limits)))
    if rng.random() < 0.5 and _is_valid(case):
        return replace(case, output_padding=None, output_size=tuple(Reference(case).x_size))
    return case


def _is_valid(case):
    if case.transposed and case.padding == "causal":
        return False
    try:
        reference = Reference(case)
    except IndexError:  # a named padding of an axis that cropping has emptied
        return False
    return min(*reference.x_size, *reference.g_size) >= 1 and np.prod(reference.padded) <= 20_000
