"""`manifest.json`: what a library's folder holds, for the runtime and for rebuilding."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict

from convgen.compiler.plan.spec import Spec

FILE = "manifest.json"

#: Raised only when an older runtime would misread a folder. Adding a field does not raise it.
FORMAT = 1


def manifest(spec: Spec, **more: object) -> str:
    """The manifest's text: the format, the fields of `spec`, and `more`."""
    fields = {"format": FORMAT, "generator": "convgen", **asdict(spec), **more}
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def digest(data: bytes) -> str:
    """What a manifest records of a file, so that a rebuild can tell if a user has replaced it."""
    return hashlib.sha256(data).hexdigest()
