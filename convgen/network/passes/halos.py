"""Cutting a convolution's samples into slabs of rows, which overlap in one operand.

The forward pass owns a slab of its result and reads `x` with a halo. Both gradients own a slab of
`x` and read `g` with a halo. The loops that make such an operand compute its halo too.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from convgen.compiler.plan.passes import Form
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Convolution
from convgen.network.ir.tensors import Tensor
from convgen.runtime import relations


@dataclass(frozen=True)
class Halo:
    """A sample of `role` has `rows`, of which a slab also needs some `before` and `after` its own.

    `makers` are the loops that compute that operand.
    """

    role: str
    rows: int
    before: int
    after: int
    makers: frozenset[Fused]

    def form(self, whole: Form, slabs: int, before: int, after: int) -> Form:
        """The pass over one slab, which has so much of the halo. The rest lies in the padding."""
        axis = whole.axes[0]
        x_size, g_size = axis.x_size // slabs, axis.g_size // slabs
        if self.role == "x":
            x_size, pad_before = x_size + before + after, axis.pad_before - before
        else:
            g_size, pad_before = g_size + before + after, axis.pad_before + before * axis.stride
        last = relations.input_position(
            g_size - 1, axis.taps - 1, axis.stride, axis.dilation, pad_before
        )
        pads = {"pad_before": pad_before, "pad_after": max(last + 1 - x_size, 0)}
        own = replace(axis, x_size=x_size, g_size=g_size, **pads)
        return replace(whole, batch=1, axes=(own, *whole.axes[1:]))


def halo_of(members: Sequence[Fused], local: Collection[Tensor]) -> Halo | None:
    """The halo of a group's layer, if it can have one. Only the group sees what is `local`."""
    passes = [member for member in members if isinstance(member, Convolution)]
    roles = {"x" if own.result == "g" else "g" for own in passes}
    if len(roles) != 1 or not _has_slabs(passes[0].form):
        return None
    if not all(isinstance(member, Loop | Convolution) for member in members):
        return None
    (role,), axis = roles, passes[0].form.axes[0]
    wide, makers = {own.arrays[role] for own in passes}, set()
    for member in reversed(members):
        if wide.intersection(member.writes):
            if not isinstance(member, Loop) or any(s.kind != "store" for s in member.statements):
                return None
            makers.add(member)
            wide.update(member.writes, member.reads)
    made = {tensor for maker in makers for tensor in maker.writes}
    for member in set(members) - makers:
        slid_over = [member.arrays[role]] if isinstance(member, Convolution) else []
        if [tensor for tensor in member.reads if tensor in made] not in ([], slid_over):
            return None
    if not made.issubset(local):
        return None
    geometry = axis.stride, axis.dilation, axis.pad_before
    if role == "x":
        after = relations.input_position(0, axis.taps - 1, *geometry) + 1 - axis.stride
        return Halo(role, axis.x_size, axis.pad_before, max(after, 0), frozenset(makers))
    before = -relations.first_output(0, axis.taps - 1, *geometry)
    after = relations.last_output(-1, 0, *geometry) + 1
    return Halo(role, axis.g_size, max(before, 0), after, frozenset(makers))


def _has_slabs(form: Form) -> bool:
    """Only depthwise layers have weights small enough. A slab of a causal one would not look so."""
    axis = form.axes[0]
    sizes = axis.taps, axis.stride, axis.dilation, axis.pad_before, axis.pad_after
    is_plain = form.padding_mode == "zeros" and not form.transposed
    is_plain &= not relations.is_causal(*sizes, transposed=False)
    is_even = axis.x_size == axis.g_size * axis.stride
    return (
        is_plain and is_even and form.x_last and form.g_last and form.x_channels == 1 < form.groups
    )
