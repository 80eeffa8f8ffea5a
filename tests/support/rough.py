"""Data as people really have it, and what the default algorithm promises on any data."""

import numpy as np

from .checks import BOUNDS, assert_close, error
from .reference import Reference, wide

#: How many times the accuracy bound a large value may cost the results that do not hold it.
SPOILAGE = 20

#: The two operands of each pass, as places in (input, weight, grad_output).
OPERANDS = {"forward": (0, 1), "input": (1, 2), "weight": (0, 2), "per_sample": (0, 2)}


def region(rng, shape):
    """A mask: one element, a slab, a box, everything but a box, or a scatter."""
    mask = np.zeros(shape, bool)
    kind = rng.choice(["element", "slab", "slab", "box", "surround", "scatter"])
    if kind == "element":
        mask.flat[rng.integers(mask.size)] = True
    elif kind == "scatter":
        cell = [size if rng.random() < 0.7 else 1 for size in shape]
        mask |= rng.random(cell) < rng.choice([0.01, 0.1, 0.5, 0.9])
    else:
        cut = rng.random(len(shape)) < (0 if kind == "slab" else 0.7)
        cut[rng.integers(len(shape))] = True
        ends = [np.sort(rng.choice(size + 1, 2, replace=False)) for size in shape]
        mask[tuple(slice(*e) if c else slice(None) for e, c in zip(ends, cut, strict=True))] = True
    return ~mask if kind == "surround" else mask


def _ordinary(rng, shape, signed):
    values = rng.standard_normal(shape)
    kind = rng.choice(["normal", "normal", "relu", "sparse", "constant", "tails"])
    if kind == "relu":
        thresholds = rng.uniform(0, 4, (shape[1], *(1,) * (len(shape) - 2)))
        values = np.maximum(values - thresholds, 0)
    elif kind == "sparse":
        values *= rng.random(shape) < rng.choice([0.3, 0.02, 0.001])
    elif kind == "constant":
        values, signed = np.full(shape, rng.uniform(0.5, 2)), False
    elif kind == "tails":
        values = np.exp(-4 * values**2) * np.sign(values)
    if rng.random() < 0.5:
        values[region(rng, shape)] = 0
    return values if signed else np.abs(values)


def rough_operands(rng, shapes, dtype):
    """Two operands with masks and sparsity, of which one may have large or non-finite values.

    Returns them, and a mask of the large values in each.
    """
    signed = rng.random() < 0.6
    operands = [_ordinary(rng, shape, signed) for shape in shapes]
    large = [np.zeros(shape, bool) for shape in shapes]
    which, narrow = rng.integers(2), dtype == "float16"
    kind = rng.choice(["none", "fill", "fill", "scaled", "not finite", "tiny"])
    size = 10 ** (rng.uniform(1, 2) if narrow else rng.choice([rng.uniform(1, 7), 20]))
    if kind in ("fill", "scaled"):
        large[which] = region(rng, shapes[which])
        replaced = size * operands[which] if kind == "scaled" else -size if signed else size
        operands[which] = np.where(large[which], replaced, operands[which])
    elif kind == "not finite":
        spots = rng.integers(operands[which].size, size=rng.integers(1, 4))
        operands[which].flat[spots] = rng.choice([np.nan, np.inf, -np.inf], len(spots))
    elif kind == "tiny" and not narrow:
        operands[which] *= 10.0 ** -rng.integers(5, 25)
    if dtype.startswith("complex"):
        operands = [values * np.exp(2j * np.pi * rng.random(values.shape)) for values in operands]
    return [values.astype(dtype) for values in operands], large


def run_pass(conv, case, grad, first, second, **options):
    """One pass of a case on its two `OPERANDS`."""
    if grad == "forward":
        return conv.forward(first, second, output_size=case.output_size, **options)
    if grad == "input":
        return conv.grad_input(case.input, first, second, **options)
    return conv.grad_weight(first, case.weight, second, per_sample=grad == "per_sample", **options)


def exact_pass(case, grad, first, second):
    """The same in double precision."""
    reference = Reference(case)
    if grad in ("weight", "per_sample"):
        return reference.grad_weight(first, second, grad == "per_sample")
    return (reference.forward if grad == "forward" else reference.grad_input)(first, second)


def check_promises(result, direct, case, grad, operands, large, what=""):
    """Assert all that "auto" promises of `result`. `direct` is what "direct" gave."""
    result_type, values = result.dtype.name, wide(result)
    for part in (np.real, np.imag):
        for test in (np.isnan, np.isposinf, np.isneginf):
            assert np.array_equal(test(part(values)), test(part(wide(direct)))), what
    finite = np.isfinite(values)
    first, second = (np.nan_to_num(wide(a), nan=0, posinf=0, neginf=0) for a in operands)
    exact = exact_pass(case, grad, first, second)

    def reached(a, b):
        return exact_pass(case, grad, 1.0 * a, 1.0 * b) > 0

    assert not values[finite & ~reached(first != 0, second != 0)].any(), f"{what}: a noisy zero"
    if not np.iscomplexobj(values) and min(first.min(), second.min()) >= 0:
        assert (values[finite] >= 0).all(), f"{what}: a negative result"

    # Where whole sums cancel, or underflow, not even the direct sum keeps the bound.
    if error(direct[finite], exact[finite]) <= BOUNDS[result_type]:
        assert_close(result[finite], exact[finite], what=what)
    clean = finite & ~reached(large[0], second != 0) & ~reached(first != 0, large[1])
    sums = BOUNDS["float64" if result_type in ("float64", "complex128") else "float32"]
    allowed = BOUNDS[result_type] + (SPOILAGE - 1) * sums
    if error(direct[clean], exact[clean]) <= BOUNDS[result_type]:
        assert error(result[clean], exact[clean]) <= allowed, f"{what}: spoiled"
