"""The formulas of one variant: a rank, plain or transposed, and a pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import sympy

from convgen.compiler.plan.spec import GRADS
from convgen.compiler.symbolic import form, validity
from convgen.compiler.symbolic.rules import Derivation, Step
from convgen.inspection import selection
from convgen.runtime import arguments, layer
from convgen.runtime.problem import MAX_DIMS


@dataclass(frozen=True)
class Derived:
    """All that is derived for a variant. `padding` is a name whose widths are wanted too."""

    dims: int
    transposed: bool
    grad: str
    padding: str | None = None

    @cached_property
    def results(self) -> tuple[form.Result, ...]:
        """The arrays that the pass computes."""
        return form.results(self.grad, self.transposed)

    @cached_property
    def sums(self) -> dict[str, sympy.Eq]:
        """Each result, index by index."""
        return {r.name: form.spell_out(r, self.dims, self.transposed) for r in self.results}

    @cached_property
    def steps(self) -> dict[str, tuple[Step, ...]]:
        """How each result was derived."""
        return {result.name: form.derivation(result, self.transposed) for result in self.results}

    @property
    def title(self) -> str:
        """Such as "The input gradient of a convolution in 2-D"."""
        passes = {"forward": "forward pass", "double": "double backward"}
        layer = f"{'transposed ' * self.transposed}convolution in {self.dims}-D"
        return f"The {passes.get(self.grad, f'{self.grad} gradient')} of a {layer}"

    @property
    def legend(self) -> str:
        """What the indices that are not positions stand for."""
        near, far = ("output", "input") if self.transposed else ("input", "output")
        return (
            f"n < N counts the batch, and q < Q the groups. Within a group, c < C counts the "
            f"{near}'s channels and m < M the {far}'s."
        )

    @cached_property
    def relations(self) -> tuple[Derivation, ...]:
        """What holds on each axis."""
        roles = {term.role for result in self.results for term in result.terms}
        named = selection.padding_relations(self.padding, self.transposed) if self.padding else []
        return (
            *named,
            *selection.size_relations(self.transposed),
            *selection.role_relations(roles, self.transposed),
        )

    @cached_property
    def conditions(self) -> tuple[Step, ...]:
        """When the layer exists."""
        return validity.conditions(self.transposed)


def derive(dims: int, transposed: bool, grad: str, padding: str | None = None) -> Derived:
    """The variant that these name, once they are checked."""
    if dims not in range(1, MAX_DIMS + 1):
        raise ValueError(f"dims={dims!r} must be the number of spatial axes, 1 to {MAX_DIMS}")
    dims = arguments.integer("dims", dims, 1)
    transposed = arguments.flag("transposed", transposed)
    if padding is not None:
        arguments.choice("padding", padding, layer.PADDING_NAMES)
        layer.checked(1, padding, 1, 1, transposed, None, "zeros", "auto", None)
    return Derived(dims, transposed, arguments.choice("grad", grad, (*GRADS, "double")), padding)
