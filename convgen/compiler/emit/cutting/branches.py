"""Deciding the conditions of a function that are marked `PLANNED(condition)`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convgen.compiler.emit.cutting.declarations import closing, code_of, outermost

MARK = re.compile(r"\bPLANNED\(")
_WORD = re.compile(r"\s*(\w+|\S)")
_DECLARES = re.compile(r"(?:^|[;}])\s*(?!return|else)\w+ [*\w]")


def decided(text: str, outcomes: Sequence[bool | None]) -> str:
    """A function without its marks, each of which has one of `outcomes`. None leaves it open.

    >>> print(decided("{\\n    if (PLANNED(a))\\n        return;\\n    b();\\n}", [True]))
    {
        return;
    }
    """
    for number in reversed(range(len(outcomes))):
        code = code_of(text)
        mark = list(MARK.finditer(code))[number]
        start, end = mark.start(), closing(code, mark.end() - 1)
        condition, outcome = text[mark.end() : end - 1], outcomes[number]
        whole, leading = code[end] == ")", code.startswith(" && ", end)
        if not (code.endswith("if (", 0, start) and (whole or leading)):
            raise ValueError(f"PLANNED({condition}) must be an `if`'s condition, or lead its &&")
        if outcome is None:
            bare = whole or not re.search(r"\|\||\?", outermost(condition))
            text = text[:start] + (condition if bare else f"({condition})") + text[end:]
        elif outcome and leading:
            text = text[:start] + text[end + len(" && ") :]
        else:
            text = _take_arm(text, code, start - len("if ("), outcome)
    return text


def _word(code: str, at: int) -> re.Match[str]:
    word = _WORD.match(code, at)
    assert word is not None
    return word


def _statement_end(code: str, at: int) -> int:
    word = _word(code, at)
    if word[1] == "{":
        return closing(code, word.start(1))
    if word[1] == "do":
        return code.index(";", _statement_end(code, word.end())) + 1
    if word[1] in ("if", "for", "while", "switch"):
        end = _statement_end(code, closing(code, code.index("(", at)))
        following = _word(code, end)
        has_else = word[1] == "if" and following[1] == "else"
        return _statement_end(code, following.end()) if has_else else end
    return code.index(";", at) + 1


def _take_arm(text: str, code: str, start: int, outcome: bool) -> str:
    """Put one arm in the place of the `if` at `start`."""
    first = closing(code, start + len("if "))
    middle, end = _statement_end(code, first), _statement_end(code, start)
    second = _word(code, middle).end() if end > middle else end
    arm = text[first:middle] if outcome else text[second:end]
    before = len(code[:start].rstrip())
    line = text.rfind("\n", 0, start)
    if code.endswith("else", 0, before):
        return (text[:before] + arm if arm else text[: before - len("else")].rstrip()) + text[end:]
    if code[before - 1] not in "{};":  # it is the whole body of a loop or of another `if`
        return text[:start] + (_dedented(arm).lstrip() or "{}") + text[end:]
    if not arm:
        comment = re.search(r"\n */\*(?:(?!\*/).)*\*/\Z", text[:line], re.DOTALL)
        return text[: comment.start() if comment else line] + text[code.index("\n", end) :]
    body = _dedented(arm)
    inside = outermost(code_of(arm).strip()[1:-1]) if code_of(arm).strip()[0] == "{" else None
    if inside is not None and not _DECLARES.search(inside):
        body = arm[arm.index("{") + 1 : arm.rindex("}")].rstrip().replace("\n    ", "\n")
    statements = outermost(code_of(arm)) if inside is None else inside
    if re.search(r"(?:^|[;}])\s*(?:return|continue|break)\b[^;]*;\s*\Z", statements):
        end = code.rindex("\n", 0, closing("{" + code[end:], 0) + end - 1)
    return text[:start] + body.lstrip() + text[end:]


def _dedented(arm: str) -> str:
    """An arm that stood on lines of its own moves to the left."""
    return arm.replace("\n    ", "\n") if arm.startswith("\n") else arm
