"""The keys of a layer file that are not ours: remarks and measurements, or another tool's geometry.

Ignoring the latter would measure another layer than the one that was meant, unless it only
repeats what our own keys say.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Sequence

from convgen.layer_files.layer import Layer
from convgen.runtime.layer import PADDING_NAMES

#: Our key for what a foreign key is about, by the foreign key's words. The first match counts.
_SUBJECTS = {
    r"(^|_)(time|[mun]s|seconds|g?flops|bytes|share|notes?|comments?|id)(_|$)": None,
    r"(^|_)out(put)?_?pad|^adj$": "output_padding",
    r"^out(put)?(_shape|_size)?$": "output_size",
    r"(^|_)(auto|zero)?(pad(ding)?s?|crop(ping)?|border|boundary|causal)(_|$)": "padding",
    r"^(p[dhw]?|pad[dhwxyz]|same|mode)$": "padding",
    r"strid|subsampl|^(step|s[dhw]?)$": "stride",
    r"dilat|atrous|^(rates?|d[dhw])$": "dilation",
    r"^((n|num|feature)_?)?groups?(_count)?$|^depthwise$": "groups",
    r"transpos|deconv|^((op|layer|conv)_)?(op|type|kind|class)$": "transposed",
    r"^(kernel|k)(_?(size|shape|[dhw]))?$|^filter_(size|shape)$|^out(put)?_channels$": "weight",
    r"^(batch(_size)?|in(put)?_channels)$": "input",
}
_MISSPELLABLE = ("stride", "padding", "dilation", "groups", "transposed", "output_padding")
_ONE_SIDE = r"(_|^(pad|[spdk]))([dhwxyz]|depth|height|width|left|right|top|bottom|begin|end)$"

_NAMES = {name: name for name in PADDING_NAMES} | {"same_upper": "same", "half": "same"}
_MODES = {
    "zeros": ("zeros", "zero", "constant"),
    "reflect": ("reflect", "reflection", "mirror"),
    "replicate": ("replicate", "replication", "edge", "nearest"),
    "circular": ("circular", "wrap", "periodic"),
    "symmetric": ("symmetric",),
}


def plain(text: str) -> str:
    """A key or a name in lower case, with underscores between its words.

    >>> plain("paddingMode"), plain(" SAME-LOWER ")
    ('padding_mode', 'same_lower')
    """
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).lower()


def check(key: str, value: object, layer: Layer) -> None:
    """Refuse a key that `layer` would be wrong to ignore."""
    word = plain(key)
    misspelt = next(iter(difflib.get_close_matches(word, _MISSPELLABLE, 1, cutoff=0.8)), None)
    subject = next((ours for rule, ours in _SUBJECTS.items() if re.search(rule, word)), misspelt)
    if subject is None:
        for inner in value.items() if isinstance(value, dict) else ():
            check(*inner, layer)
    elif (misspelt not in (None, word) and _numbers(value)) or not _agrees(
        subject, word, value, layer
    ):
        hint = (
            ', as a number, a [before, after] pair for each axis or a name, and "padding_mode"'
            if subject == "padding"
            else ""
        )
        raise ValueError(
            f"unknown key {key!r}: its value {json.dumps(value)} describes the geometry, so it "
            f'cannot be ignored. Remove it, and say that in the layer with "{subject}"{hint}'
        )


def _agrees(subject: str, word: str, value: object, layer: Layer) -> bool:
    """Whether a value says nothing about `subject`, or what the layer has anyway."""
    numbers = _numbers(value)
    if subject == "transposed":
        if isinstance(value, str) and re.search("transpos|deconv|^true$|^yes$", value.lower()):
            return layer.transposed
        return not re.search("transp|deconv", word) or numbers in ([], [layer.transposed])
    if subject == "padding" and (isinstance(value, bool) or not numbers or word == "mode"):
        name = word.rpartition("_")[2] if value is True else plain(str(value))
        return _padding_agrees(name, layer)
    if word == "depthwise":
        return not value or layer.groups == layer.input[1]
    if not numbers or isinstance(value, bool):
        return True
    if subject == "output_size":
        whole = isinstance(value, list) and len(numbers) - layer.dims in (0, 1, 2)
        return not whole or sorted(numbers) == sorted(layer.output[-len(numbers) :])
    spellings = _spellings(subject, word, layer)
    if re.search(_ONE_SIDE, word):
        return set(numbers) <= set(spellings[0])
    return numbers in map(list, spellings) or len({*numbers, *spellings[0]}) == 1


def _spellings(subject: str, word: str, layer: Layer) -> Sequence[Sequence[float]]:
    """The lists of numbers that other tools would give for this layer. The first has them all."""
    if subject == "padding":
        if "value" in word:
            return [[0]]
        before, after = zip(*layer.widths, strict=True)
        pairs = [_numbers(layer.widths), _numbers(layer.widths[::-1])]
        return [before + after, *pairs, *([before] if before == after else [])]
    if subject == "input":
        return [[layer.input["channels" in word]]]
    if subject == "weight":
        return [layer.output[1:2]] if "channels" in word else [layer.weight[2:], layer.weight]
    return [_numbers(getattr(layer, subject))]


def _padding_agrees(name: str, layer: Layer) -> bool:
    for mode, spellings in _MODES.items():
        if name in spellings:
            return mode == layer.padding_mode or not any(_numbers(layer.widths))
    if name not in _NAMES:
        return True
    try:
        return layer.with_padding(_NAMES[name]).widths == layer.widths
    except ValueError:
        return False


def _numbers(value: object) -> list[float]:
    """The numbers in a value, in their order. Text counts if it holds nothing else."""
    if isinstance(value, (list, tuple, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in _numbers(part)]
    if isinstance(value, str) and re.fullmatch(r"[-\d\s,x()\[\]]*", value):
        return [float(number) for number in re.findall(r"-?\d+", value)]
    return [value] if isinstance(value, (int, float)) else []
