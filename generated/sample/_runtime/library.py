"""A compiled library, and the calls into it."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from _cffi_backend import FFI

from . import interrupts, relations, workspace
from . import threads as teams
from .names import DTYPE_SUFFIXES, variant_name
from .problem import Problem

#: The header's declarations, already parsed. Without it they are parsed when a library opens.
PARSED_DECLARATIONS = "_declarations.py"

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


class Library:
    """The shared library in `folder`, described by the manifest and the header beside it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()
        self.manifest: dict[str, Any] = json.loads((self.folder / "manifest.json").read_bytes())
        self.name: str = self.manifest["name"]
        self.ffi: Any = _declarations(self.folder, self.name)
        self.file = self.folder / f"lib{self.name}.so"
        self.symbols: Any = _open(self.ffi, self.file)
        self.on_gpu: bool = self.manifest["target"] == "cuda"
        self.constant = cache(self._constant)
        self.entry = cache(self._entry)
        self._struct_type = cache(lambda kind: self.ffi.typeof(f"{self.name}_{kind} *"))

    def __repr__(self) -> str:
        return f"Library({str(self.folder)!r})"

    @cached_property
    def default_threads(self) -> Callable[[], int]:
        """A function that tells how many threads a count of 0 means on the thread that calls it."""
        return teams.default_count(self.file) if self.manifest["openmp"] else lambda: 1

    def _constant(self, name: str) -> int:
        """One of the header's enumerators, such as "reflect" or "bad_workspace"."""
        return int(getattr(self.symbols, f"{self.name}_{name}".upper()))

    def _entry(self, grad: str, transposed: bool, dtype: str) -> tuple[str, Any, Any]:
        """A pass's name, its function, which here takes pointers of any type, and its planner."""
        name = f"{self.name}_{variant_name(grad, transposed)}_{DTYPE_SUFFIXES[dtype]}"
        function = getattr(self.symbols, name)
        kinds = self.ffi.typeof(function).args
        spelled = ", ".join("void *" if it.kind == "pointer" else it.cname for it in kinds)
        untyped = _ffi.cast(f"int (*)({spelled})", function)
        return name, untyped, getattr(self.symbols, f"{name}_plan")

    def new_struct(self, kind: str) -> Any:
        """A zeroed "problem" or "plan" with its size set, from Python's allocator.

        `ffi.new` would take it from malloc's heap. There each cached plan would cut the space that
        tensors have freed into pieces too small for the next, longer one, and the heap would grow.
        """
        pointer = self._struct_type(kind)
        size = _ffi.sizeof(pointer.item)
        struct = _ffi.from_buffer(pointer, bytearray(size))
        struct.size = size
        return struct

    def status_text(self, status: int) -> str:
        """What a status means."""
        return self.text(getattr(self.symbols, f"{self.name}_status_text")(status))

    def text(self, pointer: Any) -> str:
        """A C string of the library's."""
        return str(self.ffi.string(pointer).decode()) if pointer else ""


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
        entry = library.entry(request.grad, problem.transposed, request.dtype)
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
        plan = library.new_struct("plan")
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
        if not (self._is_long and interrupts.reach_this_thread()):
            self._call(self.problem, pointers, threads, workspace.kept)
        elif teams.is_cut_off() and (count := threads or self.library.default_threads()) > 1:
            interrupts.run(partial(self._call, self._stoppable, pointers, count), teams.stand_in())
        else:
            interrupts.run(partial(self._call, self._stoppable, pointers, threads))

    @cached_property
    def _stoppable(self) -> Any:
        """The problem for the main thread. Another thread must not wait for the GIL in a pass."""
        problem = _problem_struct(self.library, self.request)
        problem.saved_plan = self._saved_plan
        problem.should_stop = self.library.ffi.cast("int (*)(void *)", interrupts.should_stop())
        return problem

    def _call(
        self, problem: Any, pointers: Sequence[Any], threads: int | None, kept: workspace.Kept
    ) -> None:
        count = 1 if teams.cut_off_thread and teams.is_cut_off() else threads or 0
        # The size changes with OpenMP's default thread count. A refused call has written nothing.
        status = self.function(problem, *pointers, *kept.buffer, count)
        if status and status == self.library.constant("bad_workspace"):
            scratch = kept.reserve(self.plan(count).workspace)
            status = self.function(problem, *pointers, *scratch, count)
        if status:
            self.check(status)


def parse_declarations(header: str) -> str:
    """The text of the file `PARSED_DECLARATIONS`, which saves each process from parsing C."""
    import tempfile

    from cffi import recompiler

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, PARSED_DECLARATIONS)
        recompiler.make_py_source(_parse(header), path.stem, str(path))
        return path.read_text(encoding="utf-8")


def _parse(header: str) -> Any:
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(re.split(r"/\* Declarations (?:begin|end)\. \*/", header)[1])
    return ffi


def _declarations(folder: Path, name: str) -> Any:
    parsed = folder / PARSED_DECLARATIONS
    if not parsed.exists():
        return _parse((folder / f"{name}.h").read_text(encoding="utf-8"))
    namespace: dict[str, Any] = {}
    exec(parsed.read_bytes(), namespace)
    return namespace["ffi"]


def _open(ffi: Any, path: Path) -> Any:
    if not path.exists():
        raise ImportError(f"{path} has not been built: run make in {path.parent}")
    try:
        # Unloading a library would take the OpenMP runtime from under its parked threads.
        return ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE)
    except OSError as error:
        missing = re.search(r"lib(gomp|omp|iomp5)\b", str(error))
        if missing is None:
            raise ImportError(f"cannot load {path}: {error}") from error
        raise ImportError(
            f"{path.name} needs the OpenMP runtime {missing[0]}: install it (libgomp1 or libomp5 "
            f"on Debian), or build the module with --no-openmp. {error}"
        ) from error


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
    struct = library.new_struct("problem")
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
