"""`manifest.json`: what a library's folder holds, for the runtime and for rebuilding."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict

from convgen.compiler.plan.spec import Spec
from convgen.runtime.library import PARSED_DECLARATIONS

FILE = "manifest.json"

#: Raised only when an older runtime would misread a folder. Adding a field does not raise it.
FORMAT = 1


def manifest(spec: Spec, **more: object) -> str:
    """The manifest's text: the format, the fields of `spec`, and `more`."""
    fields = {"format": FORMAT, "generator": "convgen", **asdict(spec), **more}
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def listing(spec: Spec, rendered: Iterable[str], data: Mapping[str, bytes]) -> str:
    """A module's manifest, which also tells what a rebuild may replace."""
    more = {"digests": {name: digest(content) for name, content in data.items()}} if data else {}
    return manifest(spec, files=sorted(all_files(spec, [*rendered, *data])), **more)


def all_files(spec: Spec, rendered: Iterable[str]) -> set[str]:
    """Every file of a module: the rendered ones, and those that compiling adds."""
    return {*rendered, FILE, spec.library, spec.archive, PARSED_DECLARATIONS}


def digest(data: bytes) -> str:
    """What a manifest records of a file, so that a rebuild can tell if a user has replaced it."""
    return hashlib.sha256(data).hexdigest()
