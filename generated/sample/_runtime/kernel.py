"""One pass of a general library: its request, its plan and the call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from _cffi_backend import FFI

from . import interrupts, relations, workspace
from . import threads as teams
from .library import Library
from .names import DTYPE_SUFFIXES, variant_name
from .problem import Problem

_COPIED_FIELDS = (
    *("batch", "in_channels", "out_channels", "groups", "input_size", "kernel_size"),
    *("stride", "dilation", "pad_before", "pad_after", "output_padding"),
)
_read_fields = attrgetter(*_COPIED_FIELDS)
_GEOMETRY = ("kernel_size", "stride", "dilation")

#: From about this many cycles on, a pass gains from threads, and a microsecond is nothing to it.
_LONG_CYCLES, _PRODUCTS_PER_CYCLE = 1 << 19, 16

_ffi: Any = FFI()
_POINTER = _ffi.typeof("void *")

#: The algorithms that a plan can name.
_PLANNED = ("direct", "winograd", "fft")


@dataclass(frozen=True)
class Request:
    """One pass in a real dtype. `grad` is "forward", "input", "weight" or "bias"."""

    problem: Problem
    grad: str
    dtype: str
    input_last: bool = False
    weight_last: bool = False
    output_last: bool = False
    algorithm: str = "auto"
    accumulate: bool = False
    per_sample: bool = False
    candidate: int = 0


@dataclass(frozen=True)
class KernelPlan:
    """What the C planner decided for a request. `workspace` is in bytes."""

    kernel: str
    algorithm: str
    reason: str
    workspace: int
    tasks: int
    candidates: int
    target: str
    source: Path


class Kernel:
    """A request bound to the C function that runs it. Making one raises if none can.

    A function takes these arrays, the result last:

        forward   input, weight, bias or None, output
        input     weight, grad_output, grad_input
        weight    input, grad_output, grad_weight
        bias      grad_output, grad_bias
    """

    def __init__(self, library: Library, request: Request, threads: int | None = 1) -> None:
        problem = request.problem
        if request.grad != "bias":
            _check_geometry(library, problem)
        self.library, self.request = library, request
        entry = _entry(library, request.grad, problem.transposed, request.dtype)
        self.entry, self.function, self._planner = entry
        self.problem: Any = _problem_struct(library, request)
        self._is_long = _cycles(problem) >= _LONG_CYCLES
        # Only this first question writes there, since any thread may be running the pass later.
        self._saved_plan = _ffi.from_buffer(bytearray(library.constant("saved_plan_size")))
        self.problem.saved_plan = self._saved_plan
        plan = self._ask(self.problem, threads)
        self.name, self.workspace = library.text(plan.kernel), int(plan.workspace)

    def plan(self, threads: int | None = None) -> KernelPlan:
        """Ask the C planner. A CUDA library's plan does not depend on `threads`."""
        library = self.library
        plan = self._ask(_problem_struct(library, self.request), threads)
        return KernelPlan(
            library.text(plan.kernel),
            next(name for name in _PLANNED if plan.algorithm == library.constant(name)),
            library.text(plan.reason),
            plan.workspace,
            plan.tasks,
            plan.candidates,
            library.text(plan.target),
            library.folder / library.text(plan.source),
        )

    def _ask(self, problem: Any, threads: int | None) -> Any:
        library = self.library
        plan = _new_struct(library, "plan")
        counts = () if library.on_gpu else (threads or 0,)
        status = self._planner(problem, *counts, plan)
        if status == library.constant("bad_algorithm"):
            reason = library.text(plan.reason) or library.status_text(status)
            raise ValueError(
                f"algorithm={self.request.algorithm!r} cannot run this problem: {reason}. "
                "Use algorithm='direct'"
            )
        self.check(status)
        return plan

    def check(self, status: int) -> None:
        """Raise the error that a status stands for, if any."""
        if status:
            machine = map(self.library.constant, ("bad_processor", "no_driver", "launch_failed"))
            error = RuntimeError if status in machine else ValueError
            raise error(f"{self.entry}: {self.library.status_text(status)}")

    def pointers(self, addresses: Sequence[int | None]) -> list[Any]:
        """Addresses as the function takes them. None is the null pointer."""
        return [_ffi.cast(_POINTER, address or 0) for address in addresses]

    def queue(self, pointers: Sequence[Any], scratch: Any, stream: Any) -> Any:
        """Queue a CUDA library's kernel, with `workspace` bytes of scratch. Returns the status."""
        return self.function(self.problem, *pointers, scratch, self.workspace, stream)

    def run(self, pointers: Sequence[Any], threads: int | None) -> None:
        """Run a CPU library's kernel. The GIL is released meanwhile, and Ctrl-C stops it."""
        if self._is_long:
            self.library.run_long(partial(self._call, pointers), threads)
        else:
            count = 1 if teams.cut_off_thread and teams.is_cut_off() else threads or 0
            self._call(pointers, count, workspace.kept, None)

    @cached_property
    def _stoppable(self) -> Any:
        """The problem for the main thread. Another thread must not wait for the GIL in a pass."""
        problem = _problem_struct(self.library, self.request)
        problem.saved_plan = self._saved_plan
        problem.should_stop = self.library.ffi.cast("int (*)(void *)", interrupts.should_stop())
        return problem

    def _call(self, pointers: Sequence[Any], count: int, kept: workspace.Kept, stop: Any) -> None:
        problem = self._stoppable if stop else self.problem
        # The size changes with OpenMP's default thread count. A refused call has written nothing.
        status = self.function(problem, *pointers, *kept.buffer, count)
        if status and status == self.library.constant("bad_workspace"):
            scratch = kept.reserve(self.plan(count).workspace)
            status = self.function(problem, *pointers, *scratch, count)
        if status:
            self.check(status)


@cache
def _entry(library: Library, grad: str, transposed: bool, dtype: str) -> tuple[str, Any, Any]:
    """A pass's name, its function, and its planner."""
    name = f"{variant_name(grad, transposed)}_{DTYPE_SUFFIXES[dtype]}"
    return f"{library.name}_{name}", library.untyped(name), library.function(f"{name}_plan")


def _new_struct(library: Library, kind: str) -> Any:
    """A zeroed "problem" or "plan" with its size set, from Python's allocator.

    `ffi.new` would take it from malloc's heap. There each cached plan would cut the space that
    tensors have freed into pieces too small for the next, longer one, and the heap would grow.
    """
    pointer = _pointer_type(library, kind)
    size = _ffi.sizeof(pointer.item)
    struct = _ffi.from_buffer(pointer, bytearray(size))
    struct.size = size
    return struct


@cache
def _pointer_type(library: Library, kind: str) -> Any:
    return library.ffi.typeof(f"{library.name}_{kind} *")


def _check_geometry(library: Library, problem: Problem) -> None:
    for field in _GEOMETRY:
        fixed = tuple(library.manifest[field] or ())
        if fixed and getattr(problem, field) != fixed:
            raise ValueError(
                f"{library.name} was built for {field}={fixed} only, but this layer has "
                f"{field}={getattr(problem, field)}: build it without --{field.replace('_', '-')}"
            )


def _cycles(problem: Problem) -> int:
    """Roughly the least that a pass takes: for its products, and for the elements that it moves."""
    outputs, weights = math.prod(problem.output_size), math.prod(problem.weight_shape)
    windows = math.prod(problem.input_size) if problem.transposed else outputs
    padded = map(relations.padded_size, problem.input_size, problem.pad_before, problem.pad_after)
    moved = problem.in_channels * math.prod(padded) + problem.out_channels * outputs
    return problem.batch * (windows * weights // _PRODUCTS_PER_CYCLE + moved) + weights


def _problem_struct(library: Library, request: Request) -> Any:
    struct = _new_struct(library, "problem")
    struct[0] = dict(zip(_COPIED_FIELDS, _read_fields(request.problem), strict=True))
    orders = (library.constant("channels_first"), library.constant("channels_last"))
    struct.input_order = orders[request.input_last]
    struct.weight_order = orders[request.weight_last]
    struct.output_order = orders[request.output_last]
    struct.padding_mode = library.constant(request.problem.padding_mode)
    struct.algorithm = library.constant(request.algorithm)
    struct.accumulate = request.accumulate
    struct.per_sample = request.per_sample
    struct.candidate = request.candidate
    return struct
