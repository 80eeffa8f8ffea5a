"""Checking one call, and asking for the kernels of each of its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from . import relations
from .arguments import Shape
from .arrays import DType, Form, Layout, check_not_broadcast, dtype_named, name_of, read_order
from .device import Device
from .kernel import Request
from .layer import LayerOptions
from .library import Library
from .names import REAL_DTYPES
from .plans import ABSENT, RESULT, Addend, CallPlan, Sum
from .problem import MAX_DIMS, Problem, bias_problem, check_sizes, expect_shape, resolve
from .sources import Source
from .steps import ROLES, Complex, Fill, Real, Step

#: The arrays that each pass reads, in the order of its C function.
_OPERANDS = {
    "forward": ("input", "weight", "bias"),
    "input": ("weight", "grad_output"),
    "weight": ("input", "grad_output"),
    "bias": ("grad_output",),
}
_GRADIENTS = ("input", "weight", "bias")


def request(
    layer: LayerOptions, problem: Problem, grad: str, dtype: str, **options: bool
) -> Request:
    """The request for one of a layer's passes. `options` are further fields of it."""
    if grad == "bias":
        problem = bias_problem(problem.output_shape, problem.batched, layer.transposed)
        return Request(problem, grad, dtype, output_last=options.get("output_last", False))
    return Request(
        problem, grad, dtype, algorithm=layer.algorithm, candidate=layer.candidate, **options
    )


class CallPlanner:
    """Makes the plan of one call. There is a method for each pass of `Conv`, with its options.

    `names` are those of the call's arrays, in order, and `forms` describes those that are given.
    Each result takes the memory order of one of them, unless `last` says which all shall have.
    A caller that has resolved the `problem` already may give that too.
    """

    def __init__(
        self,
        source: Source,
        layer: LayerOptions,
        device: Device,
        names: Sequence[str],
        forms: Mapping[str, Form],
        last: bool | None = None,
        problem: Problem | None = None,
    ) -> None:
        self._source, self._layer, self._device, self._last = source, layer, device, last
        self._names, self._forms, self._known = tuple(names), forms, problem
        self._dtype = _shared_dtype(forms)
        self._real = REAL_DTYPES[name_of(self._dtype)]
        self._read: set[str | None] = set()
        self._workspace = 0

    def forward(self, output_size: int | Shape | None) -> CallPlan:
        """The plan of `Conv.forward`."""
        shapes = (self._forms["input"].shape, self._forms["weight"].shape)
        problem = self._begin(self._known or resolve(self._layer, *shapes, output_size=output_size))
        self._expect("bias", (problem.out_channels,), "the output channels'")
        return self._single("forward", self._result(problem.output_shape, like="input"))

    def grad_input(self, input_shape: Shape, accumulate: bool) -> CallPlan:
        """The plan of `Conv.grad_input`."""
        self._begin_gradient(input_shape, self._forms["weight"].shape)
        layout = self._result(input_shape, like="grad_output")
        return self._single("input", layout, accumulate=accumulate)

    def grad_weight(self, weight_shape: Shape, per_sample: bool, accumulate: bool) -> CallPlan:
        """The plan of `Conv.grad_weight`."""
        problem = self._begin_gradient(self._forms["input"].shape, weight_shape)
        if per_sample:
            layout = self._result((problem.batch, *weight_shape), like=None)
        else:
            layout = self._result(weight_shape, like="input")
        return self._single("weight", layout, per_sample=per_sample, accumulate=accumulate)

    def grad_bias(self, batched: bool) -> CallPlan:
        """The plan of `Conv.grad_bias`."""
        shape = self._forms["grad_output"].shape
        dims = len(shape) - 1 - batched
        if not 1 <= dims <= MAX_DIMS:
            form = "(batch, channels, *spatial)" if batched else "(channels, *spatial)"
            raise ValueError(
                f"grad_output has shape {shape}, but with batched={batched} must be {form} "
                f"with 1 to {MAX_DIMS} spatial axes"
            )
        check_sizes("grad_output", shape, dims)
        problem = self._begin(bias_problem(shape, batched, self._layer.transposed))
        return self._single("bias", self._result((problem.out_channels,), like=None))

    def backward(self, mask: Sequence[bool]) -> CallPlan:
        """The plan of `Conv.backward`."""
        problem = self._begin_gradient(self._forms["input"].shape, self._forms["weight"].shape)
        layouts = {
            grad: self._result((problem.out_channels,), like=None)
            if grad == "bias"
            else self._result(self._forms[grad].shape, like=grad)
            for grad, asked in zip(_GRADIENTS, mask, strict=True)
            if asked
        }
        self._fetch(list(layouts))
        sums = {
            grad: Sum(layout, (self._addend(grad, _OPERANDS[grad], layout),))
            for grad, layout in layouts.items()
        }
        return self._plan(*map(sums.get, _GRADIENTS))

    def double_backward(self, mask: Sequence[bool]) -> CallPlan:
        """The plan of `Conv.double_backward`: each result is made of the other two's passes."""
        problem = self._begin_gradient(self._forms["input"].shape, self._forms["weight"].shape)
        self._expect("gg_input", problem.input_shape, "the input's")
        self._expect("gg_weight", problem.weight_shape, "the weight's")
        self._expect("gg_bias", (problem.out_channels,), "the output channels'")
        wanted = {
            like: (
                "forward" if like == "grad_output" else like,
                [pair for pair in pairs if self._forms.keys() >= set(pair)],
                self._result(self._forms[like].shape, like),
            )
            for (like, pairs), asked in zip(relations.DOUBLE_BACKWARD.items(), mask, strict=True)
            if asked
        }
        self._fetch([grad for grad, pairs, _ in wanted.values() if pairs])
        sums = {like: Sum(it[-1], self._addends(*it)) for like, it in wanted.items()}
        return self._plan(*map(sums.get, relations.DOUBLE_BACKWARD))

    def _addends(
        self, grad: str, pairs: Sequence[tuple[str, str]], layout: Layout
    ) -> tuple[Addend, ...]:
        """Those of one result of the double backward."""
        problem, bias = self._problem, ("gg_bias",) if grad == "forward" else ()
        if not pairs:
            return (self._reading(bias or (None,), Fill(problem.dims)),)
        if len(pairs) == 1:
            return (self._addend(grad, pairs[0] + bias, layout),)
        if self._dtype.itemsize == 2 and 0 not in problem.input_shape + problem.weight_shape:
            return (self._reading((*pairs[0], *pairs[1], *bias), self._stacked(layout)),)
        second = self._addend(grad, (*pairs[1], None), layout, accumulate=True)
        return self._addend(grad, pairs[0] + bias, layout), second

    def _stacked(self, layout: Layout) -> Step:
        from . import stacking  # which only a module with a half type has

        orders = self._orders("forward", ("input", "weight", None), layout)
        layer = self._layer
        if self._problem.causal and layer.algorithm in ("auto", "tune"):
            layer = layer._replace(algorithm="direct")  # a slab's padding would not show it
        return stacking.stacked(
            self._problem,
            lambda part: self._step(request(layer, part, "forward", self._real, **orders)),
        )

    def _single(self, grad: str, layout: Layout, **options: bool) -> CallPlan:
        accumulate = options.get("accumulate", False)
        if accumulate and "out" not in self._forms:
            raise ValueError("accumulate=True needs out, the array to add to")
        self._fetch([grad])
        plan = self._plan(Sum(layout, (self._addend(grad, _OPERANDS[grad], layout, **options),)))
        plan.out, plan.accumulate = self._operands.get("out"), accumulate
        return plan

    def _plan(self, *results: Sum | None) -> CallPlan:
        """An array that no step reads may be a stand-in of one element, and is never copied."""
        operands = []
        for name, operand in self._operands.items():
            if name in self._read:
                if not operand.dense:
                    self._device.require(f"a dense copy of {name}", operand.layout)
                operands.append((self._names.index(name), operand))
        return CallPlan(self._names, tuple(operands), results, self._workspace)

    def _begin(self, problem: Problem) -> Problem:
        self._problem, dims, last = problem, problem.dims, bool(self._last)
        self._operands = {
            name: read_order(form, self._dtype, dims, last) for name, form in self._forms.items()
        }
        return problem

    def _begin_gradient(self, input_shape: Shape, weight_shape: Shape) -> Problem:
        shapes, output = (input_shape, weight_shape), self._forms["grad_output"].shape
        return self._begin(self._known or resolve(self._layer, *shapes, grad_output_shape=output))

    def _expect(self, name: str, shape: Shape, whose: str) -> None:
        if name in self._forms:
            expect_shape(name, self._forms[name].shape, shape, whose)

    def _result(self, shape: Shape, like: str | None) -> Layout:
        """The layout that a kernel writes: `out`'s, or else in the order of the array `like`."""
        if out := self._forms.get("out"):
            self._expect("out", shape, "the result's")
            check_not_broadcast(out)
            return self._operands["out"].layout
        last = like is not None and (
            self._operands[like].last if self._last is None else self._last
        )
        layout = Layout.of(shape, self._dtype, self._problem.dims, last)
        self._device.require("the result", layout)
        return layout

    def _fetch(self, grads: Sequence[str]) -> None:
        """Get the libraries of `grads` together, so that they are built side by side."""
        problem = self._problem
        kind = (self._device.target, problem.dims, name_of(self._dtype), problem.transposed)
        tf32 = bool(self._layer.tf32)
        self._libraries: Mapping[str, Library] = self._source.libraries(*kind, grads, tf32)

    def _addend(
        self, grad: str, names: Sequence[str | None], layout: Layout, **options: bool
    ) -> Addend:
        options |= self._orders(grad, names, layout)
        made = request(self._layer, self._problem, grad, self._real, **options)
        start = self._step(made)
        if self._dtype.kind != "c":
            return self._reading(names, start)
        add = start if grad == "bias" else self._step(replace(made, accumulate=True))
        return self._reading(names, Complex(start, add))

    def _step(self, made: Request) -> Real:
        threads = self._layer.threads
        kernel = self._source.kernel(self._libraries[made.grad], made, self._device, threads)
        self._workspace = max(self._workspace, kernel.workspace)
        return Real(kernel, threads)

    def _orders(self, grad: str, names: Sequence[str | None], result: Layout) -> dict[str, bool]:
        """The fields of a request that give its arrays' memory orders."""
        roles = ROLES[grad]
        orders = {f"{roles[-1]}_last": result.last}
        for role, name in zip(roles, names, strict=False):
            if name in self._operands:
                orders[f"{role}_last"] = self._operands[name].layout.last
        orders.pop("bias_last", None)
        return orders

    def _reading(self, names: Sequence[str | None], step: Step) -> Addend:
        self._read.update(names)
        places = [self._names.index(name) if name in self._forms else ABSENT for name in names]
        return Addend(step, itemgetter(*places, RESULT))


def _shared_dtype(forms: Mapping[str, Form]) -> DType:
    """The arrays' one dtype, in the machine's byte order."""
    (first, name), *others = [(name, name_of(form.dtype)) for name, form in forms.items()]
    if name not in REAL_DTYPES:
        raise TypeError(f"{first} has dtype {name}: convert it to one of {', '.join(REAL_DTYPES)}")
    for other, other_name in others:
        if other_name != name:
            raise TypeError(
                f"{other} has dtype {other_name}, but {first} has {name}: "
                "all arrays of a call must share one dtype"
            )
    return dtype_named(name)
