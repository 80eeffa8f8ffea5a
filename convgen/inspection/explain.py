"""What `Conv.explain` returns."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass

from convgen.inspection.drawing import draw_windows
from convgen.runtime.kernel import KernelPlan
from convgen.runtime.problem import Problem

_COLUMNS = ("pass", "kernel", "algorithm", "target", "tasks", "workspace")


@dataclass(frozen=True, repr=False)
class Explanation:
    """What will run for a problem, and why.

    `passes` maps "forward", "grad_input", "grad_weight" and "grad_bias" to plans with the fields
    `kernel`, `algorithm`, `reason`, `workspace` (bytes), `tasks`, `target` and `source` (a path).
    `problem` holds the resolved geometry, such as `pad_before` and `output_shape`.

    Example:
        >>> explanation = Conv(stride=2).explain((1, 8, 32), (8, 8, 3))
        >>> explanation.problem.output_shape, explanation.passes["grad_input"].source.exists()
        ((1, 8, 15), True)
    """

    layer: str
    dtype: str
    problem: Problem
    passes: Mapping[str, KernelPlan]

    def draw(self, axis: int = 0) -> str:
        """One spatial axis's windows: which positions are padded, shared or left over."""
        problem = self.problem
        if not -problem.dims <= axis < problem.dims:
            raise ValueError(f"axis={axis} must be a spatial axis, from 0 to {problem.dims - 1}")
        sizes = (problem.input_size, problem.output_size, problem.kernel_size)
        geometry = (problem.stride, problem.dilation, problem.pad_before, problem.pad_after)
        along = (values[axis] for values in (*sizes, *geometry))
        return draw_windows(*along, transposed=problem.transposed)

    def __repr__(self) -> str:
        rows = [_COLUMNS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        header, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        parts = [*self._summary(), "", header]
        for line, plan in zip(lines, self.passes.values(), strict=True):
            parts += [line, f"    why:    {plan.reason}", f"    source: {plan.source}"]
        return "\n".join(parts)

    def _repr_html_(self) -> str:
        rows = [_html_row("th", (*_COLUMNS, "why", "source"))]
        for row, plan in zip(self._rows(), self.passes.values(), strict=True):
            rows.append(_html_row("td", (*row, plan.reason, str(plan.source))))
        summary = html.escape("\n".join(self._summary()))
        drawing = html.escape(self.draw())
        return (
            f"<pre>{summary}</pre><table>{''.join(rows)}</table>"
            f"<details><summary>Windows of axis 0</summary><pre>{drawing}</pre></details>"
        )

    def _summary(self) -> list[str]:
        problem = self.problem
        geometry = f"padding {list(zip(problem.pad_before, problem.pad_after, strict=True))}"
        if problem.transposed:
            geometry += f", output_padding {problem.output_padding}"
        shapes = f"input {problem.input_shape}, weight {problem.weight_shape}"
        return [
            f"{self.layer} in {self.dtype}",
            f"{shapes} -> output {problem.output_shape}",
            geometry,
        ]

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (name, plan.kernel, plan.algorithm, plan.target, str(plan.tasks), _size(plan.workspace))
            for name, plan in self.passes.items()
        ]


def _size(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    spelled = (f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{''.join(spelled)}</tr>"
