"""The sum of two forward passes, rounded once.

Accumulating one half-precision pass onto another would round twice. Stacked along the summed
channels, the two are a single pass. It runs a slab at a time, so the stacks stay small.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from . import relations
from .arrays import Array, Layout
from .device import Device, Launch
from .problem import Problem
from .steps import Real

#: How many elements a slab's stacked input and its output should hold together.
SLAB_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class _Slab:
    """Some samples' rows along the first spatial axis."""

    samples: slice
    input_rows: slice
    output_rows: slice
    step: Real


@dataclass(frozen=True)
class Stacked:
    """A step on (input, weight, other input, other weight, bias, result)."""

    problem: Problem
    slabs: tuple[_Slab, ...]

    def write(self, device: Device, launch: Launch, arrays: Sequence[Array]) -> None:
        """Stack the weights, then stack and run each slab."""
        first, first_weight, second, second_weight, bias, result = arrays
        problem = self.problem
        if not problem.batched:
            first, second, result = (a.reshape((1, *a.shape)) for a in (first, second, result))
        axis, groups = (0, problem.groups) if problem.transposed else (1, 1)
        layout = self.slabs[0].step.layouts[1]
        weights = _stack(device, (first_weight, second_weight), axis, groups, layout)
        for slab in self.slabs:
            layouts = slab.step.layouts
            rows = (slab.samples, slice(None), slab.input_rows)
            inputs = _stack(device, (first[rows], second[rows]), 1, problem.groups, layouts[0])
            place = result[slab.samples, :, slab.output_rows]
            fits = layouts[-1].has_strides(device.form(place).strides)
            output = place if fits else device.empty(layouts[-1])
            slab.step.write(device, launch, [inputs, weights, bias, output])
            if output is not place:
                device.assign(place, output)


def stacked(problem: Problem, forward: Callable[[Problem], Real]) -> Stacked:
    """The step for a problem with no empty array. `forward` makes the step of one slab."""
    forward = cache(forward)
    whole = replace(problem, batched=True, in_channels=2 * problem.in_channels)
    of_sample = math.prod(whole.input_shape[1:]) + math.prod(whole.output_shape[1:])
    at_once = max(SLAB_ELEMENTS // of_sample, 1)
    pieces = -(-of_sample // SLAB_ELEMENTS) if problem.padding_mode == "zeros" else 1
    slabs = []
    for input_rows, output_rows, part in _rows(whole, pieces):
        for start in range(0, problem.batch, at_once):
            step = forward(replace(part, batch=min(at_once, problem.batch - start)))
            slabs.append(_Slab(slice(start, start + at_once), input_rows, output_rows, step))
    return Stacked(problem, tuple(slabs))


def _stack(device: Device, pair: Sequence[Array], axis: int, groups: int, layout: Layout) -> Array:
    """The channels of two arrays along `axis`, interleaved group by group."""
    stack = device.empty(layout)
    outer, (channels, *inner) = pair[0].shape[:axis], pair[0].shape[axis:]
    halves = stack.reshape((*outer, groups, 2 * channels // groups, *inner))
    width = channels // groups
    for half, array in zip((slice(width), slice(width, None)), pair, strict=True):
        place = (*(slice(None),) * (axis + 1), half)
        device.assign(halves[place], array.reshape((*outer, groups, width, *inner)))
    return stack


def _rows(problem: Problem, pieces: int) -> Iterator[tuple[slice, slice, Problem]]:
    """Cut the first axis into about `pieces`: the input's rows, the output's, and their problem.

    As in the relations, `x` is the side that is padded and `g` the side that has the windows.
    """
    sizes = (problem.input_size[0], problem.output_size[0])
    x_size, g_size = sizes[::-1] if problem.transposed else sizes
    last_tap = problem.kernel_size[0] - 1
    geometry = (problem.stride[0], problem.dilation[0], problem.pad_before[0])

    # Cut only at windows that start inside x, so that no slab lies wholly in the padding.
    first = relations.first_output(0, 0, *geometry) + 1
    last = min(relations.last_output(x_size - 1, 0, *geometry), g_size - 1)
    height = -(-g_size // pieces)
    cuts = [0, *range(max(first, height), last + 1, height), g_size]
    for g_start, g_stop in pairwise(cuts):
        x_start = max(relations.input_position(g_start, 0, *geometry), 0)
        if g_stop == g_size:
            x_stop = x_size
        elif problem.transposed:
            x_stop = relations.input_position(g_stop, 0, *geometry)
        else:
            x_stop = min(relations.input_position(g_stop - 1, last_tap, *geometry) + 1, x_size)
        if problem.transposed:
            g_start = max(min(relations.first_output(x_start, last_tap, *geometry), g_start), 0)
        x_rows, g_rows = slice(x_start, x_stop), slice(g_start, g_stop)
        part = _part(problem, x_rows, g_rows) if len(cuts) > 2 else problem
        yield (g_rows, x_rows, part) if problem.transposed else (x_rows, g_rows, part)


def _part(problem: Problem, x_rows: slice, g_rows: slice) -> Problem:
    """The problem between some rows of `x` and some rows of `g`."""
    x_size, g_size = x_rows.stop - x_rows.start, g_rows.stop - g_rows.start
    window = (problem.kernel_size[0], problem.stride[0], problem.dilation[0])
    start = relations.input_position(g_rows.start, 0, *window[1:], problem.pad_before[0])
    before = x_rows.start - start
    rest = relations.transposed_output_padding(g_size, x_size, *window, before, 0)
    input_size, output_size = (g_size, x_size) if problem.transposed else (x_size, g_size)
    return replace(
        problem,
        input_size=(input_size, *problem.input_size[1:]),
        output_size=(output_size, *problem.output_size[1:]),
        pad_before=(before, *problem.pad_before[1:]),
        pad_after=(max(-rest, 0), *problem.pad_after[1:]),
        output_padding=(max(rest, 0) * problem.transposed, *problem.output_padding[1:]),
    )
