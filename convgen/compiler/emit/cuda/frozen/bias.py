"""The bias gradient: how a block's threads share its channels and its terms."""

from __future__ import annotations

from dataclasses import dataclass

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.frozen.job import Job, ceil_div


@dataclass(frozen=True)
class Bias:
    """A block sums one part of `lanes` channels."""

    job: Job
    template, kernel, packed, alarms = "bias", "sum_channels", 0, 0
    reason = "each channel is summed in parts, which are added in a fixed order"

    @property
    def lanes(self) -> int:
        """Where channels are contiguous, a warp takes up to 32 of them."""
        return min(1 << (self.job.g.channels - 1).bit_length(), 32) if self.job.g.last else 1

    @property
    def terms(self) -> int:
        """Of one channel."""
        return self.job.g.outer * self.job.g.points

    @property
    def _split(self) -> tuple[int, int]:
        busy = machine.BUSY_STAGED_BLOCKS // ceil_div(self.job.g.channels, self.lanes)
        least = 16 * machine.STAGED_THREADS // self.lanes
        return self.job.parts(self.terms, min(busy, self.terms // least))

    @property
    def parts(self) -> int:
        """Into how many each sum is split."""
        return self._split[0]

    @property
    def part_terms(self) -> int:
        """Of all but the last."""
        return self._split[1]

    @property
    def grid(self) -> dict[str, int]:
        """The digits of a block's number, the slowest first."""
        return {"part": self.parts, "bundle": ceil_div(self.job.g.channels, self.lanes)}
