"""What `convgen build --model` says that it did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from convgen.network.emit.convolutions import form_of
from convgen.network.emit.library import Library
from convgen.network.ir.limits import shown
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Product, Tensor
from convgen.network.passes.tile import Band, flattened
from convgen.network.stages import Program

_NAME_WIDTH = 44


def report(program: Program, library: Library, compiled: Path | None) -> Iterator[str]:
    """Its lines. `compiled` is the shared library, if there is one yet."""
    yield from _layers(program, library)
    nodes = Counter(node.operator for node in program.nodes)
    yield "Nodes       " + ", ".join(f"{count} {kind}" for kind, count in nodes.most_common())
    sizes: Counter[str] = Counter()
    for weight in program.state.weights:
        sizes[weight.role] += weight.tensor.size
    yield f"Parameters  {sizes['trained']:,} trained, {sizes['frozen']:,} frozen"
    mode = program.modes["training"]
    steps = [step for part in mode.parts.values() for step in part]
    loops = [step for step in flattened(steps) if isinstance(step, Loop)]
    bands = [step for step in steps if isinstance(step, Band)]
    inner = Counter(type(step) for step in flattened(bands))
    yield f"Fused       {mode.sweeps_before_fusion} formulas and sums into {len(loops)} loops"
    if bands:
        passes = f"{inner[Loop]} of those with {inner[Product]} convolution passes"
        yield f"            {passes}, into {len(bands)} bands that stay in the cache"
    yield f"Arena       {_bytes(library.arena_bytes)}, with room for {library.threads} threads"
    yield f"State       {_bytes(library.state_bytes)}: weights, gradients and moments"
    if compiled:
        yield f"Code        {_bytes(compiled.stat().st_size)}"


def _layers(program: Program, library: Library) -> Iterator[str]:
    """A table of each convolution's and each matrix product's kernels."""
    parts = program.modes["training"].parts
    names = {weight.tensor: shown(weight.name)[1:-1] for weight in program.state.weights}
    rows: dict[int, list[str]] = {}
    for part in ("compute", "backward"):
        for product, planned in _products(parts[part]):
            row = rows.setdefault(id(product.layer), [_title(product, names), "-", "-", "-"])
            column = 1 if product.is_forward else 3 if product.result == "w" else 2
            symbol = library.passes[form_of(planned)].symbol
            row[column] = library.frozen.choices[symbol][0].kernel
    table = [["Layer", "Forward", "Input gradient", "Weight gradient"], *rows.values()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    if rows:
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        yield ""


def _products(steps: Sequence[Fused | Band]) -> Iterator[tuple[Product, Product]]:
    """Each as the model has it, and as it is planned."""
    for step in steps:
        sides = (step.originals, step.steps) if isinstance(step, Band) else ((step,), (step,))
        for whole, piece in zip(*sides, strict=True):
            if isinstance(whole, Product) and isinstance(piece, Product):
                yield whole, piece


def _title(product: Product, names: dict[Tensor, str]) -> str:
    name = names.get(product.arrays["w"], "(computed weight)")
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 10**6 else f"{count / 1e3:.0f} kB"
