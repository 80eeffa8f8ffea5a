"""Nsight Compute: what it is asked to count, and reading its log."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path

#: Our name for each figure, and the profiler's.
METRICS = {
    "nanoseconds": "gpu__time_duration.sum",
    "registers": "launch__registers_per_thread",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "issue_percent": "smsp__issue_active.avg.pct_of_peak_sustained_active",
    "first_level_percent": "l1tex__throughput.avg.pct_of_peak_sustained_active",
    "memory_percent": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "sectors_read": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
}


def command(program: str, log: Path) -> list[str]:
    """What to start a process through. It leaves the card's clocks alone."""
    return [
        *(program, "--csv", "--log-file", str(log), "--print-units", "base", "--nvtx"),
        *("--clock-control", "none", "--kernel-name", "regex:^(dense|depthwise|staged)_"),
        *("--metrics", ",".join(METRICS.values())),
    ]


def read(text: str, labels: Iterable[str]) -> dict[str, dict[str, float]]:
    """The figures of the last launch under each label."""
    names = {metric: name for name, metric in METRICS.items()}
    figures: dict[str, dict[str, float]] = {label: {} for label in labels}
    table = dropwhile(lambda line: not line.startswith('"ID"'), text.splitlines())
    for row in csv.DictReader(table):
        cells, value = str(list(row.values())), (row["Metric Value"] or "").replace(",", "")
        for label, found in figures.items():
            if f":{label}:" in cells and value[:1].isdigit():
                found[names[row["Metric Name"]]] = float(value)
    return figures
