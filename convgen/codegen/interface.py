"""The C interface that every target shares."""

from __future__ import annotations

from convgen.codegen.printers import c_functions
from convgen.codegen.rendering import Sources, render
from convgen.spec import Spec


def interface(spec: Spec) -> Sources:
    """The public header, and the checks between it and a target's kernels."""
    names = {function.name: function.name for function in c_functions()}
    return Sources(
        {
            f"{spec.name}.h": render("shared/public.h.j2", spec),
            "src/form.h": render("shared/form.h.j2", spec),
            "src/relations.h": render(
                "shared/relations.h.j2", spec, functions=c_functions(), names=names
            ),
        }
    )
