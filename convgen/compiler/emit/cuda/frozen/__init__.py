"""Passes that are known in full: one `.cu` each, with its sizes as constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from convgen.compiler.emit.cuda import machine
from convgen.compiler.emit.cuda.catalogue import core_of
from convgen.compiler.emit.cuda.folders import emulator, folder, target
from convgen.compiler.emit.cuda.frozen import dense, sliding, text
from convgen.compiler.emit.cuda.frozen.bias import Bias
from convgen.compiler.emit.cuda.frozen.job import Array, Job, round_up
from convgen.compiler.emit.printers import c_functions
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.passes import Choice, Frozen, Pass, Workspace
from convgen.compiler.plan.spec import Spec

Plan = dense.Dense | sliding.Sliding | Bias

_WHAT = {
    "g": "g[o] = sum of x[i] * w[k]",
    "x": "x[i] = sum of w[k] * g[o]",
    "w": "w[k] = sum of x[i] * g[o]",
    "bias": "each channel's sum of g",
}

#: The headers of `kernels/` that each of those includes.
_INCLUDES = {
    "numbers.cuh": ("device.cuh",),
    "cells.cuh": ("device.cuh", "numbers.cuh"),
    "pipeline.cuh": ("device.cuh", "numbers.cuh", "pieces.cuh", "infinities.cuh"),
}


@dataclass(frozen=True)
class _Operand:
    size: int
    meaning: str
    in_vectors: bool = False


@dataclass(frozen=True)
class _Region:
    """`size` elements of the workspace, from byte `start` up to byte `end`."""

    type: str
    meaning: str
    size: int
    start: int
    end: int


def freeze(spec: Spec, passes: Sequence[Pass]) -> Frozen:
    """The sources that define each pass, and only the headers that those use."""
    plans = {it.symbol: plan_of(Job(it.form, core_of(spec, it.dtype))) for it in passes}
    files = {f"src/{it.symbol}.cu": _source(spec, it, plans[it.symbol]) for it in passes}
    units = tuple(map(Unit, files))
    named = {header for plan in plans.values() for header in _kernel_headers(plan)}
    headers = named.union(*(_INCLUDES.get(header, ()) for header in named))
    files |= folder(spec, "kernels", headers, tensor_cores="mma.cuh" in headers)
    files |= folder(spec, "launch", ["frozen.h", "queue.h"])
    files["src/pass_call.h"] = render("interface/pass_call.h.j2", spec)
    if any(plan.job.copies for plan in plans.values()):
        names = {function.name: function.name for function in c_functions()}
        relations = render("interface/relations.h.j2", spec, functions=c_functions(), names=names)
        files["src/relations.h"] = relations
    sources = Sources(files, units)
    return Frozen(
        sources + emulator(spec) if spec.emulate else sources,
        {key: (Choice(target(spec), plan.kernel, plan.reason),) for key, plan in plans.items()},
        {key: Workspace(_workspace(plan)) for key, plan in plans.items()},
    )


def plan_of(job: Job) -> Plan:
    """The kernel that is estimated to take the least time."""
    if job.form.algorithm not in ("auto", "direct"):
        raise ValueError(f"the CUDA target has no algorithm {job.form.algorithm!r}")
    if job.form.result == "bias":
        return Bias(job)
    choices: list[dense.Dense | sliding.Sliding] = [
        *dense.candidates(job),
        *sliding.candidates(job),
    ]
    if not (possible := [plan for plan in choices if prod(plan.grid.values()) < 2**31]):
        raise ValueError("the layer is too large for a GPU: a kernel would need 2^31 blocks")
    return min(possible, key=lambda plan: plan.cost)


def _kernel_headers(plan: Plan) -> list[str]:
    if isinstance(plan, dense.Dense):
        return ["mma.cuh" if plan.job.core.speed > 1 else "fma.cuh", "pipeline.cuh"]
    return ["cells.cuh" if isinstance(plan, sliding.Sliding) and plan.staged else "numbers.cuh"]


def _regions(plan: Plan) -> dict[str, _Region]:
    job, regions, start = plan.job, {}, 0
    sums = job.sums * plan.parts * (plan.parts > 1 or (job.copies and job.backward))
    for name, kind, meaning, size in (
        ("packed", "T", "the weight, laid out for the main kernel", plan.packed),
        ("alarms", "S", "1 for each share of it that is not finite", plan.alarms),
        ("padded", "T", "x with its padding", job.x.size * (job.copies and not job.backward)),
        ("sums", "S", "unrounded, one part after the other", sums),
    ):
        if size:
            end = start + size * (job.sum_bytes if kind == "S" else job.element_bytes)
            regions[name] = _Region(kind, meaning, size, start, end)
            start = round_up(end, machine.WORKSPACE_ALIGNMENT)
    return regions


def _workspace(plan: Plan) -> int:
    ends = [region.end for region in _regions(plan).values()]
    return max(ends) + machine.WORKSPACE_ALIGNMENT - 1 if ends else 0


def _operands(plan: Plan, biased: bool) -> dict[str, _Operand]:
    job, vectors = plan.job, set()
    if job.form.result == "bias":
        return {"g": _Operand(job.g.size, "an operand")}
    if isinstance(plan, dense.Dense):
        readings = {"g" if job.backward else "padded" if job.copies else "x": plan.source}
        readings["g" if plan.sums_pixels else "packed"] = plan.factor
        vectors = {role for role, it in readings.items() if it.access.startswith("VECTOR")}
    operands = {
        "x": _Operand(job.unpadded_x.size, "an operand", "x" in vectors),
        "w": _Operand(job.w.size, "the weight"),
        "g": _Operand(job.g.size, "an operand", "g" in vectors),
    }
    del operands[job.form.result]
    return operands | ({"bias": _Operand(job.image.channels, "the bias")} if biased else {})


def _source(spec: Spec, it: Pass, plan: Plan) -> str:
    job, result = plan.job, plan.job.form.result
    arrays = {"g": job.g} if result == "bias" else {"x": job.unpadded_x, "w": job.w, "g": job.g}
    regions = _regions(plan)
    headers = [f"kernels/{header}" for header in _kernel_headers(plan)] + ["launch/frozen.h"]
    helpers = (text.digits, text.in_order, text.numbered, text.offset, text.position, text.total)
    return render(
        "cuda/frozen/pass.cu.j2",
        spec,
        **{helper.__name__: helper for helper in helpers},
        product=prod,
        machine=machine,
        job=job,
        plan=plan,
        symbol=it.symbol,
        dtype=it.dtype,
        has_bias=it.biased,
        accumulates=it.accumulates,
        what=_WHAT[result],
        shown=arrays,
        result=arrays.get(result, Array(1, job.g.channels, (), False)),
        headers=headers + ["relations.h"] * job.copies,
        operands=_operands(plan, it.biased),
        regions=regions,
        has_sums="sums" in regions,
        blocks=prod(plan.grid.values()),
    )
