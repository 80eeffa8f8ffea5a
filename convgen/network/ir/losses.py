"""Picking by labels, and the loss that does so, for every front end."""

from __future__ import annotations

from typing import Literal

import sympy

from convgen.network.ir import integers
from convgen.network.ir.builder import Builder, Operand, Value
from convgen.network.ir.elementwise import alpha, x, y, z
from convgen.network.ir.limits import require

_WHERE_EQUAL = sympy.Piecewise((x, sympy.Eq(y, z)), (0, True))
_UNLESS_EQUAL = sympy.Piecewise((0, sympy.Eq(y, z)), (x, True))
_FROM_FRONT = sympy.Piecewise((x + y, x < 0), (x, True))


def _selected(builder: Builder, source: Operand, indices: Value, axis: int, size: int) -> Value:
    """`indices` has length 1 on `axis`. One that lies outside the axis selects zero."""
    places = integers.positions(builder, size, axis, indices.ndim)
    return builder.reduce("sum", [axis], _WHERE_EQUAL, x=source, y=indices, z=places)


def taken_along(
    builder: Builder, source: Value, indices: Value, axis: int, *, wraps: bool
) -> Value:
    """`numpy.take_along_axis`. If it `wraps`, a negative index counts from the end.

    Each index is compared with every position, so this suits a few indices on the axis.
    """
    require(indices.ndim == source.ndim, f"its indices do not have the axes of {source.shape}")
    size, shape = source.shape[axis], indices.shape
    kept = [range(size if a == axis else count) for a, count in enumerate(shape)]
    is_inside = all(len(part) <= count for part, count in zip(kept, source.shape, strict=True))
    require(is_inside, f"its indices have shape {shape}, which exceeds {source.shape}")
    if wraps:
        indices = builder.apply(_FROM_FRONT, dtype=indices.dtype, x=indices, y=size)
    builder.check((x < 0) | (x >= size), x=indices)
    source = builder.reshape(
        builder.slice(source, kept), (*shape[:axis], 1, size, *shape[axis + 1 :])
    )
    indices = builder.reshape(indices, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    return builder.reshape(_selected(builder, source, indices, axis + 1, size), shape)


def negative_log_likelihood(
    builder: Builder,
    log_probabilities: Value,
    labels: Value,
    weights: Value | None = None,
    ignored: int | None = None,
    reduction: Literal["none", "sum", "mean"] = "mean",
) -> Value:
    """PyTorch's `nll_loss`, of `(N, classes, ...)` and labels `(N, ...)`.

    A label that is neither a class nor `ignored` fails the step.
    """
    shape = log_probabilities.shape
    require(
        len(shape) >= 2 and labels.shape == shape[:1] + shape[2:],
        f"its scores have shape {shape} and its labels {labels.shape}, "
        "but they must be (N, classes, ...) and (N, ...)",
    )
    classes, column = shape[1], builder.reshape(labels, (shape[0], 1, *shape[2:]))
    skipped = float("nan") if ignored is None else float(ignored)
    builder.check(((x < 0) | (x >= classes)) & sympy.Ne(x, alpha), x=column, alpha=skipped)
    share: Operand = 1.0
    if weights is not None:
        require(
            weights.shape == (classes,), f"it has {classes} classes, but weights {weights.shape}"
        )
        by_class = builder.reshape(weights, [classes] + [1] * (len(shape) - 2))
        share = _selected(builder, by_class, column, 1, classes)
    share = builder.apply(_UNLESS_EQUAL, dtype="float32", x=share, y=column, z=skipped)
    own = _selected(builder, log_probabilities, column, 1, classes)
    own = builder.apply(_UNLESS_EQUAL, x=own, y=column, z=skipped)
    if reduction == "none":
        return builder.reshape(builder.apply(-x * y, x=own, y=share), labels.shape)
    total = builder.reduce("sum", range(len(shape)), -x * y, x=own, y=share)
    if reduction == "mean":
        total = builder.apply(x / y, x=total, y=builder.reduce("sum", range(len(shape)), x=share))
    return builder.reshape(total, ())
