"""The code that some plans need, going by their rehearsal.

A marked condition that had one outcome is decided, and a table loses the functions that were never
reached. A function that is then still needed, but was never entered, may be waiting for certain
values in the arrays. So it is left whole, and so is everything that it could call.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from convgen.compiler.emit.cpu.frozen.rehearsal import Trace
from convgen.compiler.emit.cutting.branches import MARK, decided
from convgen.compiler.emit.cutting.declarations import Declaration, needed, shake

#: Structs that serve many kernels, and are only ever filled by the names of their members.
_TRIMMED = ("caller", "estimate", "executor", "job", "layer", "pass", "schedule", "window")


def pruned(
    declarations: Sequence[Declaration], trace: Trace, roots: Collection[str]
) -> list[Declaration]:
    """What `roots` need of `declarations`."""
    unreached = (
        {it.names[0] for it in declarations if it.is_function} - trace.functions - set(roots)
    )
    cut = [_cut(it, trace, unreached) for it in declarations]
    whole: set[int] = set()
    while True:
        pairs = zip(declarations, cut, strict=True)
        current = [_cut(a, Trace(), set()) if id(a) in whole else b for a, b in pairs]
        kept = shake(current, roots, _TRIMMED)
        waiting = unreached.intersection(name for it in kept if it.is_function for name in it.names)
        before, whole = whole, whole | set(map(id, needed(declarations, waiting)))
        if whole == before:
            return kept


def _cut(declaration: Declaration, trace: Trace, unreached: set[str]) -> Declaration:
    if declaration.is_function:
        name, outcomes = declaration.names[0], []
        for mark in range(len(MARK.findall(declaration.code))):
            seen = [outcome for outcome in (False, True) if (name, mark, outcome) in trace.outcomes]
            outcomes.append(seen[0] if len(seen) == 1 else None)
        return declaration.with_text(decided(declaration.text, outcomes))
    if re.search(r"\] = \{", declaration.code) and unreached & declaration.mentions:
        return declaration.with_text(_table_without(declaration.text, unreached))
    return declaration


def _table_without(text: str, functions: set[str]) -> str:
    head, brace, entries = text.partition("] = {")
    entries = re.sub(r"\w+", lambda word: "NULL" if word[0] in functions else word[0], entries)
    entries = re.sub(r"\[\d+\] = NULL(?:, )?", "", entries)
    entries = re.sub(r" *(?:\[\d+\])+ = \{[NUL, ]*\},\n", "", entries).replace(", }", "}")
    return head + brace + (entries if re.search(r"\w", entries) else "0};\n")
