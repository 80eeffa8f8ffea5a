"""Every pass as a derivative of one trilinear form, `T(x, w, g) = sum x[i] * w[k] * g[o]`.

First SymPy differentiates the form with whole arrays as its symbols, which says what is
multiplied by what. Then each product is spelled out as a sum over indices.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import sympy

from convgen.compiler.symbolic import axis
from convgen.compiler.symbolic.rules import Step, solve_linear

_INPUT, _WEIGHT, _BIAS, _GRAD_OUTPUT = sympy.symbols("input weight bias grad_output")

#: `<grad_output, output>`, in which a product of three arrays stands for `T`.
_FORM = _INPUT * _WEIGHT * _GRAD_OUTPUT + _BIAS * _GRAD_OUTPUT
_PARAMETERS = (_INPUT, _WEIGHT, _BIAS)

#: Batch, group, and the channels of `x` and of `g` within their group.
n, q, c, m = sympy.symbols("n q c m")
_LENGTHS = dict(zip((n, q, c, m), sympy.symbols("N Q C M"), strict=True))


@dataclass(frozen=True)
class Term:
    """One product in a result: `operands` names the array in each role (`x`, `w`, `g`, `bias`)."""

    role: str
    operands: Mapping[str, str]


@dataclass(frozen=True)
class Result:
    """An array that a pass computes, as a sum of `terms`, and how differentiation gave them."""

    name: str
    meaning: str
    terms: tuple[Term, ...]
    steps: tuple[Step, ...]


def results(grad: str, transposed: bool) -> tuple[Result, ...]:
    """What the pass `grad` computes: one array, or three for `"double"`."""
    form = Step(
        "L is <grad_output, output>. A product of three arrays stands for the trilinear form.",
        axis.equation(sympy.Symbol("L"), _FORM),
    )
    if grad == "forward":
        return (_derivative("output", "The layer's output.", _GRAD_OUTPUT, (form,), transposed),)
    if grad != "double":
        meaning = f"The gradient of the {grad}."
        return (_derivative(f"grad_{grad}", meaning, sympy.Symbol(grad), (form,), transposed),)
    seeded = sum(sympy.Symbol(f"gg_{array}") * _FORM.diff(array) for array in _PARAMETERS)
    second = Step(
        "S is <gg_input, grad_input> + <gg_weight, grad_weight> + <gg_bias, grad_bias>.",
        axis.equation(sympy.Symbol("S"), sympy.expand_mul(seeded)),
    )
    return tuple(
        _derivative(
            f"double_{a}", f"Double backward's result for {a}.", a, (form, second), transposed
        )
        for a in (_INPUT, _WEIGHT, _GRAD_OUTPUT)
    )


def double_products() -> dict[str, list[tuple[str, ...]]]:
    """For each result of the double backward, the pairs of arrays whose products it sums.

    A pair is in the order input, weight, output. The bias's term is no product.

    >>> double_products()["weight"]
    [('gg_input', 'grad_output')]
    """
    return {
        result.name.removeprefix("double_"): [
            tuple(term.operands[role] for role in "xwg" if role in term.operands)
            for term in result.terms
            if "bias" not in term.operands
        ]
        for result in results("double", transposed=False)
    }


def _derivative(
    name: str, meaning: str, array: sympy.Symbol, steps: tuple[Step, ...], transposed: bool
) -> Result:
    scalar = steps[-1].formula
    derivative = scalar.rhs.diff(array)
    products = sorted(sympy.Add.make_args(derivative), key=lambda p: (p.is_Symbol, str(p)))
    terms = tuple(
        Term(_role(array, transposed), {_role(a, transposed): a.name for a in p.free_symbols})
        for p in products
    )
    last = Step(
        f"Differentiate {scalar.lhs} with respect to {array}.",
        axis.equation(sympy.Symbol(name), derivative),
    )
    return Result(name, meaning, terms, (*steps, last))


def _role(array: sympy.Symbol, transposed: bool) -> str:
    """A transposed layer swaps the roles of `x` and `g`."""
    near, far = ("g", "x") if transposed else ("x", "g")
    roles = {"input": near, "weight": "w", "grad_output": far, "bias": "bias"}
    return roles[array.name.removeprefix("gg_")]


def on_axis(expression: sympy.Expr, number: int, dims: int) -> sympy.Expr:
    """`expression` with each of its symbols numbered, unless there is only one axis."""
    if dims == 1:
        return expression
    symbols = expression.free_symbols
    return expression.xreplace({s: sympy.Symbol(f"{s}_{number}") for s in symbols})


def spell_out(result: Result, dims: int, transposed: bool) -> sympy.Eq:
    """`result[indices] = ` its sums. The relation ties `i`, `o` and `k` together, so `i` is
    replaced by what it equals, or `o` where `i` is one of the result's own indices."""
    windows = axis.input_size if transposed else axis.output_size
    lengths = dict(_LENGTHS)
    positions = axis.output_size if transposed else axis.input_size
    for index, length in ((axis.o, windows), (axis.k, axis.kernel_size), (axis.i, positions)):
        lengths |= {on_axis(index, a, dims): on_axis(length, a, dims) for a in range(dims)}

    def indices(role: str) -> tuple[sympy.Symbol, ...]:
        if role == "bias":
            return (q, c if transposed else m)
        *channels, spatial = {
            "x": (n, q, c, axis.i),
            "w": (q, m, c, axis.k),
            "g": (n, q, m, axis.o),
        }[role]
        return (*channels, *(on_axis(spatial, a, dims) for a in range(dims)))

    def summed(term: Term) -> sympy.Expr:
        product = sympy.Mul(*(_entry(name, indices(role)) for role, name in term.operands.items()))
        if "bias" not in (term.role, *term.operands):
            tied = axis.o if term.role == "x" else axis.i
            value = solve_linear(axis.RELATION, tied)
            ties = {on_axis(tied, a, dims): on_axis(value, a, dims) for a in range(dims)}
            product = product.xreplace(ties)
        free = [s for s in lengths if product.has(s) and s not in indices(term.role)]
        limits = [(index, 0, lengths[index] - 1) for index in free]
        return sympy.Sum(product, *limits) if limits else product

    total = sympy.Add(*map(summed, result.terms))
    return axis.equation(_entry(result.name, indices(result.terms[0].role)), total)


def _entry(array: str, indices: tuple[sympy.Symbol, ...]) -> sympy.Expr:
    return sympy.IndexedBase(array)[indices]
