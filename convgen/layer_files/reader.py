"""Reading a JSON file of layers, as people save one."""

from __future__ import annotations

import json
import sys
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from convgen.layer_files import foreign_keys
from convgen.layer_files.foreign_keys import plain
from convgen.layer_files.layer import Layer, family_of
from convgen.runtime.arguments import Shape

_KEYS = (*(field.name for field in fields(Layer)), "output_size")
_EXAMPLE = '[{"input": [8, 64, 56, 56], "weight": [64, 64, 3, 3], "padding": 1}]'


def read_layers(path: Path) -> list[Layer]:
    """The layers of a file. Only `input` and `weight` have no default."""
    entries, beside = _read_json(path), {}
    if isinstance(entries, dict):
        entries, beside = (
            (entries.pop("layers"), entries) if "layers" in entries else ([entries], {})
        )
    if not isinstance(entries, list) or not entries:
        raise ValueError(f"{path} must hold a list of layers, such as {_EXAMPLE}")
    layers = []
    for number, entry in enumerate(entries, 1):
        try:
            layers.append(_layer(entry, f"layer-{number}"))
            foreign_keys.check("", beside, layers[-1])
        except (TypeError, ValueError, RecursionError) as error:
            named = f" ({entry['name']})" if isinstance(entry, dict) and "name" in entry else ""
            raise ValueError(f"{path}, layer {number}{named}: {error}") from None
    return layers


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ValueError(
            f"cannot read {path}: byte {error.start} is not valid {error.encoding.upper()}. "
            "Save the file as UTF-8 or UTF-16"
        ) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        rest = error.doc[error.pos :].partition("\n")[0].strip()
        found = f"found {rest[:30]!r}" if rest else "the text ends there"
        raise ValueError(
            f"{path} is not JSON at {where}: {error.msg}, but {found}. A file looks like "
            f"{_EXAMPLE}, with no comments and no comma after a last entry"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"a layer gives {key!r} twice")
    return dict(pairs)


def _layer(entry: object, default_name: str) -> Layer:
    if not isinstance(entry, dict):
        raise TypeError(f"expected an object as in {_EXAMPLE}, got {json.dumps(entry)}")
    spelled = _without_repeats([(_our_spelling(key), value) for key, value in entry.items()])
    given = {key: value for key, value in spelled.items() if value is not None}
    input_shape, weight_shape = _shape(given, "input"), _shape(given, "weight")
    if len(input_shape) != len(weight_shape):
        raise ValueError(
            f"input {list(input_shape)} must have as many axes as weight {list(weight_shape)}, "
            "the batch first"
        )
    transposed = given.get("transposed", False)
    if transposed not in (False, True):
        raise ValueError(f"transposed must be true or false, got {json.dumps(transposed)}")
    dims = len(weight_shape) - 2
    layer = Layer(
        name=_text(given.get("name", "")) or default_name,
        family="",
        input=input_shape,
        weight=weight_shape,
        stride=_per_axis("stride", given.get("stride", 1), dims),
        padding=(0,) * dims,
        dilation=_per_axis("dilation", given.get("dilation", 1), dims),
        output_padding=_per_axis("output_padding", given.get("output_padding", 0), dims),
        groups=_integer("groups", given.get("groups", 1)),
        transposed=bool(transposed),
        padding_mode=plain(str(given.get("padding_mode", "zeros"))),
    )
    if any(layer.output_padding) and not transposed:
        raise ValueError('output_padding needs "transposed": true')
    size = _per_axis("output_size", given["output_size"], dims) if "output_size" in given else None
    layer = layer.with_padding(_padding(given.get("padding", 0), dims), size)
    for key, value in given.items():
        if key not in _KEYS:
            _ignore(key, value, layer)
    return replace(layer, family=_text(given.get("family", "")) or family_of(layer))


def _our_spelling(key: str) -> str:
    """`Padding mode` is our key. `_padding` is not: people comment a key out that way."""
    return plain(key) if plain(key) in _KEYS and key.strip()[:1].isalpha() else key


def _ignore(key: str, value: object, layer: Layer) -> None:
    foreign_keys.check(key, value, layer)
    _note_ignored(key)


@cache
def _note_ignored(key: str) -> None:
    print(f"Ignoring the key {key!r}; a layer has {', '.join(_KEYS)}.", file=sys.stderr)


def _text(value: object) -> str:
    return "".join(filter(str.isprintable, str(value))).strip()


def _shape(entry: dict[str, Any], key: str) -> Shape:
    if key not in entry:
        raise ValueError(f"{key!r} is missing; a file looks like {_EXAMPLE}")
    value = entry[key]
    shape = tuple(_integer(key, size) for size in value) if isinstance(value, list) else ()
    if len(shape) < 3 or min(shape) < 1:
        raise ValueError(f"{key} must list three or more positive sizes, got {json.dumps(value)}")
    return shape


def _per_axis(key: str, value: object, dims: int) -> Shape:
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, dims):
        raise ValueError(f"{key} must be one integer or {dims}, got {json.dumps(value)}")
    return tuple(_integer(key, item) for item in values) * (dims // len(values))


def _padding(value: object, dims: int) -> object:
    """A name, or for each axis an integer or a pair. `Conv` checks the rest."""
    if isinstance(value, str) and value.strip()[:1].isalpha():
        return plain(value)
    widths = [
        [_integer("padding", side) for side in each]
        if isinstance(each, list)
        else _integer("padding", each)
        for each in (value if isinstance(value, list) else [value])
    ]
    if len(widths) not in (1, dims):
        raise ValueError(
            f"padding must be one integer or {dims}, or a name, got {json.dumps(value)}. "
            f"Uneven padding is a [before, after] pair for each axis, such as {[[2, 0]] * dims}"
        )
    return widths * (dims // len(widths))


def _integer(key: str, value: object) -> int:
    """Spreadsheets export 3 as 3.0 or as "3"."""
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    raise ValueError(f"{key} takes whole numbers, got {json.dumps(value)}")
