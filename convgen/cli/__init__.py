"""The `convgen` command."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, ParamSpec

import typer

from convgen.cli.bench import bench
from convgen.cli.build import build
from convgen.cli.cache import cache
from convgen.cli.check_gpu import check_gpu
from convgen.cli.doctor import doctor
from convgen.cli.export import export
from convgen.cli.formulas import formulas
from convgen.cli.values import Command, SeveralValues
from convgen.compiler.toolchain.tools import ToolchainError

__all__ = ["app", "main"]

_P = ParamSpec("_P")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain messages stay on one line, and brackets in them stay text
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _reporting_mistakes(command: Callable[_P, None]) -> Callable[_P, None]:
    """What a user can mend ends in a message and status 2, as a mistyped flag does."""

    @functools.wraps(command)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # typer ends quietly when the reader, such as `head`, has left
        except (ValueError, ToolchainError, OSError, MemoryError) as error:
            typer.echo(f"Error: {str(error) or 'out of memory'}", err=True)
            raise typer.Exit(2) from None

    return run


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"convgen {metadata.version('convgen')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A compiler for convolution backward passes."""


app.command(cls=SeveralValues)(_reporting_mistakes(build))
app.command(cls=SeveralValues)(_reporting_mistakes(export))
app.command(cls=SeveralValues)(_reporting_mistakes(formulas))
app.command(cls=Command)(_reporting_mistakes(bench))
app.command(cls=SeveralValues)(_reporting_mistakes(check_gpu))
app.command(cls=Command)(_reporting_mistakes(doctor))
app.command(cls=SeveralValues)(_reporting_mistakes(cache))


def main() -> None:
    """Run the command line."""
    app(prog_name="convgen")
