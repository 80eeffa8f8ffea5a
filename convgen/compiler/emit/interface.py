"""The C interface that every target shares: the public header, and the checks behind it."""

from __future__ import annotations

from convgen.compiler.emit.printers import c_functions
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.symbolic.paddings import NAMED_PADDINGS

_PRIVATE_FILES = ("form.h", "relations.h", "geometry.h", "checks.h", "entry.c")


def interface(spec: Spec) -> Sources:
    """`<name>.h`, and the files of `src/` that lead from it to the two functions of `form.h`.

    >>> interface(Spec("conv2d", dims=2)).units
    (Unit(path='src/entry.c', flags=()),)
    """
    values = {
        "functions": c_functions(),
        "names": {f.name: _private_name(f.name, spec) for f in c_functions()},
        "named_paddings": {name: padding.calls for name, padding in NAMED_PADDINGS.items()},
        "fixed": _fixed_geometry(spec),
    }
    files = {
        f"src/{file}": render(f"interface/{file}.j2", spec, **values) for file in _PRIVATE_FILES
    }
    header = render("interface/public.h.j2", spec, **values)
    return Sources({f"{spec.name}.h": header, **files}, (Unit("src/entry.c"),))


def _fixed_geometry(spec: Spec) -> dict[str, tuple[int, ...]]:
    fields = {"kernel_size": spec.kernel_size, "stride": spec.stride, "dilation": spec.dilation}
    return {field: values for field, values in fields.items() if values is not None}


def _private_name(relation: str, spec: Spec) -> str:
    """A module named `transposed` exports `transposed_output_size`, so the relation gives way."""
    return f"{relation}_of_axis" if relation == f"{spec.name}_output_size" else relation
