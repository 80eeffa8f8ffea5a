"""Translation units that hold plans as constants, each with just the code that those need."""

from __future__ import annotations

import math
import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

from convgen.compiler.emit.cpu.catalogue import FAMILIES
from convgen.compiler.emit.cpu.frozen.pruning import pruned
from convgen.compiler.emit.cpu.frozen.rehearsal import Plan, Rehearsal
from convgen.compiler.emit.cpu.headers import Headers
from convgen.compiler.emit.cpu.machine import machines_of
from convgen.compiler.emit.cpu.units import KERNEL
from convgen.compiler.emit.cutting.declarations import Declaration, joined, split
from convgen.compiler.emit.cutting.structs import initializer
from convgen.compiler.emit.formulas import describe
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.passes import Choice, Frozen, Pass, Workspace
from convgen.compiler.plan.spec import LEAST_FFT_TAPS, Spec
from convgen.compiler.toolchain import host

#: A pass is planned for each of these, and a call takes the first that is enough for its threads.
_THREADS = (1, 2, 4, 16, 64)

#: A pass that is alone in its unit has its plan folded into the code, which shows in a short one.
#: But each such unit takes a second to build, so a library with many short passes has none.
_SHORT_MULTIPLICATIONS, _MOST_ALONE = 1 << 19, 16

#: Nothing unwinds through a pass, and the tables for that are a tenth of a small library.
_FLAGS = ("-fno-asynchronous-unwind-tables",)

#: What the code reads of a job, and could read from a constant.
_JOB_MEMBER = r"(?<![\w>.])(?!p->)\w+(?:(?:->|\.)job)?(?:->|\.){}\b(?! =)"


@dataclass(frozen=True)
class _Constant:
    type: str
    name: str
    value: str

    @property
    def member(self) -> str:
        """The member of a job that points to it."""
        return self.type.rpartition("_")[2]

    @property
    def definition(self) -> str:
        line = f"static const {self.type} {self.name} = {self.value};".replace(" = ", "~=~")
        lines = textwrap.fill(line, 128, subsequent_indent="    ", break_on_hyphens=False)
        return lines.replace("~", " ")


def freeze(spec: Spec, passes: Sequence[Pass]) -> Frozen:
    """The sources of `passes`, for each of the instruction sets of `spec`."""
    rehearsals = list(_rehearsals(spec, passes))
    short = [it for it in passes if it.form.multiplications <= _SHORT_MULTIPLICATIONS]
    alone = set(short if len(short) <= _MOST_ALONE else ())
    files: dict[str, str] = {}
    plans: dict[str, dict[str, list[Plan]]] = {it.symbol: {} for it in passes}
    with (
        tempfile.TemporaryDirectory(prefix="convgen-") as temporary,
        ThreadPoolExecutor(host.cores()) as pool,
    ):
        compiled = [
            pool.submit(it.compile, it.source(), Path(tempfile.mkdtemp(dir=temporary)))
            for it in rehearsals
        ]
        for rehearsal, done in zip(rehearsals, compiled, strict=True):
            done.result()
            machine, dims = rehearsal.headers.machine, rehearsal.headers.spec.dims
            units: dict[str, list[Plan]] = {}
            for plan in _distinct(rehearsal.plans(_THREADS if spec.openmp else (1,))):
                shared = f"{rehearsal.family}_{dims}d_{machine.name}"
                own = f"{plan.asked.owner.symbol.removeprefix(spec.name + '_')}_{machine.isa.name}"
                units.setdefault(own if plan.asked.owner in alone else shared, []).append(plan)
                plans[plan.asked.owner.symbol].setdefault(machine.isa.name, []).append(plan)
            files |= {f"src/{name}.c": _unit(spec, rehearsal, it) for name, it in units.items()}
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
            for symbol, by_isa in plans.items()
        },
        {symbol: _workspace(by_isa.values()) for symbol, by_isa in plans.items()},
    )


def _rehearsals(spec: Spec, passes: Sequence[Pass]) -> Iterator[Rehearsal]:
    groups: dict[tuple[int, str, str], list[Pass]] = {}
    for each in passes:
        (family,) = (name for name, results in FAMILIES.items() if each.form.result in results)
        groups.setdefault((len(each.form.axes), each.dtype, family), []).append(each)
    for (dims, dtype, family), members in groups.items():
        # The general library under a name of its own, so that none of its names meets a user's.
        algorithms = {each.form.algorithm for each in members} - {"direct"} or {"direct"}
        taps = max(math.prod(axis.taps for axis in each.form.axes) for each in members)
        general = Spec(
            "conv",
            dims,
            dtypes=(dtype,),
            algorithm=algorithms.pop() if len(algorithms) == 1 else "auto",
            isas=spec.isas,
            fft=spec.fft and taps >= LEAST_FFT_TAPS,
        )
        for machine in machines_of(spec, dtype):
            yield Rehearsal(Headers(general, machine), family, members)


def _distinct(plans: Sequence[Plan]) -> Iterator[Plan]:
    """Lists of plans by rising threads, without those that another can stand for."""

    def cuts(plan: Plan) -> object:
        return [(it["schedule"] | {"threads": 0}, it["layout"]) for it in plan.steps]

    for asked, group in groupby(plans, lambda plan: plan.asked._replace(threads=0)):
        rising = list(group)
        if not asked.paired or any(it["schedule"]["paired"] for it in rising[0].steps):
            yield from (a for a, b in pairwise(rising) if cuts(a) != cuts(b))
            yield rising[-1]


def _workspace(by_isa: Iterable[Sequence[Plan]]) -> Workspace:
    lists = [list(it) for plans in by_isa for _, it in groupby(plans, lambda plan: plan.asked[:-1])]
    first = [step for plans in lists for step in plans[0].steps]
    steps = [step for it in lists for plan in it if plan.asked.threads > 1 for step in plan.steps]
    alone = max((it["shared"] + it["per_thread"] for it in first), default=0)
    shared = max((it["shared"] for it in steps), default=0)
    per_thread = max((it["per_thread"] for it in steps), default=0)
    most_threads = max((it["schedule"]["threads"] for it in steps), default=1)
    # A call that asks for several threads may get one, as without OpenMP, and then takes that plan.
    return Workspace(alone, max(shared, alone - 2 * per_thread), per_thread, most_threads)


def _unit(spec: Spec, rehearsal: Rehearsal, plans: Sequence[Plan]) -> str:
    owners = list(dict.fromkeys(plan.asked.owner for plan in plans))
    values = {"family": rehearsal.family, "machine": rehearsal.headers.machine}
    runner = render("cpu/frozen/run.h.j2", spec, **values)
    steps = [step for plan in plans for step in plan.steps]
    roots = {
        "run_plan",
        *(it["executor"] for it in steps),
        *(f"{it['stem']}_layout" for it in steps),
    }
    roots |= {"pairs_pay" for plan in plans if plan.asked.paired}
    library = (it for it in rehearsal.declarations if it.file and not KERNEL.search(it.text))
    code = pruned([*library, *split("run.h", runner)], rehearsal.trace(plans), roots)

    members = frozenset().union(*(it.members_read for it in code))
    constants: dict[tuple[str, str], _Constant] = {}

    def constant(kind: str, value: object) -> str:
        text = initializer(value, members)
        name = f"{kind}_{1 + sum(it.type == kind for it in constants.values())}"
        return constants.setdefault((kind, text), _Constant(kind, name, text)).name

    rows = [
        {
            "plan": plan,
            "pass": constant("pass", plan.layer),
            "steps": [
                (
                    constant("schedule", it["schedule"]),
                    constant(f"{it['stem']}_layout", it["layout"]),
                    it["executor"],
                )
                for it in plan.steps
            ],
        }
        for plan in plans
    ]
    if len({initializer(plan.layer["layer"], members) for plan in plans}) == 1:
        constant("layer", plans[0].layer["layer"])
    return render(
        "cpu/frozen/unit.c.j2",
        spec,
        owners={
            owner: [rows[n] for n, it in enumerate(plans) if it.asked.owner == owner]
            for owner in owners
        },
        describe=describe,
        folds=len(owners) == 1 and owners[0].form.multiplications <= _SHORT_MULTIPLICATIONS,
        code=joined(_with_constants(code, list(constants.values()))),
        **values,
    )


def _with_constants(
    code: Sequence[Declaration], constants: Sequence[_Constant]
) -> Iterator[Declaration]:
    """Each constant follows its type. If it is all that a job can point to, the code names it."""
    kernels = "".join(it.code for it in code if it.file.startswith("kernels/"))
    folded: list[_Constant] = []
    for declaration in code:
        text = declaration.text
        for it in folded if declaration.is_function and declaration.file != "run/pass.h" else ():
            if it.member != "layout" or it.type in text:
                found = _JOB_MEMBER.format(it.member)
                text = re.sub(found, f"&{it.name}", re.sub(found + "->", f"{it.name}.", text))
        yield declaration.with_text(text)
        for it in constants:
            if it.type in declaration.names and declaration.code.lstrip().startswith("typedef"):
                yield Declaration(declaration.file, f"\n{it.definition}\n")
                is_alone = [other.member for other in constants].count(it.member) == 1
                # A kernel that derives another layer or schedule must read what it is given.
                derived = re.search(rf"[.>]{it.member} =|\b{it.member} \w+ ?[=;,\[]", kernels)
                if is_alone and it.type != "pass" and not derived:
                    folded.append(it)
