"""Which parts of the templates a translation unit holds. CPU templates see this as `needs`."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass

#: Wider than any tile or block of taps.
EVERY_WIDTH = range(64)


@dataclass(frozen=True)
class Needs:
    """The defaults suit a general library. A unit with constant plans asks for less.

    Tiles and packing modes decide only the speed: what is left out has a plainer stand-in, which
    gives the same bits.
    """

    #: The plans are constants.
    frozen: bool = False
    #: Each kernel's `applies`, `cost` and `lay_<stem>`, and what those call.
    planner: bool = True
    #: What lays out buffers. Besides the planner, the im2col kernels do so for each box.
    layouts: bool = True
    #: What the passes compute; see `Variant.result`.
    results: Container[str] = ("g", "x", "w", "bias")
    #: The checks of Winograd's results.
    guards: bool = True
    #: Padding modes other than zeros.
    borders: bool = True
    #: Weights in float32 beside operands of a half type.
    wide_weights: bool = False
    #: Listing the cache lines of the next task.
    lookahead: bool = True
    #: Packing bfloat16 in pairs.
    pairs: bool = True
    #: Packing every other element, and the phases of a stride, with shuffles.
    strided: bool = True
    #: Storing through a transposition.
    transposed_stores: bool = True
    #: The micro-kernel's tiles, by their width in vectors.
    tile_widths: Container[int] = EVERY_WIDTH
    #: The most rows that a product has.
    tile_rows: float = math.inf
    #: The depthwise kernels' blocks, by their taps along the last axis.
    block_widths: Container[int] = EVERY_WIDTH
