"""The figures that sum up a run of layers."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from convgen.bench.results import Figure, Result, Settings, mean_ratio


def summarise(results: Sequence[Result], settings: Settings) -> Iterator[Figure]:
    """Each family's geometric mean, the worst layer, and for large kernels the mean over SciPy."""

    def figure(name: str, ratio: float, note: str = "") -> Figure:
        if settings.against == "backward":
            return Figure(name, 1 / ratio, "x the time", note)
        return Figure(name, ratio, note=note)

    for family in dict.fromkeys(result.layer.family for result in results):
        if mean := mean_ratio(result for result in results if result.layer.family == family):
            yield figure(family, mean)
    timed = [(result.others.get("SciPy"), result.seconds) for result in results]
    if ratios := [theirs / ours for theirs, ours in timed if theirs and ours]:
        yield Figure("large, over SciPy", statistics.geometric_mean(ratios))
    if raced := [(result.ratio, result) for result in results if result.ratio]:
        ratio, worst = min(raced, key=lambda pair: pair[0])
        yield figure("worst layer", ratio, f"{worst.layer.name} ({worst.order})")
