"""FFT butterflies, derived as straight-line real arithmetic and proved by multiplying out.

A butterfly of radix `r` is the transform `y[k] = sum x[j] * exp(2*pi*I*j*k/r)`. A composite radix
is factored (Cooley and Tukey), and a prime one pairs its conjugate terms. A constant factor is
carried along until an addition can take it, so nearly every step is one multiply-add.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import lcm
from typing import Any

import sympy

#: The radices of the kernels' stages. Their last stage has the number of lanes instead.
RADICES = (2, 3, 4, 5, 6, 8)
MAX_RADIX = 16

#: The cosine of an angle between 0 and pi/2, which SymPy leaves as it is.
cos = sympy.Function("cos")


@dataclass(frozen=True)
class Multiple:
    """A constant times a named real value."""

    factor: sympy.Expr
    name: str

    def __mul__(self, factor: sympy.Expr | int) -> Multiple:
        return Multiple(self.factor * factor, self.name)

    @property
    def expression(self) -> sympy.Expr:
        """As a formula."""
        return self.factor * sympy.Symbol(self.name)


#: A complex value's real and imaginary part.
Pair = tuple[Multiple, Multiple]


@dataclass(frozen=True)
class Addition:
    """`name = first + second`."""

    name: str
    first: str
    second: Multiple


@dataclass(frozen=True)
class Butterfly:
    """The steps from the inputs `a0 + I*b0`, `a1 + I*b1`, ... to the outputs."""

    steps: tuple[Addition, ...]
    outputs: tuple[Pair, ...]

    @property
    def radix(self) -> int:
        """How many complex values go in, and come out."""
        return len(self.outputs)

    def assignments(self) -> dict[str, sympy.Expr]:
        """The value of each step, and then of each output `y0`, `y1`, ..."""
        steps = {s.name: sympy.Symbol(s.first) + s.second.expression for s in self.steps}
        outputs = (re.expression + sympy.I * im.expression for re, im in self.outputs)
        return steps | {f"y{k}": y for k, y in enumerate(outputs)}


def value_of(constant: sympy.Expr) -> sympy.Expr:
    """A constant in SymPy's own terms."""
    return constant.replace(cos, sympy.cos)


def _cosine(turns: sympy.Rational) -> sympy.Expr:
    turns = min(turns % 1, -turns % 1)
    if 4 * turns > 1:
        return -_cosine(sympy.Rational(1, 2) - turns)
    angle = 2 * sympy.pi * turns
    return sympy.cos(angle) if turns.q in (1, 4, 6) else cos(angle)


def _sine(turns: sympy.Rational) -> sympy.Expr:
    return _cosine(turns - sympy.Rational(1, 4))


class _Program:
    """The steps so far."""

    def __init__(self) -> None:
        self.steps: list[Addition] = []

    def add(self, one: Multiple, other: Multiple) -> Multiple:
        if 0 in (one.factor, other.factor):
            return other if one.factor == 0 else one
        # The factor that is taken out should be 1, or at least the larger.
        lead, rest = sorted(
            (one, other), key=lambda term: (term.factor != 1, -abs(float(value_of(term.factor))))
        )
        name = f"t{len(self.steps)}"
        self.steps.append(Addition(name, lead.name, rest * (1 / lead.factor)))
        return Multiple(lead.factor, name)

    def total(self, terms: Sequence[tuple[sympy.Expr | int, Pair]]) -> Pair:
        """A sum of real multiples of complex values."""
        re, im = (reduce(self.add, [z[part] * c for c, z in terms]) for part in (0, 1))
        return re, im

    def rotate(self, z: Pair, turns: sympy.Rational) -> Pair:
        return self.total([(_cosine(turns), z), (_sine(turns), _times_i(z))])

    def transform(self, x: Sequence[Pair]) -> list[Pair]:
        radix = len(x)
        if radix == 2:
            return [self.total([(1, x[0]), (sign, x[1])]) for sign in (1, -1)]
        if sympy.isprime(radix):
            return self._odd_prime(x)
        outer = 4 if radix % 4 == 0 and radix > 8 else min(sympy.primefactors(radix))
        inner = [self.transform(x[j::outer]) for j in range(outer)]
        y: dict[int, Pair] = {}
        for k in range(radix // outer):
            turned = [self.rotate(inner[j][k], sympy.Rational(j * k, radix)) for j in range(outer)]
            y |= dict(zip(range(k, radix, radix // outer), self.transform(turned), strict=True))
        return [y[k] for k in range(radix)]

    def _odd_prime(self, x: Sequence[Pair]) -> list[Pair]:
        radix, half = len(x), range(1, len(x) // 2 + 1)
        sums = {j: self.total([(1, x[j]), (1, x[-j])]) for j in half}
        differences = {j: self.total([(1, x[j]), (-1, x[-j])]) for j in half}
        y = {0: self.total([(1, z) for z in (x[0], *sums.values())])}
        for k in half:
            turns = {j: sympy.Rational(j * k, radix) for j in half}
            even = self.total([(1, x[0]), *((_cosine(turns[j]), sums[j]) for j in half)])
            odd = _times_i(self.total([(_sine(turns[j]), differences[j]) for j in half]))
            y[k], y[radix - k] = (self.total([(1, even), (sign, odd)]) for sign in (1, -1))
        return [y[k] for k in range(radix)]


def _times_i(z: Pair) -> Pair:
    return z[1] * -1, z[0]


@cache
def butterfly(radix: int) -> Butterfly:
    """The butterfly of a radix of at least 2.

    >>> len(butterfly(8).steps)
    52
    """
    program, one = _Program(), sympy.Integer(1)
    inputs = [(Multiple(one, f"a{j}"), Multiple(one, f"b{j}")) for j in range(radix)]
    outputs = program.transform(inputs)
    return Butterfly(tuple(program.steps), tuple(outputs))


def residuals(fly: Butterfly) -> list[sympy.Expr]:
    """Each output less the transform's definition, multiplied out. Zeros prove the butterfly.

    Every constant is a polynomial in a root of unity, `zeta`, so the arithmetic is exact: that
    of rational polynomials modulo the one that has `zeta` as a root.
    """
    order, zeta = lcm(4, fly.radix), sympy.Symbol("zeta")
    names = [f"{part}{j}" for j in range(fly.radix) for part in "ab"]
    ring, root, *inputs = sympy.ring([zeta, *sympy.symbols(names)], sympy.QQ)
    minimal = sympy.cyclotomic_poly(order, zeta)
    values, modulus = dict(zip(names, inputs, strict=True)), ring(minimal)

    def cosine(angle: sympy.Expr) -> sympy.Expr:
        power = angle * order / (2 * sympy.pi)
        return (zeta**power + zeta ** (order - power)) / 2

    @cache
    def exact(constant: sympy.Expr) -> Any:
        above, below = (part.replace(cos, cosine) for part in sympy.fraction(constant))
        return ring(above) * ring(sympy.invert(sympy.Poly(below, zeta), minimal).as_expr())

    def times(term: Multiple) -> Any:
        return exact(term.factor) * values[term.name] % modulus

    for step in fly.steps:
        values[step.name] = values[step.first] + times(step.second)
    unit, turn = root ** (order // 4), root ** (order // fly.radix)
    x = [values[f"a{j}"] + unit * values[f"b{j}"] for j in range(fly.radix)]
    defined = [
        sum(z * turn ** (j * k % fly.radix) for j, z in enumerate(x)) for k in range(fly.radix)
    ]
    return [
        ((times(re) + unit * times(im) - y) % modulus).as_expr()
        for (re, im), y in zip(fly.outputs, defined, strict=True)
    ]
