"""`convgen cache`: what the kernel cache holds, and filling or clearing it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Annotated, Literal

import typer

from convgen.cli.values import choices
from convgen.compiler.toolchain import cache_folder
from convgen.compiler.toolchain.cache import Cache, Entry

_ACTIONS = ("show", "warm", "clear")


def cache(
    action: Annotated[
        str, typer.Argument(metavar="[show|warm|clear]", show_default=False)
    ] = "show",
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the kernels, and nothing else.")
    ] = False,
    warm: Annotated[
        bool, typer.Option("--warm", help="Build now what would be built on demand.")
    ] = False,
    dims: Annotated[
        list[str] | None, typer.Option(metavar="N...", help="Warm these ranks, not all six.")
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(metavar="TYPE...", help="Warm these dtypes, not all.")
    ] = None,
    target: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="Warm this target. By default cpu.")
    ] = None,
) -> None:
    """Show, warm or clear the kernels that are compiled on demand."""
    if action not in _ACTIONS:
        raise ValueError(f"the action is {action!r}; choose from {', '.join(_ACTIONS)}")
    clear, warm = clear or action == "clear", warm or action == "warm"
    if clear and warm:
        raise ValueError("--clear and --warm cannot be combined; run one after the other")
    if (dims or dtype or target) and not warm:
        raise ValueError("--dims, --dtype and --target say what to build, so they need --warm")
    store = cache_folder.configured()
    root = typer.format_filename(store.root)
    if clear:
        typer.echo(f"Removed {summary(store.clear())} from {root}")
        return
    if warm:
        typer.echo(f"{summary(_warm(store, target or 'cpu', dims, dtype))}, ready in {root}")
        return
    entries = store.entries()
    typer.echo(f"{root}\n{summary(entries)}, of at most {store.limit / 2**20:g} MiB")
    for entry in reversed(entries):
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        typer.echo(f"  {entry.size / 2**20:6.1f} MiB  used {used}  {entry.key}")


def _warm(
    store: Cache, target: str, dims: list[str] | None, dtype: list[str] | None
) -> list[Entry]:
    from convgen.compiler import on_demand, stages
    from convgen.runtime.names import REAL_DTYPES
    from convgen.runtime.problem import MAX_DIMS

    every_rank = [str(rank + 1) for rank in range(MAX_DIMS)]
    ranks = choices(dims or every_rank, every_rank, "--dims")
    dtypes = choices(dtype or REAL_DTYPES, REAL_DTYPES, "--dtype")
    batches = [
        dict.fromkeys(s for name in dtypes for s in on_demand.every_spec(target, int(rank), name))
        for rank in ranks
    ]
    try:
        cache_folder.prepare(store.root)
    except OSError as error:
        raise OSError(f"{store.root}: {error.strerror or error}. {cache_folder.ADVICE}") from None
    folders = [folder for specs in batches for folder in stages.cached(list(specs))]
    if target == "cpu" and find_spec("jax"):
        from convgen.jax import _handler

        _handler.load()
    kept = [entry for entry in store.entries() if entry.folder in folders]
    if len(kept) < len(folders):
        raise ValueError(
            f"{store.root} has kept only {len(kept)} of {len(folders)} libraries. It must be "
            "writable, and CONVGEN_CACHE_SIZE and its disk must have room for them"
        )
    return kept


def summary(entries: Sequence[Entry]) -> str:
    """How many libraries there are, and their size."""
    noun = "library" if len(entries) == 1 else "libraries"
    return f"{len(entries)} {noun}, {sum(entry.size for entry in entries) / 2**20:.1f} MiB"
