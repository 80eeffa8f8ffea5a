"""Comparing any `Conv` class, convgen's or a generated module's, with the reference."""

import copy
from functools import cached_property

import numpy as np

from .cases import in_order
from .reference import Reference, wide

PASSES = ("forward", "input", "weight", "bias", "per_sample", "accumulate", "backward", "double")

#: The bounds on `error`. Half types get float32's and one rounding.
BOUNDS = {
    "float32": 1e-5,
    "float64": 1e-12,
    "complex64": 1e-5,
    "complex128": 1e-12,
    "float16": 1e-5 + 2**-11,
    "bfloat16": 1e-5 + 2**-8,
}


def error(result, exact, floor=0.0):
    """The largest error over the exact result's largest magnitude, or over `floor` if larger."""
    if not exact.size:
        return 0.0
    largest = np.abs(wide(result) - exact).max()
    scale = max(np.abs(exact).max(), floor)
    return float(largest / scale) if scale else (0.0 if largest == 0 else np.inf)


def assert_close(result, exact, dtype=None, floor=0.0, what=""):
    """Assert the shape, the dtype if given, and the documented accuracy. NaN fails."""
    assert result.shape == exact.shape, what
    assert dtype is None or result.dtype == dtype, what
    measured = error(result, exact, floor)
    assert measured <= BOUNDS[result.dtype.name], f"{what}: error {measured:.3g}"


def forced(conv, candidate):
    """A copy of `conv` whose passes, the bias's apart, run that candidate of their plans."""
    conv = copy.copy(conv)
    conv._layer = conv._layer._replace(candidate=candidate)
    return conv


def plan_of(conv, case, grad, threads=None, **options):
    """The C plan of one of a case's passes: "forward", "input", "weight" or "bias".

    `options` are `per_sample`, `accumulate`, and `device` for a CUDA library.
    """
    shapes = (tuple(case.input), tuple(case.weight))
    output = conv.output_shape(*shapes, output_size=case.output_size)
    # An array that is in both orders at once counts as channels-first, as it does in a call.
    orders = {
        f"{name}_last": last and shape[-case.dims - 1] > 1 and max(shape[-case.dims :]) > 1
        for name, last, shape in zip(
            ("input", "weight", "output"), case.last, (*shapes, output), strict=True
        )
    }
    options |= {"output_size": case.output_size, **orders}
    return conv._kernels([grad], *shapes, case.dtype, **options)[0].plan(threads)


def check_case(conv_class, case, passes=PASSES, *, candidate=0, **options):
    """Run some of `PASSES` and compare each result. `options` go to the layer.

    Single passes write into arrays of NaN, in the memory orders that the case gives.
    """
    check_candidates(conv_class, case, passes, [candidate], **options)


def check_candidates(conv_class, case, passes, candidates, **options):
    """`check_case` for each of several candidates, with the exact results worked out once."""
    conv = conv_class(**case.options, **options)
    checker = _Checker(conv, case)
    assert conv.output_shape(case.input, case.weight, output_size=case.output_size) == (
        checker.reference.output_shape
    )
    for candidate in candidates:
        checker.conv = forced(conv, candidate)
        for name in passes:
            getattr(checker, f"check_{name}")()


class _Checker:
    def __init__(self, conv, case):
        self.conv, self.case, self.reference = conv, case, Reference(case)
        self.x, self.w, self.b, self.g = case.arrays()
        self.batched = len(case.input) == len(case.weight)

    def batch(self, array):
        return array if self.batched else array[None]

    def compare(self, what, result, exact):
        which = f", candidate {self.conv._layer.candidate}"
        # Operands are of order 1, so a result that is all far smaller has cancelled.
        exact = exact[0] if exact.ndim > result.ndim else exact
        assert_close(result, exact, self.case.dtype, 1.0, f"{what} of {self.case}{which}")

    @cached_property
    def exact_output(self):
        return self.reference.forward(self.batch(self.x), self.w, self.b)

    @cached_property
    def exact_input(self):
        return self.reference.grad_input(self.w, self.batch(self.g))

    @cached_property
    def exact_samples(self):
        return self.reference.grad_weight(self.batch(self.x), self.batch(self.g), per_sample=True)

    @cached_property
    def exact_weight(self):
        return self.exact_samples.sum(0)

    def exact_bias(self):
        return self.reference.grad_bias(self.batch(self.g))

    def check_forward(self):
        out, size = np.full_like(self.g, np.nan), self.case.output_size
        assert self.conv.forward(self.x, self.w, self.b, output_size=size, out=out) is out
        self.compare("forward", out, self.exact_output)

    def check_input(self):
        out = np.full_like(self.x, np.nan)
        assert self.conv.grad_input(self.case.input, self.w, self.g, out=out) is out
        self.compare("grad_input", out, self.exact_input)

    def check_weight(self):
        out = np.full_like(self.w, np.nan)
        assert self.conv.grad_weight(self.x, self.case.weight, self.g, out=out) is out
        self.compare("grad_weight", out, self.exact_weight)

    def check_bias(self):
        result = self.conv.grad_bias(self.g, batched=self.batched)
        self.compare("grad_bias", result, self.exact_bias())

    def check_per_sample(self):
        exact = self.exact_samples
        out = in_order(
            np.full(exact.shape, np.nan, self.case.dtype), self.case.last[1], self.case.dims
        )
        self.conv.grad_weight(self.x, self.case.weight, self.g, per_sample=True, out=out)
        self.compare("per-sample grad_weight", out, exact)

    def check_accumulate(self):
        x, w = self.x.copy(order="K"), self.w.copy(order="K")
        self.conv.grad_input(self.case.input, self.w, self.g, out=x, accumulate=True)
        self.compare("accumulated grad_input", x, self.exact_input + wide(self.x))
        self.conv.grad_weight(self.x, self.case.weight, self.g, out=w, accumulate=True)
        self.compare("accumulated grad_weight", w, self.exact_weight + wide(self.w))

    def check_backward(self):
        results = self.conv.backward(self.x, self.w, self.g)
        exact = (self.exact_input, self.exact_weight, self.exact_bias())
        for name, result, expected in zip(results._fields, results, exact, strict=True):
            self.compare(f"backward's {name}", result, expected)

    def check_double(self):
        gg_input, gg_weight, gg_bias, _ = self.case.arrays(seed=1)
        results = self.conv.double_backward(self.x, self.w, self.g, gg_input, gg_weight, gg_bias)
        x, g, gg_input = map(self.batch, (self.x, self.g, gg_input))
        exact = self.reference.double_backward(x, self.w, g, gg_input, gg_weight, gg_bias)
        for name, result, expected in zip(results._fields, results, exact, strict=True):
            self.compare(f"double_backward's {name}", result, expected)
