"""C text as a list of top-level declarations, and those that some names need."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DIRECTIVE = re.compile(r"^#(?:.*\\\n)*.*", re.MULTILINE)
_NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")
_LOCAL = re.compile(r"\b(?!return|else)\w+ (?:\*+(?:const )?)?(\w+)(?= =|[,;)\[])")
_TYPE_OR_CALL = re.compile(r"\b(\w+)(?=\(| \**[\w()]|\)[{(]|\[\w*\]\)\{)|(?<=sizeof\()(\w+)")
_MEMBER_READ = re.compile(r"(?:->|(?<=[\w\])])\.)([A-Za-z_]\w*)")
_DESIGNATED = re.compile(r"^    \.(\w+) = &?(\w+),\n", re.MULTILINE)
_MEMBER_LINE = re.compile(
    r"^(?:    /\*(?:.|\n     )*?\*/\n)?    (\w.*?;)(?: +/\*.*\*/)?\n", re.MULTILINE
)
_BRACKETS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]"), "[": re.compile(r"[\[\]]")}


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def code_of(text: str, *, directives: bool = False) -> str:
    """`text` with spaces for its comments and strings, and for the preprocessor's lines."""
    code = _COMMENT_OR_STRING.sub(_blank, text)
    return code if directives else _DIRECTIVE.sub(_blank, code)


def closing(code: str, start: int) -> int:
    """Where the bracket that opens at `start` has closed."""
    depth = 0
    for bracket in _BRACKETS[code[start]].finditer(code, start):
        depth += 1 if bracket[0] == code[start] else -1
        if depth == 0:
            return bracket.end()
    raise ValueError(f"no bracket closes {code[start : start + 40]!r}")


def outermost(code: str) -> str:
    """`code` with nothing between its brackets.

    >>> outermost("int a[N] = {f(1), 2}, b;")
    'int a[] = {}, b;'
    """
    kept, at = "", 0
    while bracket := re.compile(r"[({\[]").search(code, at):
        end = closing(code, bracket.start())
        kept, at = kept + code[at : bracket.end()] + code[end - 1], end
    return kept + code[at:]


@dataclass(frozen=True)
class Declaration:
    """One declaration of `file`, with the blank lines and the comment above it."""

    file: str
    text: str

    @cached_property
    def code(self) -> str:
        return code_of(self.text)

    @cached_property
    def _outline(self) -> str:
        return re.sub(r"__attribute__\(\)", "", outermost(self.code)).strip()

    @cached_property
    def is_function(self) -> bool:
        return self._outline.endswith("}")

    @cached_property
    def is_directive(self) -> bool:
        return not self._outline and "#" in code_of(self.text, directives=True)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What it defines."""
        outline = self._outline
        if not outline:
            return tuple(dict.fromkeys(re.findall(r"^#define (\w+)", self.text, re.MULTILINE)))
        if outline.startswith("enum"):
            return (*re.findall(r"[{,]\s*(\w+)", self.code), *re.findall(r"enum (\w+)", outline))
        if self.is_function:
            return tuple(re.findall(r"(\w+)\(\)", outline)[:1])
        declarators = re.sub(r"=[^,;]*", "", outline)
        tags = re.findall(r"\bstruct (\w+) \{", self.code)
        return (*re.findall(r"(\w+) *(?:\(\)|(?:\[\])*) *[,;]", declarators), *tags)

    @cached_property
    def mentions(self) -> frozenset[str]:
        """The names in it, but for those of its own variables and of members."""
        others = {"".join(found) for found in _TYPE_OR_CALL.findall(self.code)}
        variables = set(_LOCAL.findall(self.code)) - others - set(self.names)
        return frozenset(_NAME.findall(code_of(self.text, directives=True))) - variables

    @cached_property
    def members_read(self) -> frozenset[str]:
        return frozenset(_MEMBER_READ.findall(code_of(self.text, directives=True)))

    def with_text(self, text: str) -> Declaration:
        return self if text == self.text else replace(self, text=text)


def split(file: str, text: str) -> Iterator[Declaration]:
    """A file's declarations. A conditional block is one, and so is the comment at its head."""
    pending, depth, conditions, has_code = "", 0, 0, False
    views = (text, code_of(text, directives=True), code_of(text))
    for line, uncommented, code in zip(*(view.split("\n") for view in views), strict=True):
        if not line and not has_code and not conditions and pending.endswith("*/\n"):
            yield Declaration(file, pending)
            pending = ""
        pending += line + "\n"
        has_code |= bool(code.strip())
        conditions += uncommented.startswith("#if") - uncommented.startswith("#endif")
        depth += sum(map(code.count, "({")) - sum(map(code.count, ")}"))
        is_directive = uncommented != code and not has_code and not line.endswith("\\")
        if depth == conditions == 0 and (is_directive or code.rstrip().endswith((";", "}"))):
            yield Declaration(file, pending)
            pending, has_code = "", False


def needed(declarations: Sequence[Declaration], roots: Iterable[str]) -> list[Declaration]:
    """Those that define `roots`, and all that those mention, in their order."""
    defining: dict[str, list[Declaration]] = {}
    for declaration in declarations:
        for name in declaration.names:
            defining.setdefault(name, []).append(declaration)
    found: set[int] = set()
    waiting = [declaration for root in roots for declaration in defining.get(root, ())]
    while waiting:
        user = waiting.pop()
        if id(user) not in found:
            found.add(id(user))
            waiting += (used for name in user.mentions for used in defining.get(name, ()))
    return [declaration for declaration in declarations if id(declaration) in found]


def shake(
    declarations: Sequence[Declaration], roots: Collection[str], structs: Collection[str] = ()
) -> list[Declaration]:
    """What `roots` need, and the directives.

    A constant struct loses each member that names a function and that nothing reads. The types
    `structs`, which must never be initialised by position, lose the members that nothing names.
    """
    read: frozenset[str] = frozenset()
    named = read
    while True:
        lean = [
            _with_members(it, named) if set(it.names) & set(structs) else _with_values(it, read)
            for it in declarations
        ]
        kept = needed(lean, roots)
        before = read, named
        read = frozenset().union(*(it.members_read for it in kept))
        named = read.union(*(re.findall(r"\.(\w+)", it.code) for it in kept))
        if (read, named) == before:
            chosen = set(map(id, kept))
            return [it for it in lean if id(it) in chosen or (it.is_directive and not it.names)]


def _with_values(declaration: Declaration, read: frozenset[str]) -> Declaration:
    if declaration.is_function:
        return declaration
    text = _DESIGNATED.sub(lambda line: line[0] if line[1] in read else "", declaration.text)
    return declaration.with_text(text)


def _with_members(struct: Declaration, named: frozenset[str]) -> Declaration:
    """Without the lines that declare none of `named`, and with only the comments of the others."""

    def lean(line: re.Match[str]) -> str:
        pointer = re.findall(r"\(\*(\w+)\)", line[1])
        members = pointer or re.findall(r"(\w+)(?:\[\])*[,;]", outermost(line[1]))
        return line[0] if named.intersection(members) else ""

    return struct.with_text(_MEMBER_LINE.sub(lean, struct.text))


def joined(declarations: Iterable[Declaration]) -> str:
    """The text of declarations, with each system header once and no unused enumerator."""
    parts: list[str] = []
    file, included = None, set()
    for declaration in declarations:
        text = declaration.text
        if text.strip().startswith("#include <"):
            if text.strip() in included:
                continue
            included.add(text.strip())
        parts.append(re.sub(r"^\n+" if declaration.file == file else r"^\n*", "\n", text))
        file = declaration.file
    return _without_spare_enumerators("".join(parts).lstrip("\n"))


def _without_spare_enumerators(text: str) -> str:
    words = _NAME.findall(code_of(text, directives=True))

    def lean(enum: re.Match[str]) -> str:
        entries = [entry.strip() for entry in enum[2].split(",") if entry.strip()]
        used = [entry for entry in entries if words.count(entry.split()[0]) > 1]
        if used == entries or not used or not all("=" in entry for entry in entries):
            return enum[0]
        return f"{enum[1]}{{ {', '.join(used)} }};"

    return re.sub(r"^(enum (?:\w+ )?)\{([^}/]*)\};", lean, text, flags=re.MULTILINE)
