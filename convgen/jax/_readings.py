"""Reading one of XLA's convolutions as a partial derivative of the trilinear form.

Along each axis, XLA multiplies `lhs[j]` by `rhs[k]` into `out[o]` wherever

    j*lhs_dilation - k*rhs_dilation - o*stride + low = 0.

That is our `i = o*stride + k*dilation - pad_before`, once it is solved for one of the three arrays.
Any of them can be `x`, and either of the others `w`. All six readings give the same numbers, but
one has the activations where they lie and a small `w`: the pass that JAX's autodiff disguised.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral

from convgen.runtime import relations
from convgen.runtime.arguments import Shape

LHS, RHS, OUT = range(3)

#: A factor of an array's axis: a spatial axis by its number, or one of the names below.
Factor = int | str

GROUPS, BATCH, INPUTS, OUTPUTS = "groups", "batch", "inputs", "outputs"

#: Besides the groups, each pair of arrays shares one factor. The key is the array without it.
_LACKED_BY = {LHS: OUTPUTS, RHS: BATCH, OUT: INPUTS}

#: For each `w`: the arrays that may be `x`, each with those to reverse so that the signs agree.
#: Reversing `rhs` undoes what JAX's own transposition did, so no activation is reversed in the end.
_CHOICES = {
    RHS: {LHS: (), OUT: (RHS,)},
    OUT: {LHS: (), RHS: (OUT,)},
    LHS: {OUT: (RHS,), RHS: (LHS, RHS)},
}

#: A `w` whose taps over its strides exceed this, and that many times an activation's positions in
#: the whole batch, is no kernel. With one position, any reading is a matrix product.
_MANY_TAPS, _LOPSIDED = 64, 32


@dataclass(frozen=True)
class Convolution:
    """The parameters of `conv_general_dilated_p`. Triples are of `lhs`, `rhs` and the result.

    A spec lists an array's axes as JAX's `ConvDimensionNumbers` does: two, then the spatial ones.
    """

    shapes: tuple[Shape, ...]
    specs: tuple[Shape, ...]
    strides: Shape
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Shape
    rhs_dilation: Shape
    feature_groups: int
    batch_groups: int

    @property
    def dims(self) -> int:
        """The number of spatial axes."""
        return len(self.strides)

    @property
    def is_static(self) -> bool:
        """Whether no size is symbolic, as it may be under `jax.export`."""
        sizes = (size for each in (*self.shapes, *self.padding) for size in each)
        return all(isinstance(size, Integral) for size in sizes)

    def sizes(self, array: int) -> Shape:
        """An array's spatial sizes."""
        return tuple(self.shapes[array][axis] for axis in self.specs[array][2:])

    def positions(self, array: int) -> int:
        """Their product."""
        return math.prod(self.sizes(array))

    def count(self, name: str) -> int:
        """The size of a named factor. All but the groups are those of one group."""
        groups = self.feature_groups * self.batch_groups
        outputs, inputs = (self.shapes[RHS][axis] for axis in self.specs[RHS][:2])
        batch = self.shapes[OUT][self.specs[OUT][0]]
        return {GROUPS: groups, BATCH: batch, INPUTS: inputs, OUTPUTS: outputs // groups}[name]

    def factors(self, array: int) -> tuple[Factor, ...]:
        """The factors of an array's axes, in the order of its memory."""
        named: list[tuple[Factor, ...]]
        if array == LHS and self.batch_groups > 1:
            named = [(GROUPS, BATCH), (INPUTS,)]
        elif array == RHS:
            named = [(GROUPS, OUTPUTS), (INPUTS,)]
        else:
            named = [(BATCH,), (GROUPS, INPUTS if array == LHS else OUTPUTS)]
        axes = zip(self.specs[array], named + [(n,) for n in range(self.dims)], strict=True)
        return tuple(factor for _, factors in sorted(axes) for factor in factors)


@dataclass(frozen=True)
class AxisReading:
    """The form along one axis, and how its `x` is cut from the array that plays it.

    That array gets `spread - 1` zeros between its elements, and then loses `crop` at its ends.
    """

    x_size: int
    taps: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int
    spread: int
    crop: tuple[int, int]

    def is_causal(self, transposed: bool) -> bool:
        """Whether a layer with this axis owes its results nothing from the future."""
        geometry = (self.stride, self.dilation, self.pad_before, self.pad_after)
        return bool(relations.is_causal(self.taps, *geometry, transposed))


@dataclass(frozen=True)
class Reading:
    """Which of a convolution's arrays are `x`, `w` and `g`, and which of them run backwards."""

    convolution: Convolution
    x: int
    w: int
    g: int
    reverse: tuple[int, ...]
    axes: tuple[AxisReading, ...]

    @property
    def grad(self) -> str:
        """The pass of a plain layer that gives the result."""
        return {self.g: "forward", self.x: "input", self.w: "weight"}[OUT]

    @property
    def names(self) -> tuple[str, str, str]:
        """The factors that are the form's batch, the channels of `x`, and those of `g`."""
        return _LACKED_BY[self.w], _LACKED_BY[self.g], _LACKED_BY[self.x]

    @property
    def per_sample(self) -> bool:
        """Whether the groups are the single samples of a weight gradient, as `vmap` leaves them."""
        batch, count = self.names[0], self.convolution.count
        factors = self.convolution.factors(LHS)
        beside_batch = factors[factors.index(GROUPS) + 1] == batch
        return self.w == OUT and beside_batch and count(batch) == 1 and count(GROUPS) > 1

    @property
    def groups(self) -> int:
        """The layer's groups."""
        return 1 if self.per_sample else self.convolution.count(GROUPS)

    @property
    def shapes(self) -> dict[int, Shape]:
        """The shapes of `x`, `w` and `g` as `convgen.Conv` takes them."""
        convolution, groups = self.convolution, self.groups
        batch, x_channels, g_channels = map(convolution.count, self.names)
        batch *= convolution.count(GROUPS) // groups
        return {
            self.x: (batch, groups * x_channels, *(axis.x_size for axis in self.axes)),
            self.w: (groups * g_channels, x_channels, *convolution.sizes(self.w)),
            self.g: (batch, groups * g_channels, *convolution.sizes(self.g)),
        }

    @property
    def weight_rows(self) -> int:
        """If `w` lies as Flax's HWIO does, the channels of `g`; else 0. The handler turns it."""
        factors, (_, x_channels, g_channels) = self.convolution.factors(self.w), self.names
        if factors[0] != 0 or factors.index(g_channels) < factors.index(x_channels):
            return 0
        return self.convolution.count(GROUPS) * self.convolution.count(g_channels)

    @property
    def turned_rows(self) -> int:
        """`weight_rows`, unless the matrix is one row or one column and so its own transpose."""
        elements = math.prod(self.convolution.shapes[self.w])  # of all samples, if each has one
        return self.weight_rows if 1 < self.weight_rows < elements else 0

    @property
    def as_run(self) -> Reading:
        """The same on the same memory. In a matrix product, swapping `x` and `g` turns `w`."""
        plain = (
            AxisReading(size, 1, 1, 1, 0, 0, 1, (0, 0)) for size in self.convolution.sizes(self.g)
        )
        if self.weight_rows and self.convolution.count(GROUPS) == 1 and self.axes == tuple(plain):
            return replace(self, x=self.g, g=self.x)
        return self

    def causal_axes(self, transposed: bool) -> set[int]:
        """Those of the plain layer, or of the transposed one."""
        return {number for number, axis in enumerate(self.axes) if axis.is_causal(transposed)}

    @property
    def hides_causality(self) -> bool:
        """Whether XLA's convolution is causal along an axis where this pass is not known to be."""
        plain, transposed = readings(self.convolution, RHS)
        spread = {n for n, step in enumerate(self.convolution.lhs_dilation) if step > 1}
        owed = plain.causal_axes(False) | (transposed.causal_axes(True) & spread)
        return not owed <= (self.causal_axes(self.x == OUT) if self.w == RHS else set())

    def is_last(self, array: int) -> bool:
        """Whether channels-last is the order that is nearer to an array's own."""
        factors = self.convolution.factors(array)
        return factors.index(self.names[2 if array == self.g else 1]) > factors.index(0)

    def order(self, array: int) -> tuple[Factor, ...]:
        """An array's factors as the handler wants them in memory."""
        batch, x_channels, g_channels = self.names
        spatial = range(self.convolution.dims)
        if array == self.w and self.weight_rows:
            return (*spatial, x_channels, GROUPS, g_channels)
        channels = g_channels if array == self.g else x_channels
        if array == self.w:
            outer, inner = [GROUPS, g_channels], [channels]
        elif self.per_sample:
            outer, inner = [GROUPS, batch], [channels]
        else:
            outer, inner = [batch], [GROUPS, channels]
        return (*outer, *spatial, *inner) if self.is_last(array) else (*outer, *inner, *spatial)


def read(convolution: Convolution) -> Reading:
    """The reading that suits the kernels best."""
    best = (min(readings(convolution, w), key=_awkwardness) for w in _CHOICES)
    return min(best, key=_strangeness)


def readings(convolution: Convolution, w: int) -> list[Reading]:
    """The two readings with this `w`."""
    found = []
    for x, reverse in _CHOICES[w].items():
        (g,) = {LHS, RHS, OUT} - {x, w}
        axes = tuple(_axis(convolution, n, x, w, g, reverse) for n in range(convolution.dims))
        found.append(Reading(convolution, x, w, g, reverse, axes))
    return found


def _axis(
    c: Convolution, number: int, x: int, w: int, g: int, reverse: tuple[int, ...]
) -> AxisReading:
    sizes = [c.sizes(array)[number] for array in (LHS, RHS, OUT)]
    steps = [c.lhs_dilation[number], -c.rhs_dilation[number], -c.strides[number]]
    offset = c.padding[number][0]
    for array in reverse:
        offset += steps[array] * (sizes[array] - 1)
        steps[array] = -steps[array]
    before = offset if steps[x] > 0 else -offset
    spread, dilation = (abs(steps[array]) if sizes[array] > 1 else 1 for array in (x, w))
    stride, length = abs(steps[g]), relations.extent(sizes[x], spread)
    reached = relations.transposed_output_size(sizes[g], sizes[w], stride, dilation, before, 0, 0)
    after = reached - length
    # Less than a stride of x may lie beyond the last window, as in any strided layer.
    crop = (max(-before, 0), -after if after <= -stride else 0)
    padding = (max(before, 0), max(after, 0))
    return AxisReading(length - sum(crop), sizes[w], stride, dilation, *padding, spread, crop)


def _awkwardness(reading: Reading) -> tuple[int, bool]:
    """What decides between two readings with one `w`. At stride 1 little does."""
    spread = math.prod(axis.spread for axis in reading.axes)
    factors = [f for f in reading.convolution.factors(reading.w) if f != GROUPS]
    # Weights are stored with g's channels first, or like HWIO with them last.
    usual = factors.index(reading.names[2]) == (-1 % len(factors) if factors[0] == 0 else 0)
    return spread, not usual


def _strangeness(reading: Reading) -> tuple[bool, int, int]:
    """What decides which array is `w`. An activation is known by its batch, which comes first."""
    c, activations = reading.convolution, (reading.x, reading.g)
    taps = c.positions(reading.w)
    per_phase = taps / math.prod(axis.stride for axis in reading.axes)
    fewest = min(map(c.positions, activations))
    rows = fewest * c.count(reading.names[0])
    lopsided = fewest > 1 and per_phase > max(_MANY_TAPS, _LOPSIDED * rows)
    leading = [next(f for f in c.factors(array) if f != GROUPS) for array in activations]
    return lopsided, sum(factor != reading.names[0] for factor in leading), taps
