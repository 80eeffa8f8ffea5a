"""`convgen formulas`: a variant's formulas, their derivations and their values."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Container
from typing import Annotated

import typer

from convgen.cli import network
from convgen.cli.values import per_axis

_Text = str | None


def _per_axis_option(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="N[,N...]", help=meaning)
    return option


def formulas(
    dims: Annotated[int | None, typer.Option(help="Spatial axes, 1 to 6.")] = None,
    model: Annotated[
        _Text, typer.Option(metavar="FILE", help="Instead, an ONNX model's sizes and fields.")
    ] = None,
    transposed: Annotated[bool, typer.Option(help="Of a transposed layer.")] = False,
    grad: Annotated[
        _Text, typer.Option(metavar="forward|input|weight|bias|double", help="input unless given.")
    ] = None,
    format: Annotated[str, typer.Option(metavar="text|latex|markdown|json|c")] = "text",
    input_size: Annotated[_Text, _per_axis_option("Such as 32, 32,24, 32x24 or (32, 24).")] = None,
    kernel_size: Annotated[_Text, _per_axis_option("Taps.")] = None,
    stride: Annotated[_Text, _per_axis_option("1 unless given.")] = None,
    padding: Annotated[
        _Text, typer.Option(help="Numbers, pairs such as [(2, 0), (1, 1)], or a name such as same.")
    ] = None,
    padding_mode: Annotated[
        _Text, typer.Option(metavar="NAME", help="Show what a mode such as reflect reads.")
    ] = None,
    dilation: Annotated[_Text, _per_axis_option("1 unless given.")] = None,
    output_size: Annotated[_Text, _per_axis_option("Reached if transposed, else checked.")] = None,
    output_padding: Annotated[_Text, _per_axis_option("Of a transposed layer.")] = None,
    draw: Annotated[bool, typer.Option("--draw", help="Draw one axis's windows.")] = False,
    axis: Annotated[int | None, typer.Option(help="The axis to draw, if not the first.")] = None,
    winograd: Annotated[
        bool, typer.Option("--winograd", help="Show the Winograd transforms and their proof.")
    ] = False,
    tile: Annotated[int | None, typer.Option(help="Outputs in one Winograd tile.")] = None,
    fft: Annotated[
        bool, typer.Option("--fft", help="Show the FFT's butterflies and their proof.")
    ] = False,
    radix: Annotated[int | None, typer.Option(help="Show this one butterfly.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Add all steps, padding modes and conditions.")
    ] = False,
) -> None:
    """Show a pass's formulas with their steps, and evaluate them for given numbers."""
    if model is not None:
        network.refuse_flags(dims=dims, transposed=transposed, grad=grad, draw=draw)
        network.refuse_flags(kernel_size=kernel_size, stride=stride, dilation=dilation, axis=axis)
        network.refuse_flags(
            padding=padding, output_size=output_size, output_padding=output_padding
        )
        network.refuse_flags(winograd=winograd, tile=tile, fft=fft, radix=radix)
        network.refuse_flags(padding_mode=padding_mode, all=everything)
        typer.echo(network.formulas(model, input_size, format.lower()))
        return
    if dims is None:
        raise ValueError("give --dims for one layer, or --model for a network")
    from convgen.inspection import evaluation, report, variant  # SymPy would slow other commands
    from convgen.runtime import arguments
    from convgen.runtime.layer import PADDING_MODES

    name = _padding_name(padding)
    derived = variant.derive(dims, transposed, "input" if grad is None else grad.lower(), name)
    numbers = _numbers(
        dims,
        input_size=input_size,
        kernel_size=kernel_size,
        stride=stride,
        dilation=dilation,
        output_size=output_size,
        output_padding=output_padding,
    )
    widths = {} if padding is None or name else {"padding": _widths(padding, dims)}
    winograd, fft = winograd or tile is not None, fft or radix is not None
    values = {}
    if widths or numbers.keys() - ({"kernel_size"} if winograd or fft else set()):
        _need_sizes(numbers)
        values = evaluation.evaluate(derived, **numbers, **widths)
    picture = report.picture(derived, values, axis or 0) if draw or axis is not None else None
    transforms = report.transforms(numbers.get("kernel_size", (3,)), tile) if winograd else ()
    butterflies = report.butterflies(radix) if fft else ()
    mode = arguments.choice("--padding-mode", (padding_mode or "zeros").lower(), PADDING_MODES)
    modes = [mode] * (mode != "zeros")
    shows_pass = bool(grad or transposed or values or name or not (winograd or fft or modes))
    whole = report.Report(
        derived, values, picture, transforms, butterflies, modes, shows_pass, everything
    )
    typer.echo(whole.written(format.lower()))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _numbers(dims: int, **texts: str | None) -> dict[str, tuple[int, ...]]:
    return {
        name: per_axis(text, dims, _flag(name), minimum=0 if name == "output_padding" else 1)
        for name, text in texts.items()
        if text is not None
    }


def _need_sizes(given: Container[str]) -> None:
    missing = [_flag(name) for name in ("input_size", "kernel_size") if name not in given]
    if missing:
        raise ValueError(f"to evaluate the formulas, give {' and '.join(missing)} too")


def _padding_name(text: str | None) -> str | None:
    name = (text or "").strip().lower().replace("-", "_")
    return name if name[:1].isalpha() else None


def _widths(text: str, dims: int) -> object:
    """`--padding` as the argument that `Conv` would be given, and checks."""
    if "," in text:
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError):
            widths = ast.literal_eval(text.strip())
            if isinstance(widths, (list, tuple)) and all(map(_is_width, widths)):
                return widths
    if text.count("(") + text.count("[") > 1:
        raise ValueError(f"--padding is {text!r}; write pairs of whole numbers as [(2, 0), (1, 1)]")
    return per_axis(text, dims, "--padding", minimum=0)


def _is_width(entry: object) -> bool:
    parts = entry if isinstance(entry, (list, tuple)) else [entry]
    return all(type(part) is int for part in parts)
