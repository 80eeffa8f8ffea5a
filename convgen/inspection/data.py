"""A variant's formulas as plain data, for JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

import sympy

from convgen.compiler.symbolic import calls, modes
from convgen.compiler.symbolic.axis import RELATION
from convgen.compiler.symbolic.fourier import Butterfly, residuals
from convgen.compiler.symbolic.rules import Step
from convgen.compiler.symbolic.winograd import Transform, multiply_out
from convgen.inspection import notation
from convgen.inspection.variant import Derived


def variant(derived: Derived, values: calls.Values) -> dict[str, object]:
    """All that `--all` shows of a variant."""
    layer = (derived.dims, derived.transposed)
    results = {
        result.name: _claim(
            derived.sums[result.name].rhs, result.meaning, derived.steps[result.name]
        )
        | {
            "element": notation.text(derived.sums[result.name].lhs),
            "calls": [asdict(call) for call in calls.calls(result, *layer)],
            "code": calls.code(result, *layer, values),
        }
        for result in derived.results
    }
    return {
        "dims": derived.dims,
        "transposed": derived.transposed,
        "grad": derived.grad,
        "relation": notation.text(RELATION),
        "results": results,
        "relations": {r.name: _claim(r.expression, r.meaning, r.steps) for r in derived.relations},
        "conditions": _steps(derived.conditions),
        "padding_modes": {
            name: _claim(r.expression, r.meaning, r.steps) for name, r in modes.SOURCES.items()
        },
        "mode_conditions": [],
    }


def winograd(transform: Transform) -> dict[str, object]:
    """A transform, with its exact entries as strings such as `"5/8"`."""
    matrices = {"source": transform.source, "filter": transform.filter, "result": transform.result}
    return {
        "outputs": transform.outputs,
        "taps": transform.taps,
        "points": [str(point) for point in transform.points],
        **{name: [list(map(str, row)) for row in m.tolist()] for name, m in matrices.items()},
        "proof": [notation.text(line) for line in multiply_out(transform)],
    }


def fft(fly: Butterfly) -> dict[str, object]:
    """A butterfly's assignments in order, and what its outputs differ from their sums by."""
    return {
        "radix": fly.radix,
        "steps": {name: str(value) for name, value in fly.assignments().items()},
        "proof": [str(rest) for rest in residuals(fly)],
    }


def _claim(expression: sympy.Basic, meaning: str, steps: Iterable[Step]) -> dict[str, object]:
    return {
        "meaning": meaning,
        "expression": notation.text(expression),
        "latex": notation.latex(expression),
        "steps": _steps(steps),
    }


def _steps(steps: Iterable[Step]) -> list[dict[str, str]]:
    return [{"text": step.text, "formula": notation.text(step.formula)} for step in steps]
