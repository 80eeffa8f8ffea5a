"""Winograd's transform matrices as straight-line code."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from operator import mul
from typing import Any

import sympy

from convgen.compiler.symbolic.winograd import (
    collected_variance,
    magnification,
    spread_variance,
    toom_cook,
)

#: Results per tile and taps per part. Longer kernels are cut into such parts at run time.
OUTPUTS = (2, 3, 4)
TAPS = (1, 2, 3)

Row = dict[str, Fraction]


@dataclass(frozen=True)
class Codelet:
    """`y = matrix * x` along one axis: named intermediate values, then one expression a result."""

    name: str
    inputs: int
    values: tuple[tuple[str, str], ...]
    results: tuple[str, ...]
    adds: bool


def _expression(row: Row) -> str:
    text = ""
    # A leading term with factor 1 lets every other term be one fused multiply-add.
    for name, factor in sorted(row.items(), key=lambda term: term[1] != 1):
        size = abs(factor)
        constant = f"{size.numerator}.0 / {size.denominator}" if size.denominator > 1 else size
        term = name if size == 1 else f"(real)({constant}) * {name}"
        text += f" {'-' if factor < 0 else '+'} {term}"
    return text[3:] if text.startswith(" + ") else "-" + text[3:]


def _pair_columns(rows: list[Row], values: list[tuple[str, str]]) -> None:
    """Where two inputs only ever appear as their sum or difference, form those once."""
    for left, right in combinations(sorted({name for row in rows for name in row}), 2):
        users = [row for row in rows if left in row or right in row]
        if len(users) < 3 or any(abs(r.get(left, 0)) != abs(r.get(right, 0)) for r in users):
            continue
        for row in users:
            word, sign = ("sum", "+") if row[left] == row.pop(right) else ("difference", "-")
            name = f"{word}{left[1:]}"
            row[name] = row.pop(left)
            if name not in dict(values):
                values.append((name, f"{left} {sign} {right}"))


def _pair_rows(rows: list[Row], values: list[tuple[str, str]]) -> None:
    """Where two results differ only in some signs, form their even and odd halves once."""
    for first, second in combinations(range(len(rows)), 2):
        one, other = rows[first], rows[second]
        if len(one) < 3 or {n: abs(f) for n, f in one.items()} != {
            n: abs(f) for n, f in other.items()
        }:
            continue
        even = {name: factor for name, factor in one.items() if other[name] == factor}
        odd = {name: factor for name, factor in one.items() if name not in even}
        if not even or not odd:
            continue
        scale = list(odd.values())[-1]
        values.append((f"even{first}", _expression(even)))
        values.append((f"odd{first}", _expression({n: f / scale for n, f in odd.items()})))
        rows[first] = {f"even{first}": Fraction(1), f"odd{first}": scale}
        rows[second] = {f"even{first}": Fraction(1), f"odd{first}": -scale}


def codelet(name: str, matrix: Any, adds: bool) -> Codelet:
    """Spell a SymPy matrix of rationals. With `adds`, the code can add to its results."""
    rows = [
        {f"x{column}": Fraction(entry.p, entry.q) for column, entry in enumerate(row) if entry}
        for row in matrix.tolist()
    ]
    values: list[tuple[str, str]] = []
    _pair_columns(rows, values)
    _pair_rows(rows, values)
    return Codelet(name, matrix.cols, tuple(values), tuple(map(_expression, rows)), adds)


@cache
def magnifications() -> dict[tuple[int, int], list[float]]:
    """For each (outputs, taps), the errors' growth along an axis of one, two or more positions."""
    return {
        (outputs, taps): [magnification(toom_cook(outputs, taps), reach) for reach in TAPS]
        for outputs in OUTPUTS
        for taps in TAPS
    }


def _windows(count: int, length: int) -> sympy.ImmutableMatrix:
    """Sums over `count` windows of `length` neighbours, which the guard takes of squares."""
    inputs = range(count + length - 1)
    return sympy.ImmutableMatrix([[int(0 <= i - o < length) for i in inputs] for o in range(count)])


def _matrices(outputs: int, taps: int) -> dict[str, Any]:
    """By role. The weight gradient is another derivative of the form, so it uses the transposes."""
    transform = toom_cook(outputs, taps)
    return {
        "spread_source": transform.source,
        "spread_filter": transform.filter,
        "spread_result": transform.result.T,
        "collect_result": transform.result,
        "collect_filter": transform.filter.T,
        "window_sums": _windows(outputs, taps),
    }


@cache
def gains(roles: tuple[str, ...]) -> dict[tuple[int, int], list[list[float]]]:
    """For each (outputs, taps) and each of `roles`, how it scales the variance at each point."""
    table = {}
    for tile in product(OUTPUTS, TAPS):
        matrices = _matrices(*tile)
        spread = {r: spread_variance(matrices[r]) for r in roles if r.startswith("spread")}
        products = list(map(mul, *spread.values()))
        table[tile] = [spread.get(r) or collected_variance(matrices[r], products) for r in roles]
    return table


@cache
def codelets(roles: tuple[str, ...]) -> tuple[list[Codelet], dict[tuple[int, int], list[str]]]:
    """The distinct codelets, and for each (outputs, taps) the names of those that play `roles`."""
    distinct: dict[tuple[Any, str], Codelet] = {}
    table: dict[tuple[int, int], list[str]] = {}
    for outputs in OUTPUTS:
        for taps in TAPS:
            matrices = _matrices(outputs, taps)
            table[outputs, taps] = []
            for role in roles:
                matrix, adds = matrices[role].as_immutable(), not role.startswith("spread")
                made = codelet(f"{role}_{outputs}_{taps}", matrix, adds)
                table[outputs, taps].append(
                    distinct.setdefault((matrix, role.split("_")[0]), made).name
                )
    return list(distinct.values()), table
