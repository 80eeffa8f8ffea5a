"""What `convgen build --model` says that it did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from convgen.network.emit.convolutions import keys_of
from convgen.network.ir.groups import FusionGroup, flattened
from convgen.network.ir.limits import shown
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Contraction, Convolution, MatMul, Pack
from convgen.network.module.sources import Compiled
from convgen.network.stages import Schedule

_NAME_WIDTH = 44


def report(made: Compiled, compiled: Path | None) -> Iterator[str]:
    """Its lines. `compiled` is the shared library, if there is one yet."""
    program = made.network
    yield from _layers(made)
    nodes = Counter(program.operators)
    yield "Nodes       " + ", ".join(f"{count} {kind}" for kind, count in nodes.most_common())
    sizes: Counter[str] = Counter()
    for weight in program.state.weights:
        sizes[weight.role] += weight.tensor.size
    yield f"Parameters  {sizes['trained']:,} trained, {sizes['frozen']:,} frozen"
    steps = [step for part in _first(made).values() for step in part]
    loops = [step for step in flattened(steps) if isinstance(step, Loop)]
    groups = [step for step in steps if isinstance(step, FusionGroup)]
    inner = Counter(type(step) for step in flattened(groups))
    yield f"Fused       elementwise operations and reductions into {len(loops)} loops"
    if groups:
        passes = (
            f"{inner[Loop]} of those with {inner[Convolution] + inner[MatMul]} passes of layers"
        )
        yield f"            {passes}, into {len(groups)} groups that stay in the cache"
    yield f"Arena       {_bytes(made.arena_bytes)}, with room for {made.library.threads} threads"
    held = "weights, gradients and moments" if program.trains else "weights"
    yield f"State       {_bytes(made.state_bytes)}: {held}"
    if compiled:
        yield f"Code        {_bytes(compiled.stat().st_size)}"


def _first(made: Compiled) -> Schedule:
    return made.schedules["training" if made.network.trains else "inference"]


def _layers(made: Compiled) -> Iterator[str]:
    """A table of each convolution's and each matrix product's kernels."""
    steps = [step for part in _first(made).values() for step in part]
    names = {weight.tensor: shown(weight.name)[1:-1] for weight in made.network.state.weights}
    rows: dict[str, list[str]] = {}
    for graph in made.network.graphs.values():
        names |= {to: names[of] for of, to in graph.gradients.items() if of in names}
    names |= {s.writes[0]: names.get(s.reads[0], "") for s in steps if isinstance(s, Pack)}
    for product, planned in _products(steps):
        if name := names.get(product.arrays["w"]):
            short = name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"
            row = rows.setdefault(name, [short, "-", "-", "-"])
            is_transposed = isinstance(product, Convolution) and product.form.transposed
            column = 1 + ("xgw" if is_transposed else "gxw").index(product.result)
            row[column] = _kernel(planned, made)
    table = [["Layer", "Forward", "Input gradient", "Weight gradient"], *rows.values()]
    table = table if made.network.trains else [row[:2] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    if rows:
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        yield ""


def _products(steps: Sequence[Fused | FusionGroup]) -> Iterator[tuple[Contraction, Contraction]]:
    """Each as the model has it, and as it is planned."""
    for step in steps:
        originals = step.originals if isinstance(step, FusionGroup) else [step]
        for whole, tile in zip(originals, flattened([step]), strict=False):
            if isinstance(whole, Contraction) and isinstance(tile, Contraction):
                yield whole, tile


def _kernel(product: Contraction, made: Compiled) -> str:
    if not isinstance(product, Convolution):
        return "matmul"
    symbol = made.library.passes[keys_of(product)[0]].symbol
    return made.library.frozen.choices[symbol][0].kernel


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 10**6 else f"{count / 1e3:.0f} kB"
