"""A pass as a matrix product: its tile, how each operand is read, and how its sums are split."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.catalogue import Tile
from convgen.compiler.emit.cuda.frozen.job import Array, Job, ceil_div, round_up
from convgen.compiler.plan.passes import Axis
from convgen.runtime import relations

#: `ShortSums` takes at most so many terms; see numbers.cuh.
_FEW_TERMS = 16384

#: A multiplication of the best kernel, in the time of moving four bytes.
_MULTIPLICATION = 0.035


@dataclass(frozen=True)
class Reading:
    """How an operand is read; see `Access` in pieces.cuh.

    A thread's 16 bytes are `step` elements apart, or with None have nothing in common.
    """

    access: str
    step: int | None

    @property
    def along_terms(self) -> bool:
        """Whether those 16 bytes are terms of one line."""
        return self.access in ("VECTOR_TERMS", "SAFE_LINES")


@dataclass(frozen=True)
class Phases:
    """The positions of one axis of the image, in `count` classes that meet the same taps.

    Each class has at most `pixels` positions and `taps` taps, which lie `period` apart.
    """

    axis: Axis
    count: int
    pixels: int
    period: int
    taps: int

    @property
    def is_even(self) -> bool:
        """Whether all that have taps have equally many. Otherwise some have one less."""
        return self.taps == 1 or self.axis.taps % self.period == 0


@dataclass(frozen=True)
class Dense:
    """Rows are pixels and terms are taps and channels, or for the weight the other way round."""

    job: Job
    tile: Tile
    template = "dense"

    @property
    def sums_pixels(self) -> bool:
        """Whether the terms are the pixels."""
        return self.job.form.result == "w"

    @cached_property
    def phases(self) -> tuple[Phases, ...]:
        """Of each axis. Only the result x has more than one."""
        if not self.job.backward:
            return tuple(Phases(a, 1, a.g_size, 1, a.taps) for a in self.job.axes)
        periods = (relations.tap_period(a.stride, a.dilation) for a in self.job.axes)
        return tuple(
            Phases(a, a.stride, ceil_div(a.x_size, a.stride), period, ceil_div(a.taps, period))
            for a, period in zip(self.job.axes, periods, strict=True)
        )

    @property
    def pixels(self) -> int:
        """Of one phase."""
        return self.job.form.batch * prod(phase.pixels for phase in self.phases)

    @property
    def taps(self) -> int:
        """Of the phase that has the most, times the source's channels."""
        return self.job.source_channels * prod(phase.taps for phase in self.phases)

    @property
    def rows(self) -> int:
        """Of one product."""
        return self.taps if self.sums_pixels else self.pixels

    @property
    def terms(self) -> int:
        """Of the longest sum."""
        return self.pixels if self.sums_pixels else self.taps

    @property
    def depth(self) -> int:
        """The terms of one stage."""
        return 4 * self.job.run if self.job.core.speed > 1 else 64 // self.job.element_bytes

    @property
    def grid(self) -> dict[str, int]:
        """The digits of a block's number, the slowest first."""
        return {
            "group": self.job.form.groups,
            "part": self.parts,
            "down": ceil_div(self.rows, self.tile.rows),
            **{f"phase{a}": it.count for a, it in enumerate(self.phases) if it.count > 1},
            "across": ceil_div(self.job.image_channels, self.tile.columns),
        }

    @property
    def _tiles(self) -> int:
        down = ceil_div(self.rows, self.tile.rows) * prod(phase.count for phase in self.phases)
        return self.job.form.groups * down * ceil_div(self.job.image_channels, self.tile.columns)

    @cached_property
    def _split(self) -> tuple[int, int]:
        wanted = min(machine.BUSY_BLOCKS // self._tiles, self.terms // machine.LEAST_PART_TERMS)
        if self._fits_short_sums:
            wanted = max(wanted, ceil_div(self.terms, _FEW_TERMS))
        return self.job.parts(ceil_div(self.terms, self.depth), wanted)

    @property
    def parts(self) -> int:
        """Into how many each sum is split."""
        return self._split[0]

    @property
    def part_terms(self) -> int:
        """Whole stages."""
        return self._split[1] * self.depth

    @property
    def _fits_short_sums(self) -> bool:
        return self.job.core.speed == 1 and self.job.core.element == "float"

    @property
    def short_sums(self) -> bool:
        """Whether the sums take fewer registers, so that three blocks share a multiprocessor."""
        return self._fits_short_sums and self.part_terms <= _FEW_TERMS

    @property
    def pitch(self) -> int:
        """The length of a line of the packed weight."""
        return round_up(self.job.image_channels, self.tile.columns)

    @property
    def packed(self) -> int:
        """The elements of the packed weight."""
        return 0 if self.sums_pixels else self.job.source.channels * self.job.w.points * self.pitch

    @property
    def alarms(self) -> int:
        """The blocks that pack the weight, if it meets zeros: each tells if its share is finite."""
        meets_zeros = any(map(self.guards, self.phases))
        return meets_zeros * ceil_div(self.packed, self.job.run * machine.ELEMENTWISE_THREADS)

    def guards(self, phase: Phases) -> bool:
        """Whether a pixel and a tap can meet outside the source on this axis."""
        axis = phase.axis
        if not self.job.backward:
            return self.job.misses(axis)
        return axis.taps > 1 or axis.pad_before > 0 or axis.g_size < phase.pixels

    @cached_property
    def source(self) -> Reading:
        """How the image under the taps is read."""
        job = self.job
        flat = all(
            (a.taps, a.stride, a.pad_before, a.x_size) == (1, 1, 0, a.g_size) for a in job.axes
        )
        return self._reading(job.source, job.source_channels, flat, not self.sums_pixels)

    @cached_property
    def factor(self) -> Reading:
        """How g or the packed weight is read."""
        if not self.sums_pixels:
            return Reading("VECTOR_LINES", 1)
        return self._reading(self.job.g, self.job.image_channels, True, channel_terms=False)

    def _reading(self, array: Array, channels: int, flat: bool, channel_terms: bool) -> Reading:
        of_channels, of_pixels = ("TERMS", "LINES") if channel_terms else ("LINES", "TERMS")
        run = self.job.run
        if array.last and channels % run == 0:
            return Reading(f"VECTOR_{of_channels}", 1)
        if array.last and channels > 2 * run:
            return Reading(f"SAFE_{of_channels}", None)
        if not array.last and flat and array.points % run == 0:
            return Reading(f"VECTOR_{of_pixels}", 1)
        return Reading(f"SAFE_{of_pixels}", array.channel_step if channels % run == 0 else None)

    @property
    def cost(self) -> float:
        """In the time of moving four bytes. Too few blocks take as long as enough would."""
        job, tile = self.job, self.tile
        blocks = max(self._tiles * self.parts, machine.BUSY_BLOCKS // 2)
        used = job.w.points / prod(phase.taps * phase.count for phase in self.phases)
        products = blocks * tile.rows * tile.columns * self.part_terms * used
        moved = (job.x.size + job.g.size) * job.element_bytes / 4
        return products * tile.cost * _MULTIPLICATION / job.core.speed + moved

    @property
    def kernel(self) -> str:
        """Its name."""
        return f"dense_{self.tile.rows}x{self.tile.columns}"

    @property
    def reason(self) -> str:
        """Why, for the head of the source."""
        if self.parts > 1:
            return f"a matrix product with long sums, which are split into {self.parts} parts"
        return "a matrix product, on the tile that wastes the least"


def candidates(job: Job) -> list[Dense]:
    """One for each tile. Plain float32 halves the largest, so that three fit a multiprocessor."""
    largest, *others = job.core.tiles
    if job.core.speed == 1 and job.core.element == "float":
        largest = replace(largest, rows=largest.rows // 2)
    return [Dense(job, tile) for tile in (largest, *others)]
