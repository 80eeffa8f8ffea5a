"""`convgen cache`: what the kernel cache holds, and clearing it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from convgen.compiler.toolchain import cache_folder
from convgen.compiler.toolchain.cache import Entry

_ACTIONS = ("show", "clear")


def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the kernels, and nothing else.")
    ] = False,
) -> None:
    """Show or clear the kernels that were compiled on demand."""
    if action not in _ACTIONS:
        raise ValueError(f"the action is {action!r}; choose from {', '.join(_ACTIONS)}")
    store = cache_folder.configured()
    root = typer.format_filename(store.root)
    if clear or action == "clear":
        typer.echo(f"Removed {summary(store.clear())} from {root}")
        return
    entries = store.entries()
    typer.echo(f"{root}\n{summary(entries)}, of at most {store.limit / 2**20:g} MiB")
    for entry in reversed(entries):
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        typer.echo(f"  {entry.size / 2**20:6.1f} MiB  used {used}  {entry.key}")


def summary(entries: Sequence[Entry]) -> str:
    """How many libraries there are, and their size."""
    noun = "library" if len(entries) == 1 else "libraries"
    return f"{len(entries)} {noun}, {sum(entry.size for entry in entries) / 2**20:.1f} MiB"
