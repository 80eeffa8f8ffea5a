"""Register tiles: the numbers that follow from an element type and an instruction set."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal

from convgen.compiler.plan.isa import ISAS, PORTABLE, Isa
from convgen.compiler.plan.spec import Spec
from convgen.runtime.names import DTYPE_SUFFIXES


@dataclass(frozen=True)
class Tile:
    """A block of sums that stays in registers."""

    rows: int
    columns: int


@dataclass(frozen=True)
class Machine:
    """What the kernels of one element type and one instruction set are built from.

    With a `pairing`, the planner may multiply bfloat16 elements two at a time: by the processor's
    instruction if that has a fast one, or by plain code, for testing. The program that makes
    constant plans is told what to assume.
    """

    dtype: str
    isa: Isa
    pairing: Literal["instruction", "stand-in", "assumed"] | None = None

    @property
    def name(self) -> str:
        return f"{DTYPE_SUFFIXES[self.dtype]}_{self.isa.name}"

    @property
    def is_portable(self) -> bool:
        return self.isa == PORTABLE

    @property
    def half(self) -> bool:
        return self.dtype in ("float16", "bfloat16")

    @property
    def splits(self) -> bool:
        """Whether a vector of the caller's elements splits into two of reals without a shuffle."""
        return self.dtype == "bfloat16" and not self.is_portable

    @property
    def real_bytes(self) -> int:
        """The size of the type that sums are kept in."""
        return 8 if self.dtype == "float64" else 4

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // self.real_bytes or 1

    @property
    def _roomy(self) -> bool:
        return self.isa.registers >= 32

    @property
    def panel_vectors(self) -> int:
        """The width of the micro-kernel's main tile."""
        return 4 if self._roomy else 2

    @property
    def panel_rows(self) -> int:
        """Its height. Six rows of two vectors, with their operands, need all of 16 registers."""
        return 6 if self.isa.registers >= 16 else 4

    @property
    def tile_heights(self) -> dict[int, tuple[int, ...]]:
        """The micro-kernel's row counts for each width in vectors, tallest first.

        The widest tile serves up to three rows, which would leave a panel's sums waiting on each
        other. One of three vectors spares an odd number of them the slow tile of one. That one has
        every height, since fewer than eight sums wait on each other.
        """
        narrow = (8, 4, 3, 2, 1)
        heights: dict[int, tuple[int, ...]] = dict.fromkeys(range(1, self.panel_vectors), narrow)
        heights[1] = (8, 7, 6, 5, 4, 3, 2, 1)
        heights[self.panel_vectors] = tuple(range(self.panel_rows, 0, -1))
        if not self._roomy:
            heights[3] = (4, 3, 2, 1)
        heights[2 * self.panel_vectors] = (3, 2, 1)
        return heights

    @property
    def many_rows(self) -> int:
        """From this many rows on, the tallest tile comes next."""
        return 3 * self.tile_heights[self.panel_vectors][0] + 3

    def tiles(self, widths: Container[int], rows: float) -> dict[int, tuple[int, ...]]:
        """`tile_heights` of some widths, for so many rows. Narrow tiles stand in for the others."""
        named = {width: it for width, it in self.tile_heights.items() if width in widths}
        return {
            width: tuple(height for height in heights if height <= rows)
            for width, heights in ({1: (4, 1)} | named).items()
        }

    def next_width(self, widths: Container[int], left: int, few_rows: bool) -> int:
        """Which of `widths` takes the next of `left` vectors."""
        panel = self.panel_vectors
        best = 2 * panel if few_rows and left >= 2 * panel else min(left, panel)
        return next(it for it in range(3 if left == panel + 1 else best, 0, -1) if it in widths)

    def next_height(self, heights: Sequence[int], left: int) -> int:
        """The tile that takes the next of `left` rows. Several middling ones beat a sliver."""
        tiles = math.ceil(left / heights[0])
        even = math.ceil(left / tiles)
        if left >= self.many_rows or (even not in heights and tiles > 2):
            return heights[0]
        return next(height for height in heights if height <= even)

    def terms_per_turn(self, height: int, width: int) -> int:
        """How far a tile's loop is unrolled. Its own instructions take slots from the arithmetic,
        most of all on a core that runs two threads."""
        main = self.tile_heights[self.panel_vectors][0] * self.panel_vectors
        return 48 // main if 4 * height * width >= 3 * main else 1

    @property
    def stencil_rows(self) -> int:
        """The stencil kernel's tallest tile. Each of its rows needs an address register."""
        return 6

    @property
    def quad_rows(self) -> int:
        """The tallest tile for small groups. A row has four sums and an operand."""
        return 5 if self._roomy else 3

    @property
    def unpacked_tile(self) -> Tile:
        """Positions by rows or vectors of an unpacked weight. Each position keeps one operand."""
        return Tile(4, 6) if self._roomy else Tile(3, 4)

    def tap_blocks(self, widest: int = 7) -> list[Tile]:
        """The blocks of taps that the depthwise kernels hold in registers, by rising width.

        Beside the block they keep one more row of it, and one operand.
        """
        return [
            Tile(rows, width)
            for width in range(1, min(widest, 7) + 1)
            for rows in (1, 2, 3)
            if (rows + 1) * width < self.isa.registers and rows * width < 16
        ]

    def sum_sets(self, block: Tile) -> int:
        """Sets of sums for a block of the weight gradient: enough to hide an addition's latency."""
        return min(4, max(1, (14 if self._roomy else 10) // (block.rows * block.columns)))

    @property
    def dot_tiles(self) -> tuple[Tile, ...]:
        """The planar weight gradient's tiles, by rising row count."""
        columns = (9, 9, 6, 6) if self._roomy else (9, 5, 3, 3)
        return tuple(Tile(rows + 1, count) for rows, count in enumerate(columns))


def machines_of(spec: Spec, dtype: str) -> list[Machine]:
    """A library's machines for one element type, the fastest first."""
    return [_machine(spec, dtype, isa) for isa in ISAS.values() if isa.name in spec.isas]


def _machine(spec: Spec, dtype: str, isa: Isa) -> Machine:
    if dtype == "bfloat16" and spec.emulate:
        return Machine(dtype, isa, "stand-in")
    if dtype == "bfloat16" and isa.name == "avx512":
        return Machine(dtype, isa, "instruction")
    return Machine(dtype, isa)
