"""Every pass as a derivative of one trilinear form, `T(x, w, g) = sum x[i] * w[k] * g[o]`.

First SymPy differentiates the form with whole arrays as its symbols, which says what is
multiplied by what. Then each product is spelled out as a sum over indices. `derivation`
differentiates the indexed form instead, for a reader, and arrives at the same sum.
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

_SCALARS = {
    "L": "L is the sum of grad_output * output, shown for one axis. delta(a, b) is 1 if a = b.",
    "S": "S sums gg_input * grad_input, gg_weight * grad_weight and gg_bias * grad_bias.",
}

#: Batch, group, and the channels of `x` and of `g` within their group.
n, q, c, m = sympy.symbols("n q c m")
_LENGTHS = dict(zip((n, q, c, m), sympy.symbols("N Q C M"), strict=True))


@dataclass(frozen=True)
class Term:
    """One product in a result: `operands` names the array in each role (`x`, `w`, `g`, `bias`).

    `role` is the result's own, and empty for a scalar.
    """

    role: str
    operands: Mapping[str, str]

    @property
    def tied(self) -> sympy.Symbol | None:
        """The index that the relation settles: `i`, or `o` where `i` is one of the result's."""
        if "bias" in (self.role, *self.operands):
            return None
        return axis.o if self.role == "x" else axis.i


@dataclass(frozen=True)
class Result:
    """An array that a pass computes, as a sum of `terms`: `scalar`'s derivative by `array`."""

    name: str
    meaning: str
    terms: tuple[Term, ...]
    scalar: sympy.Expr
    array: str


def results(grad: str, transposed: bool) -> tuple[Result, ...]:
    """What the pass `grad` computes: one array, or three for `"double"`."""
    if grad == "forward":
        return (_derivative("output", "The layer's output.", _FORM, _GRAD_OUTPUT, transposed),)
    if grad != "double":
        meaning = f"The gradient of the {grad}."
        return (_derivative(f"grad_{grad}", meaning, _FORM, sympy.Symbol(grad), transposed),)
    seeded = sympy.expand_mul(sum(sympy.Symbol(f"gg_{a}") * _FORM.diff(a) for a in _PARAMETERS))
    return tuple(
        _derivative(f"double_{a}", f"Double backward's result for {a}.", seeded, a, transposed)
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
    name: str, meaning: str, scalar: sympy.Expr, array: sympy.Symbol, transposed: bool
) -> Result:
    terms = _terms(scalar.diff(array), _role(array, transposed), transposed)
    return Result(name, meaning, terms, scalar, array.name)


def _terms(total: sympy.Expr, role: str, transposed: bool) -> tuple[Term, ...]:
    products = sorted(sympy.Add.make_args(total), key=lambda p: (p.is_Symbol, str(p)))
    return tuple(
        Term(role, {_role(a, transposed): a.name for a in p.free_symbols}) for p in products
    )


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


@dataclass(frozen=True)
class Indexing:
    """The indices of a layer's arrays, and their ranges."""

    dims: int
    transposed: bool

    def on_each_axis(self, expression: sympy.Expr) -> list[sympy.Expr]:
        """`on_axis`, for all of them."""
        return [on_axis(expression, number, self.dims) for number in range(self.dims)]

    @property
    def lengths(self) -> dict[sympy.Symbol, sympy.Symbol]:
        """Each index, with the length that it stays below."""
        near, far = axis.input_size, axis.output_size
        near, far = (far, near) if self.transposed else (near, far)
        lengths = dict(_LENGTHS)
        for pair in ((axis.o, far), (axis.k, axis.kernel_size), (axis.i, near)):
            lengths.update(zip(*map(self.on_each_axis, pair), strict=True))
        return lengths

    def indices(self, role: str) -> tuple[sympy.Symbol, ...]:
        """Those of the array in a role. A scalar has none."""
        if role in ("", "bias"):
            return (q, c if self.transposed else m) if role else ()
        *channels, spatial = {
            "x": (n, q, c, axis.i),
            "w": (q, m, c, axis.k),
            "g": (n, q, m, axis.o),
        }[role]
        return (*channels, *self.on_each_axis(spatial))

    def element(self, array: str, role: str) -> sympy.Expr:
        """Such as `weight[q, m, c, k]`."""
        return sympy.IndexedBase(array)[self.indices(role)]

    def product(self, term: Term) -> sympy.Expr:
        """A term's operands, each with its own indices."""
        return sympy.Mul(*(self.element(name, role) for role, name in term.operands.items()))

    def summed(self, product: sympy.Expr, role: str) -> sympy.Expr:
        """A product's sum over every index that the array in `role` does not have."""
        free = [(s, n) for s, n in self.lengths.items() if s not in self.indices(role)]
        limits = [(index, 0, length - 1) for index, length in free if product.has(index)]
        return sympy.Sum(product, *limits) if limits else product


def spell_out(result: Result, dims: int, transposed: bool) -> sympy.Eq:
    """`result[indices] = ` its sums, with each term's tied index replaced by what it equals."""
    indexing, role, sums = Indexing(dims, transposed), result.terms[0].role, []
    for term in result.terms:
        product = indexing.product(term)
        if term.tied:
            pair = map(indexing.on_each_axis, (term.tied, solve_linear(axis.RELATION, term.tied)))
            product = product.xreplace(dict(zip(*pair, strict=True)))
        sums.append(indexing.summed(product, role))
    return axis.equation(indexing.element(result.name, role), sympy.Add(*sums))


def derivation(result: Result, transposed: bool) -> tuple[Step, ...]:
    """The steps to a result's sum, index by index, along one axis."""
    indexing, role = Indexing(1, transposed), result.terms[0].role
    delta = sympy.KroneckerDelta(*axis.RELATION.args)

    def products(scalar: sympy.Expr) -> list[sympy.Expr]:
        terms = _terms(scalar, "", transposed)
        return [indexing.product(term) * (delta if term.tied else 1) for term in terms]

    def total(left: sympy.Expr, summands: list[sympy.Expr], role: str) -> sympy.Eq:
        return axis.equation(left, sympy.Add(*(indexing.summed(it, role) for it in summands)))

    scalars = {_FORM: "L"} | ({} if result.scalar == _FORM else {result.scalar: "S"})
    steps = [
        Step(_SCALARS[name], total(sympy.Symbol(name), products(scalar), ""))
        for scalar, name in scalars.items()
    ]
    by = indexing.element(result.array, role)
    derivatives = [it.diff(by) for it in products(result.scalar) if it.has(by)]
    text = f"Differentiate {scalars[result.scalar]} by {by}: only the terms that hold it remain."
    steps.append(Step(text, total(indexing.element(result.name, role), derivatives, role)))
    if tied := result.terms[0].tied:
        text = f"The delta is 1 for one value of {tied} at most. Solve for that, and put it in."
        steps.append(Step(text, spell_out(result, 1, transposed)))
    return tuple(steps)
