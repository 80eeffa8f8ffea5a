"""Reading the values that people type after a flag."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import Any

import typer
from typer.core import TyperCommand

_LIMIT = 2**31
_NUMBERS = re.compile(r"\s*([+-]?[0-9]{1,40}(\s*[,x\s]\s*[+-]?[0-9]{1,40})*)\s*,?\s*")
_PATTERNS = ("--train", "--freeze")
_PER_AXIS = (
    *("--kernel-size", "--stride", "--dilation", "--padding"),
    *("--input-size", "--output-size", "--output-padding"),
)


class Command(TyperCommand):
    """Never drops the value of a repeated flag in silence.

    The last one counts, so that a script can override its defaults. But two values of a per-axis
    flag may as well be meant for two axes, so they are refused.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(self._single_valued(args))
        rest = super().parse_args(ctx, args)
        counting = {name: (flag, value) for name, flag, value in typed}
        for name, flag, value in dict.fromkeys(typed):
            if (flag, value) == counting[name]:
                continue
            dropped, last = (" ".join(pair).strip() for pair in ((flag, value), counting[name]))
            if flag in _PER_AXIS:
                ctx.fail(f"{dropped} and {last} disagree: give it once, such as {flag} 3x5 in 2-D")
            typer.echo(f"Warning: {last} overrides {dropped}", err=True)
        return rest

    def _single_valued(self, args: list[str]) -> Iterator[tuple[str, str, str]]:
        """The name, flag and value of each option that was typed, unless it collects values."""
        options: dict[str, Any] = {
            flag: option
            for option in self.params
            for flag in (*option.opts, *option.secondary_opts)
            if flag.startswith("-")
        }
        remaining = iter(args)
        for arg in takewhile("--".__ne__, remaining):
            flag, joined, value = arg.partition("=")
            if option := options.get(flag):
                value = value if joined or option.is_flag else next(remaining, "")
                if not option.multiple:
                    yield option.name, flag, value


class SeveralValues(Command):
    """Reads `--dtype float32 float64` and `--kernel-size 3 5` as if the values were in quotes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        flag = None
        lists = [name for it in self.params if getattr(it, "multiple", False) for name in it.opts]
        several = {*lists, *_PER_AXIS, "--input-shape"}
        for arg in args:
            if arg.startswith("-"):
                flag = arg.partition("=")[0]
            elif flag in _PATTERNS and joined[-1] != flag:  # a pattern may hold any character
                joined.append(flag)
            elif flag in several and joined[-1] != flag:
                arg = f"{joined.pop()} {arg}"
            joined.append(arg)
        return super().parse_args(ctx, joined)


def per_axis(text: str, dims: int, flag: str, minimum: int = 1) -> tuple[int, ...]:
    """One int per axis, from `3`, `3,5`, `3x5` or `(3, 5)`. A single number serves every axis.

    >>> per_axis("3x5", 2, "--kernel-size")
    (3, 5)
    """
    inner = text.strip().lower().replace("\N{MULTIPLICATION SIGN}", "x")
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1]
    if not _NUMBERS.fullmatch(inner):
        raise ValueError(f"{flag} is {text!r}; give whole numbers, such as 3, 3,5, 3x5 or (3, 5)")
    values = tuple(int(number) for number in re.findall(r"[+-]?[0-9]+", inner))
    if len(values) not in (1, dims):
        wanted = "one value" if dims == 1 else f"one value, or {dims}: one per axis"
        raise ValueError(f"{flag} is {text!r}, but --dims {dims} takes {wanted}")
    if not all(minimum <= value < _LIMIT for value in values):
        raise ValueError(f"{flag} is {text!r}; each value must be from {minimum} to 2^31 - 1")
    return values * dims if len(values) == 1 else values


def shape(text: str, flag: str) -> tuple[int, ...]:
    """Any number of sizes, typed as for `per_axis`."""
    return per_axis(text, len(re.findall("[0-9]+", text)), flag)


def words(texts: Iterable[str] | None) -> list[str]:
    """The words of a flag that may be repeated, or hold several with commas or spaces between."""
    return [word for text in texts or () for word in re.split(r"[,\s]+", text.strip().lower())]


def choices(texts: Iterable[str] | None, allowed: Collection[str], flag: str) -> tuple[str, ...]:
    """The chosen `words`, once each and in the order of `allowed`.

    >>> choices(["b,a", "b"], ("a", "b", "c"), "--letter")
    ('a', 'b')
    """
    chosen = words(texts)
    for word in chosen:
        if word not in allowed:
            raise ValueError(f"{flag} is {word!r}; choose from {', '.join(allowed)}")
    return tuple(word for word in allowed if word in chosen)
