"""Sections as plain text, LaTeX or Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

from convgen.inspection import notation
from convgen.inspection.sections import Block, Claim, Heading, Verbatim

_WIDTH = 100


def text(blocks: Iterable[Block]) -> str:
    """For a terminal. ASCII only, so that it survives any pipe."""
    return "\n\n".join("\n".join(_text(block)) for block in blocks)


def _text(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [block.text, "-" * len(block.text)]
    if isinstance(block, Verbatim):
        return [f"    {line}" for line in block.lines]
    if isinstance(block, str):
        return textwrap.wrap(block, _WIDTH)
    lines = [*notation.text_lines(block.formula), *_indented(block.meaning, "    ")]
    for number, step in enumerate(block.steps, 1):
        lines += _indented(step.text, f"    {number}. ")
        lines += [f"         {line}" for line in notation.text_lines(step.formula, brief=True)]
    return lines


def _indented(paragraph: str, lead: str) -> list[str]:
    return textwrap.wrap(paragraph, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))


def latex(blocks: Iterable[Block]) -> str:
    """The body of a document that uses amsmath."""
    return "\n\n".join("\n".join(_latex(block)) for block in blocks)


def _latex(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [rf"\subsection*{{{_escaped(block.text)}}}"]
    if isinstance(block, Verbatim):
        return [r"\begin{verbatim}", *block.lines, r"\end{verbatim}"]
    if isinstance(block, str):
        return [_escaped(block)]
    lines = [_escaped(block.meaning)] if block.meaning else []
    lines.append(rf"\[ {notation.latex(block.formula)} \]")
    items = [rf"\item {_escaped(s.text)} \[ {notation.latex(s.formula)} \]" for s in block.steps]
    return [*lines, r"\begin{enumerate}", *items, r"\end{enumerate}"] if items else lines


def _escaped(prose: str) -> str:
    signs = {"_": r"\_", "<=": r"$\le$", ">=": r"$\ge$", "<": "$<$", ">": "$>$"}
    signs |= {sign: rf"\symbol{{{ord(sign)}}}" for sign in "\\{}$%&#^~"}  # in a model's names
    return re.sub("|".join(map(re.escape, signs)), lambda match: signs[match[0]], prose)


def markdown(blocks: Iterable[Block]) -> str:
    """For a notebook."""
    return "\n\n".join(map(_markdown, blocks))


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {block.text}"
    if isinstance(block, Verbatim):
        return "\n".join(["```python", *block.lines, "```"])
    if isinstance(block, Claim):
        steps = (f"1. {_markdown(s.text)} ${notation.latex(s.formula)}$" for s in block.steps)
        formula = f"$${notation.latex(block.formula)}$$"
        return "\n\n".join(filter(None, [_markdown(block.meaning), formula, "\n".join(steps)]))
    return block.replace("<", "&lt;")
