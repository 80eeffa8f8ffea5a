"""Translation units that hold plans as constants, each with the code that those name."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

from convgen.compiler.emit.cpu.catalogue import FAMILIES, KERNELS
from convgen.compiler.emit.cpu.frozen import planning
from convgen.compiler.emit.cpu.frozen.planning import Plan, Planner, Question
from convgen.compiler.emit.cpu.headers import Headers
from convgen.compiler.emit.cpu.machine import Machine, machines_of
from convgen.compiler.emit.cpu.needs import EVERY_WIDTH, Needs
from convgen.compiler.emit.formulas import describe
from convgen.compiler.emit.printers import c_functions
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.passes import Choice, Frozen, Pass, Workspace
from convgen.compiler.plan.spec import LEAST_FFT_TAPS, Spec

#: A pass is planned for each of these, and a call takes the first that is enough for its threads.
_THREADS = (1, 2, 4, 16, 64)

#: Nothing unwinds through a pass, and the tables for that are a tenth of a small library.
_FLAGS = ("-fno-asynchronous-unwind-tables",)

#: The relations that kernels call. Padding modes and transforms get all of them.
_WINDOW_RELATIONS = (
    *("input_position", "extent", "first_output", "last_output", "first_tap", "last_tap"),
    *("phase", "tap_period", "output_period"),
)


def freeze(spec: Spec, passes: Sequence[Pass]) -> Frozen:
    """The sources of `passes`, for each of the instruction sets of `spec`."""
    groups = dict(_by_planner(spec, passes))
    files: dict[str, str] = {}
    by_symbol: dict[str, dict[str, list[Plan]]] = {it.symbol: {} for it in passes}
    for planner, program in zip(groups, planning.programs(list(groups)), strict=True):
        general, family, machine = planner
        asked = _questions(groups[planner], machine, _THREADS)
        plans = [_widened(it, machine) for it in _distinct(planning.plans(program, asked))]
        files[f"src/{family}_{general.dims}d_{machine.name}.c"] = _unit(planner, plans)
        for plan in plans:
            by_symbol[plan.asked.owner.symbol].setdefault(machine.isa.name, []).append(plan)
    paths = sorted(files, key=lambda path: -len(files[path]))
    machines = machines_of(spec, "float32")
    files["src/dispatch.c"] = render(
        "cpu/frozen/dispatch.c.j2", spec, passes=passes, machines=machines
    )
    files["src/pass_call.h"] = render("interface/pass_call.h.j2", spec)
    return Frozen(
        Sources(files, tuple(Unit(path, _FLAGS) for path in (*paths, "src/dispatch.c"))),
        {
            symbol: tuple(Choice(isa, it[0].kernel, it[0].reason) for isa, it in by_isa.items())
            for symbol, by_isa in by_symbol.items()
        },
        {symbol: _workspace(by_isa.values()) for symbol, by_isa in by_symbol.items()},
    )


def _by_planner(spec: Spec, passes: Sequence[Pass]) -> Iterator[tuple[Planner, list[Pass]]]:
    """Passes of one rank, dtype and family share a planner and a unit, for each machine."""
    groups: dict[tuple[int, str, str], list[Pass]] = {}
    for each in passes:
        (family,) = (name for name, results in FAMILIES.items() if each.form.result in results)
        groups.setdefault((len(each.form.axes), each.dtype, family), []).append(each)
    for (dims, dtype, family), members in groups.items():
        algorithms = {each.form.algorithm for each in members} - {"direct"} or {"direct"}
        taps = max(math.prod(axis.taps for axis in each.form.axes) for each in members)
        for machine in machines_of(spec, dtype):
            # The general library under a name of its own, so that none of its names meets a user's.
            general = Spec(
                "conv",
                dims,
                dtypes=(dtype,),
                algorithm=min(algorithms) if len(algorithms) == 1 else "auto",
                isas=(machine.isa.name,),
                emulate=spec.emulate,
                fft=spec.fft and taps >= LEAST_FFT_TAPS,
            )
            yield Planner(general, family, machine), members


def _questions(passes: Sequence[Pass], machine: Machine, counts: Sequence[int]) -> list[Question]:
    return [
        Question(owner, accumulates, paired, threads)
        for owner in passes
        for accumulates in (False, True)[: 1 + owner.accumulates]
        for paired in (False, True)[: 1 + bool(machine.pairing)]
        for threads in counts[: 1 + sum(count < owner.most_threads for count in counts)]
    ]


def _distinct(plans: Iterable[Plan]) -> Iterator[Plan]:
    """Lists of plans by rising threads, without those that another can stand for."""

    def cuts(plan: Plan) -> object:
        return [(it.schedule | {"threads": 0}, it.layout) for it in plan.steps]

    for asked, group in groupby(plans, lambda plan: plan.asked._replace(threads=0)):
        rising = list(group)
        if not asked.paired or any(it.schedule["paired"] for it in rising[0].steps):
            yield from (a for a, b in pairwise(rising) if cuts(a) != cuts(b))
            yield rising[-1]


def _widened(plan: Plan, machine: Machine) -> Plan:
    """The plan for a weight in float32, if its pass has one. Most kernels read that as it lies."""
    owner = plan.asked.owner
    if not (owner.wide_weight and machine.half):
        return plan
    reads_elements = any(it.schedule["paired"] or it.stem == "unpacked" for it in plan.steps)
    narrows = reads_elements and owner.form.result in FAMILIES["data"]
    copy = narrows * 64 * math.ceil(2 * owner.form.elements["w"] / 64)
    steps = [replace(it, shared=it.shared + copy) for it in plan.steps]
    return replace(
        plan, value=plan.value | {"wide_weight": 1, "narrows": int(narrows)}, steps=steps
    )


def _workspace(by_isa: Iterable[Sequence[Plan]]) -> Workspace:
    lists = [list(it) for plans in by_isa for _, it in groupby(plans, lambda plan: plan.asked[:-1])]
    first = [step for plans in lists for step in plans[0].steps]
    steps = [step for it in lists for plan in it if plan.asked.threads > 1 for step in plan.steps]
    alone = max((it.shared + it.per_thread for it in first), default=0)
    shared = max((it.shared for it in steps), default=0)
    per_thread = max((it.per_thread for it in steps), default=0)
    most_threads = max((it.schedule["threads"] for it in steps), default=1)
    # A call that asks for several threads may get one, as without OpenMP, and then takes that plan.
    return Workspace(alone, max(shared, alone - 2 * per_thread), per_thread, most_threads)


def _needs(plans: Sequence[Plan]) -> Needs:
    """What some plans name between them."""
    steps = [step for plan in plans for step in plan.steps]
    # Only a value that is not finite leads past a step without a guard, so the next may be slow.
    usual = [
        step
        for plan in plans
        for number, step in enumerate(plan.steps)
        if number == 0 or plan.steps[number - 1].schedule["guarded"]
    ]
    stems, forms = {it.stem for it in steps}, [plan.asked.owner.form for plan in plans]
    transforms = not stems.isdisjoint(("winograd", "fft"))

    def widths(member: str, steps: Iterable[planning.Step]) -> set[int]:
        return {n for it in steps for n in EVERY_WIDTH if it.schedule["each"][member] >> n & 1}

    return Needs(
        frozen=True,
        planner=transforms,
        layouts=transforms or not stems.isdisjoint(("patches", "overlaps", "unpacked")),
        results={form.result for form in forms},
        guards=transforms,
        borders=any(plan.value["border"]["size"] for plan in plans),
        wide_weights=any("wide_weight" in plan.value for plan in plans),
        lookahead=transforms or any(it.schedule["lines"] for it in usual),
        pairs=any(it.schedule["paired"] for it in steps),
        strided=any(
            2 in (form.x_channels, form.g_channels) or form.axes[-1].stride > 1 for form in forms
        ),
        transposed_stores=transforms or not all(_stores_in_order(plan) for plan in plans),
        tile_widths=EVERY_WIDTH if "winograd" in stems else widths("tile_widths", usual),
        tile_rows=max((it.schedule["each"]["tile_rows"] or math.inf for it in usual), default=1),
        block_widths=widths("block_widths", steps),
    )


def _stores_in_order(plan: Plan) -> bool:
    """Whether a data pass has channels adjacent in its sums, as they are in its result."""
    form = plan.asked.owner.form
    last = {"x": form.x_last, "g": form.g_last}.get(form.result, False)
    return last and all(
        it.stem in ("dense", "depthwise", "stencil", "grouped") for it in plan.steps
    )


def _unit(planner: Planner, plans: Sequence[Plan]) -> str:
    general, family, machine = planner
    needs = _needs(plans)
    if not needs.pairs:
        machine = replace(machine, pairing=None)
    used = {step.stem for plan in plans for step in plan.steps}
    paths = [f"kernels/{family}/{stem}.h" for stem in KERNELS[family] if stem in used]
    includes = "".join(f'#include "{path}"\n' for path in (*paths, f"run/{family}.h"))
    constants: dict[tuple[str, str], str] = {}
    counts: Counter[str] = Counter()

    def constant(kind: str, value: object) -> str:
        key = kind, initializer(value)
        if key not in constants:
            counts[kind] += 1
            constants[key] = f"{kind}_{counts[kind]}"
        return constants[key]

    rows: dict[Pass, list[object]] = {}
    for plan in plans:
        steps = [
            (constant("schedule", it.schedule), constant(f"{it.stem}_layout", it.layout), it.kernel)
            for it in plan.steps
        ]
        row = {"plan": plan, "pass": constant("pass", plan.value), "steps": steps}
        rows.setdefault(plan.asked.owner, []).append(row)
    every_relation = needs.borders or needs.planner
    return render(
        "cpu/frozen/unit.c.j2",
        general,
        family=family,
        machine=machine,
        needs=needs,
        functions=[it for it in c_functions() if every_relation or it.name in _WINDOW_RELATIONS],
        names={it.name: it.name for it in c_functions()},
        code=Headers(general, machine, needs).amalgamated(includes),
        constants=constants,
        owners=rows,
        describe=describe,
    )


def initializer(value: Any) -> str:
    """C for numbers, lists and dictionaries. Zeros are left out.

    >>> initializer({"a": [1, 0], "b": 0, "c": {"a": 0}})
    '{.a = {1}}'
    """
    if isinstance(value, dict):
        spelled = {name: initializer(it) for name, it in value.items()}
        parts = [f".{name} = {it}" for name, it in spelled.items() if not _is_zero(it)]
    elif isinstance(value, list):
        parts = [initializer(it) for it in value]
        while len(parts) > 1 and _is_zero(parts[-1]):
            parts.pop()
    else:
        return repr(value)
    return "{" + (", ".join(parts) or "0") + "}"


def _is_zero(text: str) -> bool:
    return not text.strip("{}0.")
