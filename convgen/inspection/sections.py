"""What is said about a variant, and in which order, whatever the format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import sympy

from convgen.compiler.symbolic import calls, modes
from convgen.compiler.symbolic.axis import RELATION, equation
from convgen.compiler.symbolic.fourier import Butterfly, residuals
from convgen.compiler.symbolic.rules import Derivation, Step
from convgen.compiler.symbolic.winograd import Transform, multiply_out
from convgen.inspection.variant import Derived


@dataclass(frozen=True)
class Heading:
    """Starts a section."""

    text: str


@dataclass(frozen=True)
class Claim:
    """A formula, what it means, and the steps that lead to it."""

    formula: sympy.Basic
    meaning: str = ""
    steps: Sequence[Step] = ()


@dataclass(frozen=True)
class Verbatim:
    """Lines that are shown as they are."""

    lines: Sequence[str]


#: A `str` is a paragraph.
Block = Heading | Claim | Verbatim | str


def variant(derived: Derived, values: calls.Values, every_step: bool) -> Iterator[Block]:
    """The sums with their steps, the equivalent calls, and the relations of an axis."""
    yield Heading(derived.title)
    near, far = ("output", "input") if derived.transposed else ("input", "output")
    yield Claim(RELATION, f"On each axis, tap k joins position o of the {far} to i of the {near}.")
    yield f"{derived.legend} A term is zero where an index is a fraction or out of range."
    for result in derived.results:
        yield Claim(derived.sums[result.name], result.meaning, derived.steps[result.name])
    yield from _calls(derived, values)
    yield Heading("On each axis")
    for relation in derived.relations:
        yield _relation(relation, every_step or relation.name == "output_size")


def padding_modes(names: Iterable[str], transposed: bool) -> Iterator[Block]:
    """Which position each of these modes reads."""
    yield Heading("Padding modes")
    side = "output" if transposed else "input"
    yield f"Outside the {side}, of length size, a mode other than zeros replaces i by its source."
    yield from (_relation(modes.SOURCES[name], True) for name in names)


def conditions(derived: Derived) -> Iterator[Block]:
    """When the layer exists."""
    yield Heading("When it is valid")
    yield "Sizes, strides and dilations are at least 1, paddings at least 0, and on each axis:"
    for condition in derived.conditions:
        yield Claim(condition.formula, condition.text)


def _relation(relation: Derivation, with_steps: bool) -> Claim:
    claim = equation(sympy.Symbol(relation.name), relation.expression)
    return Claim(claim, relation.meaning, relation.steps if with_steps else ())


def _calls(derived: Derived, values: calls.Values) -> Iterator[Block]:
    yield Heading("As ordinary calls")
    beyond = " It stops at three axes, but convgen.Conv does not." if derived.dims > 3 else ""
    yield f"F is torch.nn.functional, whose pad crops where a width is negative.{beyond}"
    for result in derived.results:
        yield Verbatim(calls.code(result, derived.dims, derived.transposed, values))


def evaluated(values: Mapping[str, Sequence[float]]) -> Iterator[Block]:
    """A table with a row for each name and a column for each axis."""
    yield Heading("Values, by axis")
    names = max(map(len, values))
    width = max(len(str(value)) for row in values.values() for value in row)
    yield Verbatim([f"{name:{names}}  {_row(row, width)}" for name, row in values.items()])


def _row(values: Iterable[float], width: int) -> str:
    return "  ".join(f"{value:{width}}" for value in values)


def windows(axis: int, drawing: str) -> Iterator[Block]:
    """One axis's picture."""
    yield Heading(f"The windows of axis {axis}")
    yield Verbatim(drawing.splitlines())


def winograd(transform: Transform) -> Iterator[Block]:
    """A transform's matrices, and the proof that they compute a correlation."""
    outputs, taps = transform.outputs, transform.taps
    yield Heading(f"Winograd F({outputs}, {taps})")
    points = ", ".join([*map(str, transform.points), "infinity"])
    yield (
        f"y = result ((filter w) .* (source x)) gives {outputs} outputs for {transform.alpha} "
        f"products instead of {outputs * taps}. The form is trilinear, so the same matrices, "
        "transposed, give both gradients."
        + (f" The points of evaluation are {points}." if transform.points else "")
    )
    meanings = {
        "source": "Each row is a Lagrange polynomial of the points, less its denominator.",
        "filter": "Each row holds the powers of a point, over that denominator.",
        "result": "Each column holds the powers of a point.",
    }
    for name, meaning in meanings.items():
        matrix = equation(sympy.Symbol(name), getattr(transform, name))
        yield Claim(matrix, meaning if transform.points else "")
    yield "The proof is to multiply that out, which leaves exactly the correlation:"
    yield from map(Claim, multiply_out(transform))


def fft(fly: Butterfly) -> Iterator[Block]:
    """A butterfly's steps, and the proof that they compute the Fourier transform."""
    radix = fly.radix
    yield Heading(f"The FFT butterfly of radix {radix}")
    yield (
        f"With x[j] = aj + I*bj, it gives y[k] = sum x[j]*exp(2*pi*I*j*k/{radix}) in "
        f"{len(fly.steps)} additions or multiply-adds. Swapping real and imaginary parts, before "
        f"and after, gives {radix} times the inverse."
    )
    yield Verbatim([f"{name} = {value}" for name, value in fly.assignments().items()])
    yield (
        "The proof is to multiply that out in exact arithmetic, with each constant a polynomial "
        "in a root of unity, and to subtract the sum:"
    )
    yield Verbatim([f"y{k} - y[{k}] = {rest}" for k, rest in enumerate(residuals(fly))])
