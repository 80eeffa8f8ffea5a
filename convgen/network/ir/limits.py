"""Why a model is not compiled, and the limits on its size."""

from __future__ import annotations

from collections.abc import Sequence

MAX_NODES = 20_000
MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1
MAX_CONSTANT = 2**22
MAX_TAPS = 2**22
MAX_ARENA_BYTES = 2**36

_SHOWN = 80
_NAMED = 8


class Unsupported(ValueError):
    """A valid node that is not compiled."""


class UnsupportedSize(Unsupported):
    """One whose tensor would be empty, or too large."""


def shown(name: str | bytes) -> str:
    """A name from the file, safe to print: quoted, on one line and not too long."""
    return ascii(name[:_SHOWN]) + ("..." if len(name) > _SHOWN else "")


def require(condition: object, problem: str) -> None:
    """Raise a `ValueError` about a node that does not make sense."""
    if not condition:
        raise ValueError(problem)


def refusal(failures: Sequence[tuple[str, Exception]], verb: str) -> ValueError:
    """One error for all the nodes that failed, with each cause once.

    A node is given by its title, which is its name and then its operator in brackets.
    """
    causes: dict[str, list[str]] = {}
    for title, error in failures:
        name, bracket, operator = title.rpartition(" (")
        causes.setdefault(f"{bracket}{operator}: {_reason(error)}", []).append(name)
    lines = []
    for cause, names in causes.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        lines.append(", ".join(names[:_NAMED]) + more + cause)
    count = "1 node" if len(failures) == 1 else f"{len(failures)} nodes"
    return ValueError("\n  ".join([f"{count} cannot be {verb}:", *lines]))


def _reason(error: Exception) -> str:
    if isinstance(error, ValueError):
        return str(error)
    return f"its inputs or attributes are malformed ({shown(str(error))})"
