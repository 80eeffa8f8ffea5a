"""A compiled library, and the calls into it."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from struct import Struct
from typing import Any

from . import interrupts, workspace
from . import threads as teams
from .names import C_ELEMENTS, DTYPE_SUFFIXES, variant_name
from .problem import Problem

#: The header's declarations, already parsed. Without it they are parsed when a library opens.
PARSED_DECLARATIONS = "_declarations.py"

_COPIED_FIELDS = (
    *("batch", "in_channels", "out_channels", "groups", "input_size", "kernel_size"),
    *("stride", "dilation", "pad_before", "pad_after", "output_padding"),
)
_GEOMETRY = ("kernel_size", "stride", "dilation")

#: From about this many cycles on, a pass gains from threads, and a microsecond is nothing to it.
_LONG_CYCLES, _PRODUCTS_PER_CYCLE = 1 << 19, 16

#: A 64-bit little-endian file's magic, and its section headers' offset, size and number.
_ELF_HEADER, _ELF_MAGIC = Struct("<6s34xQ10xHH"), b"\x7fELF\x02\x01"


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

    def __repr__(self) -> str:
        return f"Library({str(self.folder)!r})"

    @cached_property
    def default_threads(self) -> Callable[[], int]:
        """A function that tells how many threads a count of 0 means on the thread that calls it."""
        return teams.default_count(self.file) if self.manifest["openmp"] else lambda: 1

    def constant(self, name: str) -> int:
        """One of the header's enumerators, such as "reflect" or "bad_workspace"."""
        return int(getattr(self.symbols, f"{self.name}_{name}".upper()))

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

    def __init__(self, library: Library, request: Request) -> None:
        if request.grad != "bias":
            _check_geometry(library, request.problem)
        variant = variant_name(request.grad, request.problem.transposed)
        self.library = library
        self.request = request
        self.entry = f"{library.name}_{variant}_{DTYPE_SUFFIXES[request.dtype]}"
        self.function: Any = getattr(library.symbols, self.entry)
        self.problem: Any = _problem_struct(library, request)
        self.elements: Any = library.ffi.typeof(f"{C_ELEMENTS[request.dtype]}[]")
        self._pointer: Any = library.ffi.typeof("void *")
        self._too_little_workspace = library.constant("bad_workspace")
        self._is_long = _cycles(request.problem) >= _LONG_CYCLES
        self.plan(1)

    def plan(self, threads: int | None = None) -> KernelPlan:
        """Ask the C planner. A CUDA library's plan does not depend on `threads`."""
        library = self.library
        plan = _new_struct(library, "plan")
        planner = getattr(library.symbols, f"{self.entry}_plan")
        counts = () if library.manifest["target"] == "cuda" else (threads or 0,)
        status = planner(self.problem, *counts, plan)
        if status == library.constant("bad_algorithm"):
            reason = library.text(plan.reason) or library.status_text(status)
            raise ValueError(
                f"algorithm={self.request.algorithm!r} cannot run this problem: {reason}. "
                "Use algorithm='direct'"
            )
        self.check(status)
        return KernelPlan(
            library.text(plan.kernel),
            "winograd" if plan.algorithm == library.constant("winograd") else "direct",
            library.text(plan.reason),
            plan.workspace,
            plan.tasks,
            plan.candidates,
            library.text(plan.target),
            library.folder / library.text(plan.source),
        )

    def check(self, status: int) -> None:
        """Raise the error that a status stands for, if any."""
        if status:
            machine = map(self.library.constant, ("bad_processor", "no_driver", "launch_failed"))
            error = RuntimeError if status in machine else ValueError
            raise error(f"{self.entry}: {self.library.status_text(status)}")

    def pointers(self, addresses: Sequence[int | None]) -> list[Any]:
        """Addresses as the function takes them. None is the null pointer."""
        cast = self.library.ffi.cast
        return [cast(self._pointer, address or 0) for address in addresses]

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
        problem.should_stop = self.library.ffi.cast("int (*)(void *)", interrupts.should_stop())
        return problem

    def _call(
        self, problem: Any, pointers: Sequence[Any], threads: int | None, kept: workspace.Kept
    ) -> None:
        count = 1 if teams.cut_off_thread and teams.is_cut_off() else threads or 0
        # Asking for the size first would plan twice, and the answer changes with OpenMP's
        # default thread count. A call that is refused has written nothing.
        status = self.function(problem, *pointers, *kept.buffer, count)
        if status == self._too_little_workspace:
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
    if _is_cut_short(path):
        raise ImportError(f"{path} is cut short: copy it again, or run make -B in {path.parent}")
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


def _is_cut_short(path: Path) -> bool:
    """Whether an ELF file lacks its last part, the section headers. Loading one would crash."""
    with path.open("rb") as file:
        header = file.read(_ELF_HEADER.size)
    if len(header) < _ELF_HEADER.size:
        return True
    magic, start, each, count = _ELF_HEADER.unpack(header)
    return bool(magic == _ELF_MAGIC and path.stat().st_size < start + each * count)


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
    windows = math.prod(problem.input_size if problem.transposed else problem.output_size)
    weights = math.prod(problem.weight_shape)
    padded = math.prod(
        map(sum, zip(problem.pad_before, problem.input_size, problem.pad_after, strict=True))
    )
    moved = problem.batch * problem.in_channels * padded + math.prod(problem.output_shape) + weights
    return problem.batch * windows * weights // _PRODUCTS_PER_CYCLE + moved


def _new_struct(library: Library, kind: str) -> Any:
    """A zeroed struct from Python's allocator.

    `ffi.new` would take it from malloc's heap. There each cached plan would cut the space that
    tensors have freed into pieces too small for the next, longer one, and the heap would grow.
    """
    ffi, name = library.ffi, f"{library.name}_{kind}"
    struct = ffi.from_buffer(f"{name} *", bytearray(ffi.sizeof(name)))
    struct.size = ffi.sizeof(name)
    return struct


def _problem_struct(library: Library, request: Request) -> Any:
    struct = _new_struct(library, "problem")
    for field in _COPIED_FIELDS:
        setattr(struct, field, getattr(request.problem, field))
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
