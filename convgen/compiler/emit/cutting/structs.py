"""The members of C structs, and initializers for them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from convgen.compiler.emit.cutting.declarations import Declaration, closing, outermost


class Member(NamedTuple):
    """`rank` counts its array's dimensions."""

    type: str
    name: str
    rank: int


def structs_of(declarations: Iterable[Declaration]) -> dict[str, list[Member]]:
    """The members of each struct without pointers, by every name that C has for its type."""
    structs: dict[str, list[Member]] = {}
    for declaration in declarations:
        code = "" if declaration.is_function else declaration.code.strip()
        for head in re.finditer(r"\b(struct \w+) \{", code):
            body = outermost(code[head.end() : closing(code, head.end() - 1) - 1])
            if "*" not in body and "(" not in body:
                structs[head[1]] = [it for line in body.split(";")[:-1] for it in _members(line)]
        alias = re.fullmatch(r"typedef ((?:struct )?\w+)(?: \{\})? (\w+);", outermost(code))
        if alias and alias[1] in structs:
            structs[alias[2]] = structs[alias[1]]
    return structs


def _members(line: str) -> list[Member]:
    parts = re.fullmatch(r"(.*?)(?: \{\})? (\w+(?:\[\])*(?:,\s*\w+(?:\[\])*)*)", line.strip())
    if parts is None:
        raise ValueError(f"cannot read the members {line.strip()!r}")
    names = [name.strip() for name in parts[2].split(",")]
    return [Member(parts[1], name.replace("[]", ""), name.count("[")) for name in names]


def initializer(value: Any, members: Collection[str]) -> str:
    """C for numbers, lists and dictionaries. Zeros are left out, and so is all but `members`.

    >>> initializer({"a": [1, 0], "b": 0, "c": 2, "d": {"a": 0}}, {"a", "b", "d"})
    '{.a = {1}}'
    """
    if isinstance(value, dict):
        spelled = {name: initializer(it, members) for name, it in value.items() if name in members}
        parts = [f".{name} = {it}" for name, it in spelled.items() if not _is_zero(it)]
    elif isinstance(value, list):
        parts = [initializer(it, members) for it in value]
        while len(parts) > 1 and _is_zero(parts[-1]):
            parts.pop()
    else:
        return repr(value)
    return "{" + (", ".join(parts) or "0") + "}"


def _is_zero(text: str) -> bool:
    return not text.strip("{}0.")
