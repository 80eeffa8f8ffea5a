"""The convolution kernels' vector layer, as a network's own steps use it."""

from __future__ import annotations

from dataclasses import replace

from convgen.compiler.emit.cpu import shuffles
from convgen.compiler.emit.cpu.headers import Headers, guarded
from convgen.compiler.emit.cpu.machine import Machine, machines_of
from convgen.compiler.emit.cpu.needs import Needs
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.isa import Isa
from convgen.compiler.plan.spec import Spec
from convgen.network.passes.blocks import SHORT_STEPS


def machine(spec: Spec, isa: Isa) -> Machine:
    """Vectors of float32 beside elements of bfloat16.

    Formulas work on their numbers' bits, so even a portable network has the compiler's vectors.
    """
    (own,) = (it for it in machines_of(spec, "bfloat16") if it.isa == isa)
    return replace(own, isa=replace(isa, vector_bytes=isa.vector_bytes or 16))


def headers(spec: Spec, isa: Isa) -> dict[str, str]:
    """`<isa>/lanes.h` and what it includes, by their paths within `src/network/`."""
    own = machine(spec, isa)
    micro = Headers(spec, own, Needs())
    texts = {name: micro[f"micro/{name}"] for name in ("vector.h", "elements.h", "transpose.h")}
    picks = {step: shuffles.deals(own.lanes, step)["load"][0] for step in SHORT_STEPS}
    texts["lanes.h"] = render("network/lanes.h.j2", spec, machine=own, short_steps=picks)
    paths = {f"{isa.name}/{name}": text for name, text in texts.items()}
    return {path: guarded(text, path, spec) for path, text in paths.items()}
