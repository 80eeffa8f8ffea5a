"""A check's records, in a few lines for a person."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from convgen.gpu_check.journal import FAULTS, STATUSES, Record

_MOST_FAULTS_SHOWN = 10


def outcome(records: Sequence[Record]) -> Iterator[str]:
    """How many cases of a stage ended in each way, and the last words of the first faults."""
    counts = Counter(record["status"] for record in records)
    yield ", ".join(f"{counts[s]} {s}" for s in STATUSES if counts[s]) or "no case was chosen"
    faults = [record for record in records if record["status"] in FAULTS]
    for record in (faults or [r for r in records if r["status"] == "skipped"][:1])[
        :_MOST_FAULTS_SHOWN
    ]:
        lines = record.get("cause", "").strip().splitlines()
        yield f"  {record['status']}: {record['case']}: {lines[-1][:200] if lines else ''}"


def speeds(records: Sequence[Record]) -> Iterator[str]:
    """Geometric means of the timed passes, by dtype, family and memory order."""
    groups: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for record in records:
        if "candidates" in record:
            groups[record["dtype"], record["family"], record["order"]].append(record)
    if groups:
        yield f"\n{'speed-up over':40}{'PyTorch':>8}{'without TF32':>14}{'best candidate':>16}"
    for (dtype, family, order), group in groups.items():
        default, exact, best = (
            geometric_mean(times)
            for times in zip(*(_speed_ups(record) for record in group), strict=True)
        )
        yield f"{dtype:10}{family:20}{order:10}{default:7.2f}x{exact:13.2f}x{best:15.2f}x"


def _speed_ups(record: Record) -> list[float]:
    exact = record.get("pytorch_without_tf32", record["pytorch"])
    others = (record["pytorch"], exact, min(record["candidates"].values()))
    return [seconds / record["seconds"] for seconds in others]
