"""A pass's derived formulas with its numbers put in, for the comment above it."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import sympy

from convgen.compiler.plan.passes import Form
from convgen.compiler.symbolic import axis, form
from convgen.compiler.symbolic.printing import SumPrinter

_GRADS = {"g": ("forward", "input"), "x": ("input", "forward"), "w": ("weight",) * 2}
_ORDERS = ("channels-first", "channels-last")


@cache
def describe(f: Form, biased: bool = False) -> list[str]:
    """Lines that give the arrays, the geometry and the sum that the pass computes.

    >>> from convgen.compiler.plan.passes import Axis
    >>> print(describe(Form("g", 1, 1, 3, 8, (Axis(9, 4, 3, 2),)))[-2])
    output[n, q, m, o] = sum over c < 3, k < 3 of input[n, q, c, k + 2*o] * weight[q, m, c, k]
    """
    dims, show = len(f.axes), SumPrinter().doprint
    grad = "bias" if f.result == "bias" else _GRADS[f.result][f.transposed]
    (result,) = form.results(grad, f.transposed)
    terms = [it for it in result.terms if biased or "bias" not in it.operands]
    result = replace(result, terms=tuple(terms))
    numbers = {"N": f.batch, "Q": f.groups, "C": f.x_channels, "M": f.g_channels}
    near, far = ("output", "input") if f.transposed else ("input", "output")
    relations = []
    for a, it in enumerate(f.axes):
        own = {f"{near}_size": it.x_size, f"{far}_size": it.g_size, "kernel_size": it.taps}
        own |= {
            name: getattr(it, name) for name in ("stride", "dilation", "pad_before", "pad_after")
        }
        numbers |= {str(form.on_axis(sympy.Symbol(name), a, dims)): n for name, n in own.items()}
        relations.append(form.on_axis(axis.RELATION, a, dims))
    values = {sympy.Symbol(name): sympy.Integer(number) for name, number in numbers.items()}

    def filled(equation: sympy.Eq) -> str:
        return f"{show(equation.lhs)} = {show(equation.rhs.xreplace(values))}"

    x = (f.batch, f.groups * f.x_channels, *(it.x_size for it in f.axes))
    g = (f.batch, f.groups * f.g_channels, *(it.g_size for it in f.axes))
    w = (f.groups * f.g_channels, f.x_channels, *(it.taps for it in f.axes))
    total = filled(form.spell_out(result, dims, f.transposed))
    if grad == "bias":
        return [f"The output is {g}, {_ORDERS[f.g_last]}.", total]
    shapes = {near: (x, f.x_last), "weight": (w, f.w_last), far: (g, f.g_last)}
    arrays = (f"{name} {shapes[name][0]}" for name in ("input", "weight", "output"))
    orders = dict.fromkeys(_ORDERS[last] for _, last in shapes.values())
    outside = "zero" if f.padding_mode == "zeros" else f"padded in mode {f.padding_mode}"
    skipped = ", and an index that is not whole has no term" * (f.result == "x")
    return [
        f"{'Transposed: ' * f.transposed}{', '.join(arrays)}; {' and '.join(orders)}.",
        f"Tap k of window o lies on position i of the {near}: {', '.join(map(filled, relations))}.",
        total,
        f"n is the sample, q the group, c and m channels in it. Beyond its edges the {near} is "
        f"{outside}{skipped}.",
    ]
