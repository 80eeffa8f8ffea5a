"""The convolutions of a network as passes with constant plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convgen.compiler.plan.passes import Axis, Form, Pass
from convgen.compiler.plan.spec import Spec
from convgen.network.ir.groups import FusionGroup, flattened
from convgen.network.ir.loops import Fused
from convgen.network.ir.operations import Convolution
from convgen.network.ir.tensors import DType

#: Convolutions that agree in this share a pass.
Key = tuple[Form, DType]


def key_of(convolution: Convolution) -> Key:
    """What the planner is asked."""
    return convolution.form, convolution.arrays["x"].dtype


def passes(steps: Sequence[Fused | FusionGroup], spec: Spec, threads: int) -> dict[Key, Pass]:
    """One pass for each distinct key. All get the same rank, so that they share their code."""
    users: dict[Key, list[Convolution]] = {}
    for step in flattened(steps):
        if isinstance(step, Convolution):
            users.setdefault(key_of(step), []).append(step)
    dims, ungrouped = max((len(form.axes) for form, _ in users), default=0), set(steps)
    return {
        (form, dtype): Pass(
            f"{spec.name}_pass_{number}",
            replace(
                form,
                axes=(Axis(1, 1),) * (dims - len(form.axes)) + form.axes,
                algorithm=spec.algorithm,
            ),
            dtype,
            biased=any("bias" in user.arrays for user in own),
            accumulates=any(user.writes[0].accumulates for user in own),
            most_threads=1 if ungrouped.isdisjoint(own) else threads,
        )
        for number, ((form, dtype), own) in enumerate(users.items())
    }
