"""The units of a general library, which plan each problem that they are given."""

from __future__ import annotations

import posixpath
import zlib

from convgen.compiler.emit.cpu.catalogue import FAMILIES, kernel_names, needs_of
from convgen.compiler.emit.cpu.headers import Headers, guarded
from convgen.compiler.emit.cpu.machine import Machine, machines_of
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec


def kernels(spec: Spec) -> Sources:
    """The sources that define the functions of `form.h` for the CPU."""
    families = [family for family, results in FAMILIES.items() if spec.results & set(results)]
    by_dtype = {dtype: machines_of(spec, dtype) for dtype in spec.kernel_dtypes}
    machines = [machine for group in by_dtype.values() for machine in group]
    files = {"dispatch.c": render("cpu/dispatch.c.j2", spec, families=families, machines=by_dtype)}
    users: dict[str, list[Machine]] = {}
    units = []
    for machine in machines:
        headers = Headers(spec, machine, needs_of(spec, machine))
        for family in families:
            units.append(f"{family}_{machine.name}.c")
            text = files[units[-1]] = _unit(spec, family, machine, len(machines) > 1)
            for path in headers.included_by(text):
                placed = path
                if len(machines) > 1 and path.startswith("micro/"):
                    users.setdefault(path, []).append(machine)
                    placed = path.replace("/", f"/{machine.name}/")
                files[placed] = guarded(headers[path], placed, spec)
    files |= _selectors(spec, users)
    paths = (*sorted(units, key=lambda path: path.partition("_")[0]), "dispatch.c")
    return Sources(
        {f"src/{path}": text for path, text in files.items()},
        tuple(Unit(f"src/{path}") for path in paths),
    )


def _unit(spec: Spec, family: str, machine: Machine, several_machines: bool) -> str:
    return render(
        "cpu/unit.c.j2",
        spec,
        family=family,
        machine=machine,
        kernels=kernel_names(spec, family, machine),
        several_machines=several_machines,
        mark=zlib.crc32(repr((spec, family, machine)).encode()) | 1,
    )


def _selectors(spec: Spec, users: dict[str, list[Machine]]) -> dict[str, str]:
    """Headers in `micro/` that lead to the including unit's own machine."""
    return {
        path: render(
            "cpu/micro/selector.j2", spec, file=posixpath.basename(path), machines=machines
        )
        for path, machines in users.items()
    }
