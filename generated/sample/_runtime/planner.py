"""Checking one call and choosing the kernels for each of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from . import stacking
from .arguments import Shape
from .arrays import Array, Device, DType, Layout, Operand, dtype_named, overlaps_itself, read_order
from .layer import Layer
from .library import Library, Request
from .names import REAL_DTYPES
from .plans import Plan, Result, Term
from .problem import MAX_DIMS, Problem, bias_problem, check_sizes, expect_shape, resolve
from .sources import Source
from .steps import Complex, Fill, Real, Step

#: For each pass, what each array of its C function is shaped like. The result comes last.
_ROLES = {
    "forward": ("input", "weight", "bias", "output"),
    "input": ("weight", "output", "input"),
    "weight": ("input", "output", "weight"),
    "bias": ("output", "bias"),
}


def layouts(request: Request, dtype: DType) -> tuple[Layout, ...]:
    """The layouts of the arrays that a request's C function takes."""
    problem = request.problem
    samples = (problem.batch,) * request.per_sample
    forms = {
        "input": (problem.input_shape, request.input_last),
        "weight": (samples + problem.weight_shape, request.weight_last),
        "output": (problem.output_shape, request.output_last),
        "bias": ((problem.out_channels,), False),
    }
    chosen = (forms[role] for role in _ROLES[request.grad])
    return tuple(Layout.of(shape, dtype, problem.dims, last) for shape, last in chosen)


def request(layer: Layer, problem: Problem, grad: str, dtype: str, **options: bool) -> Request:
    """The request for one of a layer's passes. `options` are further fields of it."""
    if grad == "bias":
        problem = bias_problem(problem.output_shape, problem.batched, layer.transposed)
        return Request(problem, grad, dtype, output_last=options.get("output_last", False))
    chosen = Request(problem, grad, dtype, algorithm=layer.algorithm, candidate=layer.candidate)
    return replace(chosen, **options)  # type: ignore[arg-type]


class Planner:
    """Makes the plan of one call. There is a method for each pass of `Conv`, with its options.

    `arrays` holds the call's arrays by name and in order, with None for each that is absent.
    """

    def __init__(
        self, source: Source, layer: Layer, device: Device, arrays: Mapping[str, Array | None]
    ) -> None:
        self._source, self._layer, self._device = source, layer, device
        self._places = {name: place for place, name in enumerate(arrays)}
        self._arrays = {name: array for name, array in arrays.items() if array is not None}
        self._shapes = {name: tuple(array.shape) for name, array in self._arrays.items()}
        self._dtype = _shared_dtype(self._arrays)
        self._real = REAL_DTYPES[self._dtype.name]

    def forward(self, output_size: int | Shape | None) -> Plan:
        """The plan of `Conv.forward`."""
        shapes = self._shapes
        problem = resolve(self._layer, shapes["input"], shapes["weight"], output_size=output_size)
        self._expect("bias", (problem.out_channels,), "the output channels'")
        layout = self._result(problem, problem.output_shape, like="input")
        return self._single(problem, "forward", ("input", "weight", "bias"), layout)

    def grad_input(self, input_shape: Shape, accumulate: bool) -> Plan:
        """The plan of `Conv.grad_input`."""
        problem = self._gradient_problem(input_shape, self._shapes["weight"])
        layout = self._result(problem, input_shape, like="grad_output")
        names = ("weight", "grad_output")
        return self._single(problem, "input", names, layout, accumulate=accumulate)

    def grad_weight(self, weight_shape: Shape, per_sample: bool, accumulate: bool) -> Plan:
        """The plan of `Conv.grad_weight`."""
        problem = self._gradient_problem(self._shapes["input"], weight_shape)
        if per_sample:
            layout = self._result(problem, (problem.batch, *weight_shape), like=None)
        else:
            layout = self._result(problem, weight_shape, like="input")
        names = ("input", "grad_output")
        options = {"per_sample": per_sample, "accumulate": accumulate}
        return self._single(problem, "weight", names, layout, **options)

    def grad_bias(self, batched: bool) -> Plan:
        """The plan of `Conv.grad_bias`."""
        shape = self._shapes["grad_output"]
        dims = len(shape) - 1 - batched
        if not 1 <= dims <= MAX_DIMS:
            form = "(batch, channels, *spatial)" if batched else "(channels, *spatial)"
            raise ValueError(
                f"grad_output has shape {shape}, but with batched={batched} must be {form} "
                f"with 1 to {MAX_DIMS} spatial axes"
            )
        check_sizes("grad_output", shape, dims)
        problem = bias_problem(shape, batched, self._layer.transposed)
        layout = self._result(problem, (problem.out_channels,), like=None)
        return self._single(problem, "bias", ("grad_output",), layout)

    def backward(self, mask: Sequence[bool]) -> Plan:
        """The plan of `Conv.backward`."""
        problem = self._gradient_problem(self._shapes["input"], self._shapes["weight"])
        passes = (
            ("input", ("weight", "grad_output"), problem.input_shape, "input"),
            ("weight", ("input", "grad_output"), problem.weight_shape, "weight"),
            ("bias", ("grad_output",), (problem.out_channels,), None),
        )
        wanted = {
            grad: (names, self._result(problem, shape, like))
            for (grad, names, shape, like), asked in zip(passes, mask, strict=True)
            if asked
        }
        term = self._terms(problem, list(wanted))
        results = {
            grad: Result(layout, (term(grad, names, layout),))
            for grad, (names, layout) in wanted.items()
        }
        return self._plan(problem, [results.get(grad) for grad, *_ in passes])

    def double_backward(self, mask: Sequence[bool]) -> Plan:
        """The plan of `Conv.double_backward`: each result is made of the other two's passes."""
        problem = self._gradient_problem(self._shapes["input"], self._shapes["weight"])
        self._expect("gg_input", problem.input_shape, "the input's")
        self._expect("gg_weight", problem.weight_shape, "the weight's")
        self._expect("gg_bias", (problem.out_channels,), "the output channels'")
        products = {
            "input": ("input", [("gg_weight", "grad_output")]),
            "weight": ("weight", [("gg_input", "grad_output")]),
            "grad_output": ("forward", [("gg_input", "weight"), ("input", "gg_weight")]),
        }
        wanted = {
            like: (
                grad,
                [pair for pair in pairs if self._arrays.keys() >= set(pair)],
                self._result(problem, self._shapes[like], like),
            )
            for (like, (grad, pairs)), asked in zip(products.items(), mask, strict=True)
            if asked
        }
        term = self._terms(problem, [grad for grad, pairs, _ in wanted.values() if pairs])
        results = {
            like: Result(layout, self._sum(problem, term, grad, pairs, layout))
            for like, (grad, pairs, layout) in wanted.items()
        }
        return self._plan(problem, [results.get(like) for like in products])

    def _sum(
        self,
        problem: Problem,
        term: Callable[..., Term],
        grad: str,
        pairs: Sequence[tuple[str, str]],
        layout: Layout,
    ) -> tuple[Term, ...]:
        """The terms of one result of the double backward."""
        bias = ("gg_bias",) if grad == "forward" else ()
        if not pairs:
            return (Term(Fill(problem.dims), self._places_of(bias or (None,))),)
        if len(pairs) == 1:
            return (term(grad, pairs[0] + bias, layout),)
        if self._dtype.itemsize == 2 and 0 not in problem.input_shape + problem.weight_shape:
            return (self._stacked(problem, (*pairs[0], *pairs[1], *bias), layout),)
        second = term(grad, (*pairs[1], None), layout, accumulate=True)
        return term(grad, pairs[0] + bias, layout), second

    def _stacked(self, problem: Problem, names: Sequence[str], layout: Layout) -> Term:
        library = self._libraries(problem, ["forward"])["forward"]
        orders = self._orders(problem, "forward", ("input", "weight", None), layout)
        layer = self._layer
        if problem.causal and layer.algorithm != "winograd":
            layer = layer._replace(algorithm="direct")  # a slab's padding would not show it

        def forward(part: Problem) -> Real:
            made = request(layer, part, "forward", self._real, **orders)
            return self._real_step(library, made)

        return Term(stacking.stacked(problem, forward), self._places_of(names))

    def _single(
        self, problem: Problem, grad: str, names: Sequence[str], layout: Layout, **options: bool
    ) -> Plan:
        accumulate = options.get("accumulate", False)
        if accumulate and "out" not in self._arrays:
            raise ValueError("accumulate=True needs out, the array to add to")
        term = self._terms(problem, [grad])(grad, names, layout, **options)
        plan = self._plan(problem, [Result(layout, (term,))])
        if "out" not in self._arrays:
            return plan
        out = self._operand("out", problem)
        return replace(plan, out=out, accumulate=accumulate)

    def _plan(self, problem: Problem, results: Sequence[Result | None]) -> Plan:
        read = {place for result in results if result for _, at in result.terms for place in at}
        operands = []
        for name in self._arrays:
            if self._places[name] in read:
                operand = self._operand(name, problem)
                if not operand.dense:
                    self._device.require(f"a dense copy of {name}", operand.layout)
                operands.append((self._places[name], operand))
        return Plan(tuple(operands), tuple(results))

    def _gradient_problem(self, input_shape: Shape, weight_shape: Shape) -> Problem:
        shape = self._shapes["grad_output"]
        return resolve(self._layer, input_shape, weight_shape, grad_output_shape=shape)

    def _operand(self, name: str, problem: Problem) -> Operand:
        return read_order(self._arrays[name], self._dtype, problem.dims)

    def _expect(self, name: str, shape: Shape, whose: str) -> None:
        if name in self._shapes:
            expect_shape(name, self._shapes[name], shape, whose)

    def _result(self, problem: Problem, shape: Shape, like: str | None) -> Layout:
        """The layout that a kernel writes: `out`'s, or else in the order of the array `like`."""
        if "out" in self._arrays:
            self._expect("out", shape, "the result's")
            out = self._arrays["out"]
            if overlaps_itself(out):
                raise ValueError(
                    f"out has strides {tuple(out.strides)}, so its elements overlap each other: "
                    "pass an array in which each element has its own memory"
                )
            return self._operand("out", problem).layout
        last = like is not None and self._operand(like, problem).last
        layout = Layout.of(shape, self._dtype, problem.dims, last)
        self._device.require("the result", layout)
        return layout

    def _libraries(self, problem: Problem, grads: Sequence[str]) -> Mapping[str, Library]:
        kind = (self._device.target, problem.dims, self._dtype.name, problem.transposed)
        return self._source.libraries(*kind, grads)

    def _terms(self, problem: Problem, grads: Sequence[str]) -> Callable[..., Term]:
        """Fetch the libraries of `grads` together, and return what makes a term from them."""
        return partial(self._term, self._libraries(problem, grads), problem)

    def _term(
        self,
        libraries: Mapping[str, Library],
        problem: Problem,
        grad: str,
        names: Sequence[str | None],
        layout: Layout,
        **options: bool,
    ) -> Term:
        library = libraries[grad]
        options |= self._orders(problem, grad, names, layout)
        made = request(self._layer, problem, grad, self._real, **options)
        step: Step
        step = start = self._real_step(library, made)
        if self._dtype.kind == "c":
            add = start if grad == "bias" else self._real_step(library, made, accumulate=True)
            step = Complex(start, add)
        return Term(step, self._places_of(names))

    def _real_step(self, library: Library, made: Request, **changes: Any) -> Real:
        made, threads = replace(made, **changes), self._layer.threads
        kernel = self._source.kernel(library, made, self._device, threads)
        return Real(kernel, layouts(made, dtype_named(self._real)), threads)

    def _orders(
        self, problem: Problem, grad: str, names: Sequence[str | None], result: Layout
    ) -> dict[str, bool]:
        """The fields of a request that give its arrays' memory orders."""
        *roles, result_role = _ROLES[grad]
        orders = {result_role: result.last}
        for role, name in zip(roles, names, strict=True):
            if name in self._arrays:
                orders[role] = self._operand(name, problem).layout.last
        return {f"{role}_last": last for role, last in orders.items() if role != "bias"}

    def _places_of(self, names: Sequence[str | None]) -> tuple[int | None, ...]:
        return tuple(self._places[name] if name in self._arrays else None for name in names)


def _shared_dtype(arrays: Mapping[str, Array]) -> DType:
    """The arrays' one dtype, in the machine's byte order."""
    (first, name), *others = ((name, array.dtype.name) for name, array in arrays.items())
    if name not in REAL_DTYPES:
        raise TypeError(f"{first} has dtype {name}: convert it to one of {', '.join(REAL_DTYPES)}")
    for other, other_name in others:
        if other_name != name:
            raise TypeError(
                f"{other} has dtype {other_name}, but {first} has {name}: "
                "all arrays of a call must share one dtype"
            )
    return dtype_named(name)
