"""Our own layers, and choosing some by name and family."""

from __future__ import annotations

from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from convgen.layer_files.layer import Layer
from convgen.layer_files.reader import read_layers

STANDARD = Path(__file__).with_name("layers.json")

#: Families that run only when they are asked for, each from the file of its name.
OPTIONAL_FAMILIES = ("cliffs", "large", "small")


def our_layers(families: Container[str] = ()) -> list[Layer]:
    """The standard layers, and those of the optional families that are among `families`."""
    optional = [STANDARD.with_stem(family) for family in OPTIONAL_FAMILIES if family in families]
    return [layer for path in (STANDARD, *optional) for layer in read_layers(path)]


def select(layers: Sequence[Layer], names: Sequence[str], families: Sequence[str]) -> list[Layer]:
    """The layers that match one of `names` (a name, a part or a pattern) and one of `families`."""
    known = list(dict.fromkeys(layer.family for layer in layers))
    for family in families:
        if family not in known:
            raise ValueError(f"no layer is of family {family!r}; there are {', '.join(known)}")
    named = {layer for name in names for layer in _named(layers, name)}
    chosen = [
        layer
        for layer in layers
        if (not names or layer in named) and (not families or layer.family in families)
    ]
    if not chosen:
        raise ValueError("no layer matches both --layer and --family")
    return chosen


def _named(layers: Sequence[Layer], name: str) -> list[Layer]:
    found = (
        [layer for layer in layers if layer.name == name]
        or [layer for layer in layers if fnmatchcase(layer.name, name)]
        or [layer for layer in layers if name in layer.name]
    )
    if not found:
        known = ", ".join(layer.name for layer in layers)
        raise ValueError(f"no layer matches {name!r}; there are {known}")
    return found
