"""Recognising what a model spells out in several operators, where one formula is safer or faster.

An exporter writes `logsigmoid` as a logarithm of a sigmoid, which is infinite from -104 on, and
binary cross-entropy with `log(1 - sigmoid(x))`, which is so from 17 on. It writes `std` and norms
as roots of sums, whose slope at zero is infinite where PyTorch's is zero. And SiLU or GELU in
pieces would store each piece for the backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, TypeVar

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.network.ir.elementwise import OPERATORS, TANH_GELU, names_in, x
from convgen.network.ir.functions import Logistic

_Value = TypeVar("_Value", bound=Hashable)
_Samples = NDArray[np.float64]

#: Short chains of analytic functions that agree at all of these are the same function.
_PROBES = np.array([-300, -30, -3, -1, -0.25, 0, 1e-9, 0.5, 1, 2, 3, 30, 300, 1e8])

#: A file's constants are float32.
_TOLERANCE = 2e-6

#: A chain with more values is none of the known ones.
_LONGEST = 10

_ANALYTIC = {
    Logistic: lambda v: 1 / (1 + np.exp(-v)),
    sympy.erf: np.vectorize(math.erf),
    sympy.log: np.log,
    sympy.tanh: np.tanh,
}

_CUBIC = sympy.sqrt(2 / sympy.pi) * (x + 0.044715 * x**3)

#: As they are spelled out, and in one formula.
_KNOWN = {
    x * Logistic(x): x * Logistic(x),
    sympy.log(Logistic(x)): OPERATORS["LogSigmoid"],
    sympy.log(1 - Logistic(x)): OPERATORS["LogSigmoid"].subs(x, -x),
    x * (1 + sympy.erf(x / sympy.sqrt(2))) / 2: OPERATORS["Gelu"],
    x * (1 + sympy.tanh(_CUBIC)) / 2: TANH_GELU,
}


@dataclass
class Chains(Generic[_Value]):
    """For each value, the earlier ones that it is a function of, with that function's samples."""

    _samples: dict[_Value, dict[_Value, _Samples]] = field(default_factory=dict)

    def recognised(
        self, result: _Value, formula: sympy.Expr, operands: Mapping[str, _Value | float]
    ) -> tuple[sympy.Expr, _Value] | None:
        """Note `result`. If it ends a known chain, give that chain's formula, and its `x`."""
        values = {name: it for name, it in operands.items() if not isinstance(it, int | float)}
        function = _numeric(formula)
        if not values or not function:
            return None
        chains = {name: {it: _PROBES} | self._samples.get(it, {}) for name, it in values.items()}
        first, *others = chains.values()
        shared = [source for source in first if all(source in chain for chain in others)]
        own = self._samples[result] = {}
        for source in shared[:_LONGEST]:
            samples = {**operands, **{name: chain[source] for name, chain in chains.items()}}
            own[source] = function(*(samples[name] for name in names_in(formula)))
            for known, wanted in _known_samples().items():
                if known != formula and np.allclose(own[source], wanted, _TOLERANCE, 0):
                    return known, source
        return None


def as_norm(formula: sympy.Expr) -> sympy.Expr:
    """A root of a sum is a norm, and PyTorch gives those the slope zero at zero.

    >>> as_norm(sympy.sqrt(x)), as_norm(1 / sympy.sqrt(x))
    (Piecewise((0, Eq(x, 0)), (sqrt(x), True)), 1/sqrt(x))
    """
    if not formula.is_Pow or formula.base != x:
        return formula
    is_root = sympy.Eq(x, 0) & (formula.exp > 0) & (formula.exp < 1)
    return sympy.Piecewise((0, is_root), (formula, True))


@cache
def _known_samples() -> dict[sympy.Expr, _Samples]:
    return {known: own(_PROBES) for spelled, known in _KNOWN.items() if (own := _numeric(spelled))}


@cache
def _numeric(formula: sympy.Expr) -> Callable[..., _Samples] | None:
    """The formula in float64, if it is analytic."""
    if any(call.func not in _ANALYTIC for call in formula.atoms(sympy.Function)):
        return None
    symbols = sorted(formula.free_symbols, key=str)
    names = {kind.__name__: function for kind, function in _ANALYTIC.items()}
    function = sympy.lambdify(symbols, formula, [names, "numpy"])

    def quietly(*arguments: _Samples | float) -> _Samples:
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(np.float64, arguments)))

    return quietly
