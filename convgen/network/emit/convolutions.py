"""The products of a network as passes with frozen plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convgen.compiler.plan.passes import Axis, Form, Pass
from convgen.compiler.plan.spec import Spec
from convgen.network.ir.loops import Fused
from convgen.network.ir.operations import Product, Tensor
from convgen.network.passes.tile import Band, flattened


def form_of(product: Product) -> Form:
    """What the planner is asked."""
    layer = product.layer
    geometry = layer.taps, layer.stride, layer.dilation, layer.pad_before, layer.pad_after
    return Form(
        product.result,
        layer.batch,
        layer.groups,
        layer.x_channels // layer.groups,
        layer.g_channels // layer.groups,
        tuple(map(Axis, layer.x_size, layer.g_size, *geometry)),
        x_last=layer.x_last,
        g_last=layer.g_last,
        padding_mode=layer.padding_mode,
        transposed=layer.transposed,
    )


def is_gradient(tensor: Tensor) -> bool:
    """Whether it is a parameter's gradient, which a call may ask to have added to."""
    return tensor.home is not None and tensor.home.space == "gradients"


def passes(steps: Sequence[Fused | Band], spec: Spec, threads: int) -> dict[Form, Pass]:
    """One pass for each distinct form. All get the same rank, so that they share their code."""
    users: dict[Form, list[Product]] = {}
    for step in flattened(steps):
        if isinstance(step, Product):
            users.setdefault(form_of(step), []).append(step)
    dims, outside_bands = max((len(form.axes) for form in users), default=0), set(steps)
    return {
        form: Pass(
            f"{spec.name}_pass_{number}",
            replace(
                form,
                axes=(Axis(1, 1),) * (dims - len(form.axes)) + form.axes,
                algorithm=spec.algorithm,
            ),
            biased=any("bias" in product.arrays for product in group),
            accumulates=any(is_gradient(product.writes[0]) for product in group),
            most_threads=1 if outside_bands.isdisjoint(group) else threads,
        )
        for number, (form, group) in enumerate(users.items())
    }
