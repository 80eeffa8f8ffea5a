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


def keys_of(convolution: Convolution) -> list[Key]:
    """What is planned: the whole batch, then the powers of two that make up a smaller one."""
    form, x = convolution.form, convolution.arrays["x"]
    powers = range((form.batch - 1).bit_length() if x.batched else 0)
    batches = [form.batch, *(2**power for power in reversed(powers))]
    return [(replace(form, batch=batch), x.dtype) for batch in batches]


def kept_packed(group: FusionGroup) -> list[Convolution]:
    """The steps whose packed weight a thread keeps from one tile to the next."""
    return [it for it in group.steps if isinstance(it, Convolution) and it.form.result != "w"]


def passes(steps: Sequence[Fused | FusionGroup], spec: Spec, threads: int) -> dict[Key, Pass]:
    """One pass for each distinct key. All get the same rank, so that they share their code."""
    users: dict[Key, list[Convolution]] = {}
    for step in flattened(steps):
        if isinstance(step, Convolution):
            for key in keys_of(step):
                users.setdefault(key, []).append(step)
    tiled = {it for group in steps if isinstance(group, FusionGroup) for it in kept_packed(group)}
    dims = max((len(form.axes) for form, _ in users), default=0)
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
            accumulates=form.result == "w",
            most_threads=threads,
            wide_weight=dtype != "float32",
            stays_packed=not tiled.isdisjoint(own),
        )
        for number, ((form, dtype), own) in enumerate(users.items())
    }
