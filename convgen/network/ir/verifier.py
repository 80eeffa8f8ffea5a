"""The rules that every list of steps keeps. A broken one is a fault of convgen's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convgen.network.ir.elementwise import names_in
from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Loop
from convgen.network.ir.operations import (
    REDUCTIONS,
    Contraction,
    Convolution,
    MapReduce,
    MatMul,
    Step,
)
from convgen.network.ir.printer import Printer
from convgen.network.ir.tensors import Tensor, Use


class InvalidProgram(RuntimeError):
    """Steps that would read or write where they must not."""


def verify(stage: str, steps: Sequence[Step]) -> None:
    """Raise `InvalidProgram` at the first step that breaks a rule."""
    written: set[Tensor] = set()
    for step in steps:
        for fault in _faults(step, written):
            text = "\n".join(Printer().lines(step))
            raise InvalidProgram(f"after the stage {stage!r}, a step {fault}:\n{text}")
        if isinstance(step, FusionGroup):
            verify(stage, step.steps)
        written.update(step.writes)


def _faults(step: Step, written: set[Tensor]) -> Iterator[str]:
    if any(not tensor.home and tensor not in written for tensor in step.reads):
        yield "reads a tensor that nothing wrote"
    if isinstance(step, Contraction) and step.writes[0].accumulates and not step.sums_samples:
        yield "would overwrite a sum that it has to add to"
    if isinstance(step, MapReduce):
        if not step.operands.keys() >= set(names_in(step.formula)):
            yield "lacks an operand of its formula"
        yield from _loop_faults([*step.operands.values(), *step.results])
        if step.kind in REDUCTIONS and step.writes[0].dtype != "float32":
            yield "reduces into another type than float32"
    elif isinstance(step, Loop):
        yield from _loop_faults(step.uses)
    elif isinstance(step, Convolution):
        if any(step.arrays[role].size != size for role, size in step.form.elements.items()):
            yield "has an array of another size than its layer"
        if step.arrays["x"].dtype != step.arrays["g"].dtype or step.arrays["w"].dtype != "float32":
            yield "has an array of another type than its kernels take"
    elif isinstance(step, MatMul):
        x, w, g = (step.arrays[role] for role in "xwg")
        sizes = [size // step.stack for size in (x.size, g.size, w.size)]
        wanted = [step.rows * step.depth, step.rows * step.columns, step.depth * step.columns]
        if sizes[: 3 - step.is_packed] != wanted[: 3 - step.is_packed] or x.dtype != g.dtype:
            yield "has an array of another size or type than its matrices"


def _loop_faults(uses: Sequence[Use]) -> Iterator[str]:
    if len({use.access.size for use in uses}) > 1:
        yield "has accesses of different lengths"
    for tensor, access in uses:
        spans = [(size - 1) * stride for size, stride in access.factors]
        lowest = access.offset + sum(span for span in spans if span < 0)
        highest = access.offset + sum(span for span in spans if span > 0)
        if lowest < 0 or highest >= tensor.size:
            yield "reaches outside a tensor"
