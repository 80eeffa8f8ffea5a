"""Seeded random uses of everything that `lax.conv_general_dilated` takes."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import lax


@dataclass(frozen=True)
class Case:
    lhs: tuple
    rhs: tuple
    options: dict

    @property
    def conv(self):
        return partial(lax.conv_general_dilated, **self.options)

    def arrays(self, dtype="float32", seed=0):
        """The operands, and an array of the result's shape."""
        rng = np.random.default_rng(seed)
        lhs, rhs = (rng.standard_normal(shape).astype(dtype) for shape in (self.lhs, self.rhs))
        return (
            lhs,
            rhs,
            rng.standard_normal(jax.eval_shape(self.conv, lhs, rhs).shape).astype(dtype),
        )


def _laid_out(sizes, spec):
    return tuple(sizes[spec.index(axis)] for axis in range(len(spec)))


def _specs(rng, dims):
    first, spatial = tuple(range(dims + 2)), tuple(range(dims))
    last, hwio = (0, dims + 1, *range(1, dims + 1)), (dims + 1, dims, *spatial)
    shuffled = tuple(tuple(rng.permutation(dims + 2).tolist()) for _ in range(3))
    return [(first, first, first), (last, hwio, last), (last, last, last), shuffled, shuffled][
        rng.integers(5)
    ]


def draw(seed, dims=None, batches=(1, 2, 3)):
    """A case whose result is not empty. Its windows may lie wholly in the padding."""
    rng = np.random.default_rng(seed)
    dims = dims or int(rng.choice([1, 2, 2, 3]))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def each(*choices):
        return tuple(pick(*choices) for _ in range(dims))

    feature_groups, batch_groups = pick((1, 1), (1, 1), (2, 1), (5, 1), (1, 2), (1, 3))
    batch, inputs, outputs = pick(*batches), pick(1, 1, 2, 5, 17), pick(1, 1, 3, 4, 18)
    strides, lhs_dilation, rhs_dilation = (
        each(1, 2, 2, 3) if rng.random() < 0.45 else each(1) for _ in range(3)
    )
    while True:
        sizes, taps = each(1, 2, 5, 6, 9, 14 if dims < 3 else 4), each(1, 2, 3, 3, 3, 4, 7)
        padding = tuple(zip(*(each(-2, -1, 0, 0, 1, 1, 2, 3, 6) for _ in "ab"), strict=True))
        padded = (np.array(sizes) - 1) * lhs_dilation + 1 + np.sum(padding, 1)
        if (padded > (np.array(taps) - 1) * rhs_dilation).all():
            break
    specs = _specs(rng, dims)
    return Case(
        _laid_out((batch * batch_groups, inputs * feature_groups, *sizes), specs[0]),
        _laid_out((outputs * feature_groups * batch_groups, inputs, *taps), specs[1]),
        {
            "window_strides": strides,
            "padding": padding,
            "lhs_dilation": lhs_dilation,
            "rhs_dilation": rhs_dilation,
            "dimension_numbers": lax.ConvDimensionNumbers(*specs),
            "feature_group_count": feature_groups,
            "batch_group_count": batch_groups,
        },
    )


def two_orders(conv):
    """The result, its two gradients, and the gradients of those, each a sum of two convolutions."""

    def gradients(lhs, rhs, cotangent):
        return jax.vjp(conv, lhs, rhs)[1](cotangent)

    def derivatives(first, second):
        once, again = jax.vjp(gradients, *first)
        return conv(*first[:2]), once, again(second[:2])

    return derivatives


def exact_two_orders(case, first, second):
    """The same from the definition, in NumPy and double precision."""

    def without(array, *others):
        return _partial(case, [a.shape for a in first], array, others)

    (x, w, g), (dx, dw, _) = first, second
    return (
        without(2, x, w),
        (without(0, w, g), without(1, x, g)),
        (without(0, dw, g), without(1, dx, g), without(2, dx, w) + without(2, x, dw)),
    )


def _partial(case, shapes, wanted, given):
    """The derivative of sum(conv(lhs, rhs) * g) by one of the three, given the other two."""
    options = case.options
    specs, batch_groups = options["dimension_numbers"], options["batch_group_count"]
    groups = options["feature_group_count"] * batch_groups
    ordered = [[shape[axis] for axis in spec] for shape, spec in zip(shapes, specs, strict=True)]
    dims = len(ordered[0]) - 2
    letters = ["abc"[:dims], "klm"[:dims], "xyz"[:dims]]
    named = ["GNI" if batch_groups > 1 else "NGI", "GOI", "NGO"]
    counts = {"G": groups, "N": ordered[2][0], "I": ordered[1][1], "O": ordered[1][0] // groups}
    operands = {}
    for array, value in zip(sorted({0, 1, 2} - {wanted}), given, strict=True):
        split = [counts[name] for name in named[array]] + ordered[array][2:]
        value = np.asarray(value, float).transpose(specs[array]).reshape(split)
        operands[named[array] + letters[array]] = value
    for n in range(dims):
        j, k, o = np.ix_(*(range(shape[2 + n]) for shape in ordered))
        position = o * options["window_strides"][n] + k * options["rhs_dilation"][n]
        meets = position == j * options["lhs_dilation"][n] + options["padding"][n][0]
        operands["".join(each[n] for each in letters)] = meets.astype(float)
    formula = f"{','.join(operands)}->{named[wanted]}{letters[wanted]}"
    result = np.einsum(formula, *operands.values(), optimize=("greedy", 1 << 24))
    return result.reshape(ordered[wanted]).transpose(np.argsort(specs[wanted]))
