"""Rendering templates, and what a target hands to the toolchain."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import jinja2

from convgen.compiler import paths
from convgen.compiler.plan.spec import Spec
from convgen.runtime.names import DTYPE_SUFFIXES


@dataclass(frozen=True)
class Unit:
    """One translation unit: its path among the files, and the flags that only it needs."""

    path: str
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sources:
    """Rendered text by path within the module's folder, and which of it to compile."""

    files: Mapping[str, str]
    units: tuple[Unit, ...] = ()

    def __add__(self, other: Sources) -> Sources:
        return Sources({**self.files, **other.files}, self.units + other.units)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(paths.templates()),
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, spec: Spec, **values: object) -> str:
    """Render `templates/<template>`. Every template sees `spec`, `name`, `NAME` and `suffixes`."""
    common = {
        "spec": spec,
        "name": spec.name,
        "NAME": spec.name.upper(),
        "suffixes": DTYPE_SUFFIXES,
    }
    return _environment().get_template(template).render(common | values)
