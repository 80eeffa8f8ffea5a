"""Drawing a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

_COLOURS = {"first": "#1f6fb2", "last": "#e08a1e"}
_CREATOR = "convgen bench"


def may_replace(path: Path) -> bool:
    """Whether `path` is free, empty, or a chart that `draw` made."""
    if not path.exists():
        return True
    return path.is_file() and (not path.stat().st_size or _CREATOR.encode() in path.read_bytes())


def draw(bars: Sequence[tuple[str, str, float]], title: str, path: Path) -> None:
    """Save one bar for each (name, memory order, speed-up), on a logarithmic axis from 1x."""
    rows = {name: row for row, name in enumerate(dict.fromkeys(name for name, _, _ in bars))}
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for order, shift in (("first", -0.2), ("last", 0.2)):
        chosen = [(rows[name] + shift, ratio) for name, its, ratio in bars if its == order]
        if chosen:
            places, ratios = zip(*chosen, strict=True)
            lengths = [ratio - 1 for ratio in ratios]
            label = f"channels-{order}"
            drawn = axes.barh(places, lengths, 0.38, left=1, color=_COLOURS[order], label=label)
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
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130, metadata={"Creator": _CREATOR})
