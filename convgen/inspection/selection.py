"""Which of the derived relations concern a pass, under the names that a reader knows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import sympy

from convgen.compiler.symbolic import paddings, sizes, windows
from convgen.compiler.symbolic.axis import (
    equation,
    i,
    input_size,
    output_size,
    pad_after,
    pad_before,
)
from convgen.compiler.symbolic.rules import Derivation, Step

_SWAP = {input_size: output_size, output_size: input_size}


def size_relations(transposed: bool) -> tuple[Derivation, Derivation]:
    """`output_size` and `output_padding`."""
    if not transposed:
        return sizes.OUTPUT_SIZE, sizes.OUTPUT_PADDING
    return (
        replace(sizes.TRANSPOSED_OUTPUT_SIZE, name="output_size"),
        replace(sizes.TRANSPOSED_OUTPUT_PADDING, name="output_padding"),
    )


def role_relations(roles: Collection[str], transposed: bool) -> list[Derivation]:
    """What the derivatives of the form with respect to `roles` need besides the sizes."""
    chosen = [windows.EXTENT]
    last = (output_size if transposed else input_size) - 1
    if "g" in roles:
        chosen += [_at_edge(windows.FIRST_TAP, 0), _at_edge(windows.LAST_TAP, last)]
        chosen += [sizes.INPUT_CROP] if transposed else []
    if "x" in roles:
        chosen += [windows.PHASE, windows.TAP_PERIOD, windows.OUTPUT_PERIOD]
    if "w" in roles:
        chosen += [_at_edge(windows.FIRST_OUTPUT, 0), _at_edge(windows.LAST_OUTPUT, last)]
        chosen += [_for_layer(sizes.WEIGHT_CROP, transposed)]
    return chosen


def padding_relations(name: str, transposed: bool) -> list[Derivation]:
    """The widths that a named padding stands for, as `pad_before` and `pad_after`."""
    named = paddings.NAMED_PADDINGS[name]
    chosen = [paddings.SAME_SIZE, paddings.SAME_PADDING] if name.startswith("same") else []
    for side, width in ((pad_before, named.before), (pad_after, named.after)):
        nothing = Derivation("", f"'{name}' pads nothing on this side.", (), sympy.S.Zero, ())
        chosen.append(replace(width or nothing, name=side.name))
    return [_for_layer(relation, transposed) for relation in chosen]


def _at_edge(relation: Derivation, edge: sympy.Expr | int) -> Derivation:
    """A range's end, where it meets the first or the last position that is not padding."""
    which = "first" if edge == 0 else "last"
    step = Step(f"Put in the {which} position that is not padding.", equation(i, edge))
    meaning = relation.meaning.replace("position i", f"the {which} position that is not padding")
    return replace(
        relation, meaning=meaning, expression=relation.at({i: edge}), steps=(*relation.steps, step)
    )


def _for_layer(relation: Derivation, transposed: bool) -> Derivation:
    """A plain layer's relation, as it holds in this layer."""
    if not transposed or not relation.expression.has(*_SWAP):
        return relation
    swapped = relation.at(_SWAP)
    step = Step(
        "That was the plain layer whose adjoint this one is. Swap input_size and output_size.",
        equation(sympy.Symbol(relation.name), swapped),
    )
    return replace(relation, expression=swapped, steps=(*relation.steps, step))
