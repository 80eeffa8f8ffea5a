"""Winograd (Toom-Cook) transforms, derived in exact rationals and proved by multiplying out.

A product of polynomials can be had by evaluating both at some points, multiplying the values
and interpolating. That is the trilinear form of one tile too, so its transpose is a correlation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import hypot, prod
from operator import mul

import sympy

from convgen.compiler.symbolic.axis import dilation, equation, k, o, pad_before, stride
from convgen.compiler.symbolic.windows import INPUT_POSITION

#: The finite points, by the number of products; infinity is always the last point. They decide
#: only how large the rounding error is. Those for 5 and 6 products magnify random errors least,
#: by 2.1 and 2.9 times an axis; with the textbook points three axes miss the accuracy bound.
POINTS = {
    2: ("0",),
    3: ("0", "1"),
    4: ("0", "1", "-1"),
    5: ("3/8", "-3/8", "5/4", "-5/4"),
    6: ("0", "5/8", "-5/8", "3/2", "-3/2"),
    7: ("0", "1", "-1", "1/2", "-1/2", "2"),
    8: ("0", "1", "-1", "1/2", "-1/2", "2", "-2"),
}


@dataclass(frozen=True)
class Transform:
    """`y = result * ((filter * w) .* (source * x))` is the correlation of `x` with `w`.

    With `alpha = outputs + taps - 1`, `source` is `alpha x alpha`, `filter` is `alpha x taps` and
    `result` is `outputs x alpha`. `points` are the finite ones, if any were needed.
    """

    points: tuple[sympy.Rational, ...]
    source: sympy.ImmutableMatrix
    filter: sympy.ImmutableMatrix
    result: sympy.ImmutableMatrix

    @property
    def outputs(self) -> int:
        """How many outputs a tile has."""
        return int(self.result.rows)

    @property
    def taps(self) -> int:
        """How many taps the kernel has."""
        return int(self.filter.cols)

    @property
    def alpha(self) -> int:
        """How many inputs a tile has, and how many products it takes."""
        return int(self.source.rows)


@cache
def toom_cook(outputs: int, taps: int) -> Transform:
    """The transform F(outputs, taps), proved. All its divisions are in `filter`.

    >>> toom_cook(2, 3).result
    Matrix([
    [1, 1,  1, 0],
    [0, 1, -1, 1]])
    """
    alpha = outputs + taps - 1
    if min(outputs, taps) < 1 or (taps > 1 and alpha not in POINTS):
        raise ValueError(
            f"there is no transform F({outputs}, {taps}): outputs and taps must be at least 1, "
            f"and outputs + taps - 1 at most {max(POINTS)}"
        )
    if taps == 1:
        identity = sympy.ImmutableMatrix.eye(outputs)
        transform = Transform((), identity, sympy.ImmutableMatrix.ones(outputs, 1), identity)
    else:
        transform = _interpolate(tuple(map(sympy.Rational, POINTS[alpha])), outputs, taps)
    prove(transform)
    return transform


def prove(transform: Transform) -> None:
    """Multiply out: `w[k] * x[i]` must reach `y[o]` once if the relation holds, else not at all."""
    position = INPUT_POSITION.at({stride: 1, dilation: 1, pad_before: 0})
    columns = transform.source.T.tolist()
    results, filters = enumerate(transform.result.tolist()), enumerate(transform.filter.T.tolist())
    for (output, result), (tap, filter_) in product(results, filters):
        weights = [a * b for a, b in zip(result, filter_, strict=True)]
        found = [sum(a * b for a, b in zip(weights, column, strict=True)) for column in columns]
        met = position.xreplace({o: sympy.Integer(output), k: sympy.Integer(tap)})
        if found != [int(i == met) for i in range(transform.alpha)]:
            raise ArithmeticError(f"tap {tap} of output {output} reads the inputs times {found}")


def magnification(transform: Transform, reach: int) -> float:
    """By how much one axis magnifies the products' rounding errors, for constant operands.

    The source is `reach` ones among zeros, wherever that is worst. With fewer ones than taps the
    results are small, but the products are not.

    >>> [round(magnification(toom_cook(4, 3), reach), 1) for reach in (1, 2, 3)]
    [4.5, 3.0, 1.8]
    """
    source, filter_, result = (
        [list(map(float, row)) for row in matrix.tolist()]
        for matrix in (transform.source, transform.filter, transform.result)
    )
    worst = 0.0
    for start, row in product(range(1 - reach, transform.alpha), result):
        ones = slice(max(start, 0), start + reach)
        terms = (a * sum(g) * sum(b[ones]) for a, g, b in zip(row, filter_, source, strict=True))
        worst = max(worst, hypot(*terms))
    return worst / min(reach, transform.taps)


def spread_variance(matrix: sympy.ImmutableMatrix) -> list[float]:
    """The variance at each point that `matrix` spreads to, for independent values of variance 1.

    >>> spread_variance(toom_cook(2, 3).source)
    [2.0, 2.0, 2.0, 2.0]
    """
    return [float(sum(entry**2 for entry in row)) for row in matrix.tolist()]


def collected_variance(matrix: sympy.ImmutableMatrix, variances: Sequence[float]) -> list[float]:
    """How much of each point's variance `matrix` collects, into the value that gets the most of it.

    No one value gets the most of every point, so these are scaled to give, for points of
    `variances`, the variance of the noisiest value.

    >>> collected_variance(toom_cook(2, 3).result, [1, 1, 1, 1])
    [0.75, 0.75, 0.75, 0.75]
    """
    squares = [[float(entry**2) for entry in row] for row in matrix.tolist()]
    most = [max(column) for column in zip(*squares, strict=True)]
    noisiest = max(sum(map(mul, row, variances)) for row in squares)
    return [share * noisiest / sum(map(mul, most, variances)) for share in most]


def multiply_out(transform: Transform) -> list[sympy.Eq]:
    """What `prove` checks, for a person to read: each output in terms of `w` and `x`."""
    w = sympy.Matrix(sympy.symbols(f"w_:{transform.taps}"))
    x = sympy.Matrix(sympy.symbols(f"x_:{transform.alpha}"))
    y = transform.result * (transform.filter * w).multiply_elementwise(transform.source * x)
    return [equation(sympy.Symbol(f"y_{n}"), sympy.expand(value)) for n, value in enumerate(y)]


def _interpolate(points: tuple[sympy.Rational, ...], outputs: int, taps: int) -> Transform:
    """A row of `source` is a Lagrange polynomial, whose denominator has moved to `filter`."""
    others = [[other for other in points if other != point] for point in points]
    source = [[*_with_roots(roots), 0] for roots in others] + [_with_roots(list(points))]
    scales = [prod(p - root for root in roots) for p, roots in zip(points, others, strict=True)]
    rows = zip(_evaluation(points, taps), [*scales, 1], strict=True)
    return Transform(
        points,
        source=sympy.ImmutableMatrix(source),
        filter=sympy.ImmutableMatrix([[value / scale for value in row] for row, scale in rows]),
        result=sympy.ImmutableMatrix(_evaluation(points, outputs)).T,
    )


def _evaluation(points: tuple[sympy.Rational, ...], terms: int) -> list[list[sympy.Rational]]:
    """From a polynomial's coefficients to its values. At infinity that is the leading one."""
    at_infinity = [sympy.Integer(power == terms - 1) for power in range(terms)]
    return [[point**power for power in range(terms)] for point in points] + [at_infinity]


def _with_roots(roots: list[sympy.Rational]) -> list[sympy.Rational]:
    """The coefficients, lowest first, of the product of `x - root`."""
    coefficients = [sympy.S.One]
    for root in roots:
        pairs = zip([0, *coefficients], [*coefficients, 0], strict=True)
        coefficients = [shifted - root * kept for shifted, kept in pairs]
    return coefficients
