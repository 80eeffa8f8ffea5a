"""Drawing a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

_CREATOR = "convgen bench"


def may_replace(path: Path) -> bool:
    """Whether `path` is free, empty, or a chart that `draw` made."""
    if not path.exists():
        return True
    return path.is_file() and (not path.stat().st_size or _CREATOR.encode() in path.read_bytes())


def draw(bars: Sequence[tuple[str, str, float]], title: str, path: Path) -> None:
    """Save one bar for each (name, series, speed-up), on a logarithmic axis from 1x."""
    rows = {name: row for row, name in enumerate(dict.fromkeys(name for name, _, _ in bars))}
    series = list(dict.fromkeys(label for _, label, _ in bars))
    figure = Figure(figsize=(8, 1.6 + 0.15 * len(rows) * max(len(series), 2)), layout="constrained")
    axes = figure.subplots()
    for number, label in enumerate(series):
        height = 0.8 / len(series)
        shift = (number + 0.5) * height - 0.4
        chosen = [(rows[name] + shift, ratio) for name, its, ratio in bars if its == label]
        places, ratios = zip(*chosen, strict=True)
        drawn = axes.barh(places, [ratio - 1 for ratio in ratios], height, left=1, label=label)
        axes.bar_label(drawn, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=7)
    powers = [0.0] + [math.log2(ratio) for _, _, ratio in bars]
    ticks = [2.0**power for power in range(math.floor(min(powers)), math.ceil(max(powers)) + 1)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(ticks[0] / 1.3, ticks[-1] * 1.3)
    axes.set_yticks(range(len(rows)), list(rows), parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.grid(axis="x", alpha=0.3)
    axes.set_title(title, fontsize=10, parse_math=False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130, metadata={"Creator": _CREATOR})
