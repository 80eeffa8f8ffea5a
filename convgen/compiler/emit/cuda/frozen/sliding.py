"""A pass with few channels a group: each thread slides along a strip of a tile of the image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.frozen.job import Array, Job, ceil_div, round_up
from convgen.compiler.plan.passes import Axis
from convgen.runtime import relations

_THREADS = machine.STAGED_THREADS
_MOST_STRIP, _MOST_CHUNK, _MOST_PLANES, _MOST_PIXELS = 32, 16, 256, 2048
_FEW = 24

#: In the time of moving four bytes: starting a tile, a multiplication from shared memory, and a
#: load that the cache answers.
_TILE, _MULTIPLICATION, _CACHED_LOAD = 600, 0.07, 0.6


@dataclass(frozen=True)
class Span:
    """The source under tile t of one axis: `cells` positions from `origin + t*advance` on."""

    origin: int
    advance: int
    cells: int


@dataclass(frozen=True)
class Sliding:
    """A tile has `planes` groups, and `pixels` of each axis. `staged` ones pass shared memory."""

    job: Job
    strip: int
    staged: bool
    planes: int
    pixels: tuple[int, ...]
    packed = alarms = 0

    @property
    def template(self) -> str:
        """Which kernel."""
        return "taps" if self.job.form.result == "w" else "pixels"

    @property
    def chunk(self) -> int:
        """The taps of the last axis that are unrolled. For x they are whole periods."""
        axis = self.job.axes[-1]
        even = ceil_div(axis.taps, ceil_div(axis.taps, _MOST_CHUNK))
        return min(round_up(even, axis.stride if self.job.backward else 1), axis.taps)

    @property
    def chunks(self) -> int:
        """Of a row of taps."""
        return ceil_div(self.job.axes[-1].taps, self.chunk)

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """Of each axis. The weight gradient reads under a whole last chunk."""
        *axes, last = self.job.axes
        if self.template == "taps":
            last = replace(last, taps=self.chunks * self.chunk)
        return tuple(map(self._span, (*axes, last), self.pixels))

    def _span(self, axis: Axis, pixels: int) -> Span:
        geometry = (axis.stride, axis.dilation, axis.pad_before)
        if self.job.backward:
            first = relations.first_output(0, axis.taps - 1, *geometry)
            last = relations.last_output(pixels - 1, 0, *geometry)
            return Span(first, pixels // axis.stride, last - first + 1)
        first = relations.input_position(0, 0, *geometry)
        last = relations.input_position(pixels - 1, axis.taps - 1, *geometry)
        return Span(first, pixels * axis.stride, last - first + 1)

    @cached_property
    def source(self) -> Array:
        """The source's tile."""
        cells = tuple(span.cells for span in self.spans)
        return Array(1, self.planes * self.job.source_channels, cells, self.job.source.last)

    @cached_property
    def image(self) -> Array:
        """The image's tile."""
        return Array(1, self.planes * self.job.image_channels, self.pixels, self.job.image.last)

    @property
    def filter_pitch(self) -> int:
        """From a staged filter to the next. It is odd, to spread them over the banks."""
        return self.job.w.steps[0] | 1

    @property
    def weights(self) -> int:
        """The size of the staged weight."""
        return self.planes * self.job.form.g_channels * self.filter_pitch

    @property
    def relays(self) -> bool:
        """Whether the results pass shared memory, because a warp's would not lie side by side."""
        return self.template == "pixels" and not (self.image.last and self.image.channels >= 8)

    @property
    def shared_bytes(self) -> int:
        """Of the tiles."""
        if self.template == "taps":
            return self.staged * (self.source.size + self.image.size) * self.job.sum_bytes
        cells = self.staged * (self.source.size + self.weights) + self.relays * self.image.size
        return cells * self.job.sum_bytes

    @property
    def fits(self) -> bool:
        """Whether a block of any GPU can take the tile."""
        return self.shared_bytes <= machine.MOST_SHARED_BYTES and self.image.size <= 1 << 16

    @property
    def strips(self) -> int:
        """Of one channel of a tile."""
        return self.image.points // self.strip

    @property
    def owners(self) -> int:
        """The chunks of taps that a tile's planes have."""
        rows = self.job.w.points // self.job.axes[-1].taps
        return self.image.channels * self.job.source_channels * rows * self.chunks

    @property
    def workers(self) -> int:
        """The threads that share one chunk's sums."""
        return max(1, min(_THREADS // self.owners, self.strips))

    @cached_property
    def tiles(self) -> dict[str, int]:
        """The digits of a tile's number within its planes, the slowest first."""
        counts = map(ceil_div, self.job.image.sizes, self.pixels)
        return {"sample": self.job.form.batch} | {f"tile{a}": n for a, n in enumerate(counts)}

    @property
    def _sums(self) -> dict[str, int]:
        slices = {"slice": ceil_div(self.owners, _THREADS)} if self.template == "taps" else {}
        return slices | {"bundle": ceil_div(self.job.form.groups, self.planes)}

    @cached_property
    def _split(self) -> tuple[int, int]:
        if self.template == "pixels":
            return 1, 1
        wanted = machine.BUSY_STAGED_BLOCKS // prod(self._sums.values())
        return self.job.parts(prod(self.tiles.values()), wanted)

    @property
    def parts(self) -> int:
        """Into how many each sum is split."""
        return self._split[0]

    @property
    def part_tiles(self) -> int:
        """The tiles that a block takes in turn."""
        return self._split[1]

    @property
    def grid(self) -> dict[str, int]:
        """The digits of a block's number, the slowest first."""
        return (self.tiles if self.template == "pixels" else {"part": self.parts}) | self._sums

    def overhangs(self, a: int) -> bool:
        """Whether some tile reaches past the source on axis `a`."""
        span = self.spans[a]
        end = span.origin + (self.tiles[f"tile{a}"] - 1) * span.advance + span.cells
        return span.origin < 0 or end > self.job.source.sizes[a]

    @property
    def has_zeros(self) -> bool:
        """Whether a sum can meet cells that are not in it, which no infinity may multiply."""
        job = self.job
        if job.backward:
            return any(map(self.overhangs, range(len(job.axes))))
        ragged = any(size % tile for size, tile in zip(job.g.sizes, self.pixels, strict=True))
        return any(map(job.misses, job.axes)) or (ragged and self.template == "taps")

    def _moving(self, tile: Array, array: Array) -> float:
        """A stretch of memory takes whole sectors of 32 bytes, and mostly part of one more."""
        sizes = [(tile.channels, array.channels), *zip(tile.sizes, array.sizes, strict=True)]
        stretch = self.job.element_bytes
        for part, whole in reversed(sizes[1:] + sizes[:1] if array.last else sizes):
            stretch *= min(part, whole)
            if part < whole:
                break
        aligned = array.last and stretch % 32 == 0 == array.channels * self.job.element_bytes % 32
        waste = 1 if aligned else 1 + 32 / stretch
        return tile.size * (0.3 + self.job.element_bytes / 4 * waste)

    @cached_property
    def cost(self) -> float:
        """In the time of moving four bytes. Too few blocks take as long as enough would."""
        job, axis = self.job, self.job.axes[-1]
        if self.template == "taps":
            turns, taps = ceil_div(self.strips, self.workers), self.chunk
        else:
            turns = ceil_div(self.strips * self.image.channels, _THREADS)
            taps = job.source_channels * job.w.points
        products = turns * _THREADS * self.strip * taps / (axis.stride if job.backward else 1)
        tile = _TILE + self._moving(self.image, job.image)
        if self.staged:
            tile += products * _MULTIPLICATION + self._moving(self.source, job.source)
        else:
            tile += products * _CACHED_LOAD * (1 if self.image.last else 3) + self.source.size / 2
        if self.shared_bytes > machine.STAGED_BYTES:
            tile *= 1.05  # one block fewer hides the waits for memory
        return max(prod(self.grid.values()), 2 * machine.BUSY_BLOCKS) * self.part_tiles * tile

    def halves(self) -> Iterator[Sliding]:
        """The tiles with about half of the planes, or of one axis."""
        if self.planes > 1:
            yield replace(self, planes=1 << (self.planes - 1).bit_length() - 1)
        for a, (unit, size) in enumerate(zip(_units(self), self.job.image.sizes, strict=True)):
            if self.pixels[a] > unit:
                half = _even(size, round_up(ceil_div(self.pixels[a], 2), unit), unit)
                yield replace(self, pixels=(*self.pixels[:a], half, *self.pixels[a + 1 :]))

    @property
    def kernel(self) -> str:
        """Its name."""
        return f"{'staged' if self.staged else 'sliding'}_{self.template}"

    @property
    def reason(self) -> str:
        """Why, for the head of the source."""
        how = "tiles in shared memory" if self.staged else "taps too far apart to stage"
        return f"too few channels a group for a matrix product, so threads slide along {how}"


def _units(plan: Sliding) -> list[int]:
    """What each axis of a tile is a multiple of."""
    return [axis.stride if plan.job.backward else 1 for axis in plan.job.axes[:-1]] + [plan.strip]


def _even(size: int, most: int, unit: int) -> int:
    """The tile of at most about `most` that leaves the least of `size` over."""
    return round_up(ceil_div(size, ceil_div(size, most)), unit)


def _strip(job: Job) -> int:
    """An odd number of steps through the source spreads a warp's strips over the banks."""
    size, unit = job.image.sizes[-1], job.axes[-1].stride if job.backward else 1
    lengths = [n * unit for n in (9, 7, 5, 3, 1) if n == 1 or n * unit <= 14]
    return min(lengths, key=lambda length: round_up(size, length) * (1 + 2 / length))


def candidates(job: Job) -> Iterator[Sliding]:
    """From a tile that is too large, go on halving the cheapest few in every way."""
    strip = _strip(job)
    for staged in (True, False) if strip <= _MOST_STRIP else ():
        plan = Sliding(job, strip, staged, min(job.form.groups, _MOST_PLANES), ())
        sizes = zip(job.image.sizes, _units(plan), strict=True)
        plans = [replace(plan, pixels=tuple(_even(n, _MOST_PIXELS, unit) for n, unit in sizes))]
        while plans:
            yield from (plan for plan in plans if plan.fits)
            halves = {(it.planes, it.pixels): it for plan in plans for it in plan.halves()}
            plans = sorted(halves.values(), key=lambda half: half.cost)[:_FEW]
