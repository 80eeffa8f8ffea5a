"""The CPU target: C with OpenMP and GCC's vector extensions.

There is one translation unit per element type, instruction set and family of passes. It is a list
of includes: the machine's register-level code, then planning and loops that all machines share.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from convgen.compiler.emit.cpu import shuffles
from convgen.compiler.emit.cpu.codelets import OUTPUTS, TAPS, codelets, gains, magnifications
from convgen.compiler.emit.cpu.machine import Machine
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.isa import ISAS
from convgen.compiler.plan.spec import Spec

__all__ = ["kernels"]

_CORE = (
    "layer",
    "sums",
    "move",
    "window",
    "lookahead",
    "multiply",
    "schedule",
    "phases",
    "regions",
    "lanes",
    "strips",
    "borders",
)
_WINOGRAD = (
    "transform",
    "codelets",
    "errors",
    "tiling",
    "sample",
    "guard",
    "trial",
    "boxes",
    "sharing",
)
_MAX_WINOGRAD_DIMS = 3


@dataclass(frozen=True)
class Family:
    """Passes that share their kernels."""

    name: str
    results: tuple[str, ...]
    engines: tuple[str, ...]
    register_code: tuple[str, ...]
    support: tuple[str, ...]
    transforms: tuple[str, ...]


FAMILIES = (
    Family(
        "gather",
        results=("g", "x"),
        engines=(
            "dense",
            "planar",
            "patches",
            "overlaps",
            "depthwise",
            "stencil",
            "grouped",
            "winograd",
        ),
        register_code=("slides", "stencils", "quads"),
        support=("gather/results", "gather/panels", "gather/fold", "gather/strips"),
        transforms=("spread_source", "spread_filter", "collect_result"),
    ),
    Family(
        "weight",
        results=("w", "bias"),
        engines=(
            "dense",
            "unfolded",
            "planar",
            "depthwise",
            "stencil",
            "grouped",
            "winograd",
            "bias",
        ),
        register_code=("tap_sums", "stencils", "quad_sums", "dots"),
        support=("weight/splits", "weight/strips"),
        transforms=("spread_source", "collect_filter", "spread_result"),
    ),
)


def _engines(spec: Spec, family: Family) -> list[str]:
    """The kernels that the planner chooses from; the first can run any problem."""
    winograd = spec.dims <= _MAX_WINOGRAD_DIMS and spec.algorithm != "direct"
    return [engine for engine in family.engines if winograd or engine != "winograd"]


def _winograd_files(spec: Spec, family: Family) -> dict[str, str]:
    """What the family's Winograd kernels are made of, in order."""
    distinct, table = codelets(family.transforms)
    values = {
        "codelets": distinct,
        "table": table,
        "magnifications": magnifications(),
        "gains": gains(family.transforms),
        "outputs": OUTPUTS,
        "taps": TAPS,
    }
    names = {"codelets": f"{family.name}_codelets", "guard": f"{family.name}_guard"}
    files = {
        f"winograd/{names.get(stem, stem)}.h": render(
            f"cpu/run/winograd/{stem}.h.j2", spec, **values
        )
        for stem in _WINOGRAD
    }
    return files | {f"{family.name}/audit.h": render(f"cpu/run/{family.name}/audit.h.j2", spec)}


def _shared_files(spec: Spec, family: Family) -> dict[str, str]:
    """What the family's units include after their machine's code, in order."""
    engines = _engines(spec, family)

    def rendered(stems: Iterable[str]) -> dict[str, str]:
        return {f"{stem}.h": render(f"cpu/{stem}.h.j2", spec, engines=engines) for stem in stems}

    return (
        rendered(f"run/{stem}" for stem in _CORE)
        | rendered(["plan/choose"])
        | (_winograd_files(spec, family) if "winograd" in engines else {})
        | rendered(f"run/{stem}" for stem in family.support)
        | rendered(f"run/{family.name}/{stem}" for stem in (*engines, "passes"))
    )


def _machine_files(spec: Spec, family: Family, machine: Machine) -> dict[str, str]:
    part = 16 // machine.real_bytes
    network, columns = shuffles.transposition(machine.lanes, part)
    values = {
        "machine": machine,
        "family": family.name,
        "patterns": shuffles.patterns(machine.lanes, part),
        "network": network,
        "columns": columns,
        "blocks": machine.tap_blocks(*(spec.kernel_size or ())[-1:]),
    }
    stems = {stem: stem for stem in ("vector", "fetcher", "elements", "transpose", "tiles")}
    stems |= {f"{family.name}_{stem}": stem for stem in family.register_code}
    return {
        f"{machine.name}/{file}.h": render(f"cpu/micro/{stem}.h.j2", spec, **values)
        for file, stem in stems.items()
    }


def kernels(spec: Spec) -> Sources:
    """The sources that define the functions of `form.h` for the CPU."""
    families = [family for family in FAMILIES if spec.results & set(family.results)]
    isas = [isa for isa in ISAS.values() if isa.name in spec.isas]
    machines = {dtype: [Machine(dtype, isa) for isa in isas] for dtype in spec.kernel_dtypes}
    files = {"dispatch.c": render("cpu/dispatch.c.j2", spec, families=families, machines=machines)}
    units = []
    for family in families:
        shared = _shared_files(spec, family)
        for machine in (machine for group in machines.values() for machine in group):
            included = _machine_files(spec, family, machine) | shared
            path = f"{family.name}_{machine.name}.c"
            files |= included
            values = {"includes": list(included), "guards": "winograd" in _engines(spec, family)}
            files[path] = render("cpu/unit.c.j2", spec, family=family, machine=machine, **values)
            units.append(Unit(f"src/{path}", machine.isa.flags))
    return Sources(
        {f"src/{path}": text for path, text in files.items()}, (*units, Unit("src/dispatch.c"))
    )
