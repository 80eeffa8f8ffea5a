"""The kernel for a reading, planned once and handed to the handler."""

from __future__ import annotations

import hashlib
import math
import threading
from copy import copy
from dataclasses import dataclass

import numpy as np

import convgen
from convgen.compiler.toolchain import host
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.jax import _arrange, _handler, _report
from convgen.jax._readings import OUT, Reading
from convgen.runtime.kernel import Kernel


@dataclass(frozen=True)
class CustomCall:
    """How a compiled program calls a kernel. `operands` are `LHS` and `RHS` in the kernel's order.

    The `key` depends on the problem alone, so JAX's persistent cache serves other processes.
    """

    target: str
    key: np.int64
    operands: tuple[int, ...]


_lock = threading.Lock()
_added: dict[int, tuple[str, _handler.Counter]] = {}

#: Why the kernels of a rank and a dtype, or their forced FFT, did not build. No layer tries again.
_unbuildable: dict[tuple[int, str, bool], ToolchainError] = {}


def find(reading: Reading, dtype: str, algorithm: str) -> CustomCall:
    """The pass for a reading. Raises if no kernel can run it."""
    kind, run = (reading.convolution.dims, dtype, algorithm == "fft"), reading.as_run
    if kind in _unbuildable:
        raise copy(_unbuildable[kind])
    try:
        _handler.load()
        kernel = _kernel(run, dtype, algorithm)
    except ToolchainError as error:
        _unbuildable[kind] = copy(error)  # which has no traceback
        raise
    transposed = kernel.request.problem.transposed
    roles = (run.g, run.w) if transposed else (run.x, run.w, run.g)
    operands = tuple(array for array in roles if array != OUT)
    arrays = (*operands, OUT)
    elements = [math.prod(_arrange.kernel_shape(reading, array)) for array in arrays]
    weight = (arrays.index(run.w), run.turned_rows)
    identity = repr((kernel.request, weight, reading.grad)).encode()
    key = int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest(), "little") >> 1
    with _lock:
        if key not in _added:
            _added[key] = _handler.add(key, kernel, elements, *weight)
        _report.note_pass(reading, dtype, *_added[key])
    return CustomCall(_handler.TARGETS[reading.grad], np.int64(key), operands)


def _kernel(reading: Reading, dtype: str, algorithm: str) -> Kernel:
    axes, shapes = reading.axes, reading.shapes
    # One convolution is both a plain layer's input gradient and the transposed layer's forward
    # pass. They run the same kernels, but the latter is causal in more cases.
    transposed = reading.x == OUT and reading.causal_axes(True) > reading.causal_axes(False)
    if algorithm in ("auto", "tune") and reading.hides_causality:
        algorithm = "direct"
    conv = convgen.Conv(
        [axis.stride for axis in axes],
        [(axis.pad_before, axis.pad_after) for axis in axes],
        [axis.dilation for axis in axes],
        reading.groups,
        transposed=transposed,
        algorithm=algorithm,
        threads=host.cores(),
    )
    input, output = (reading.g, reading.x) if transposed else (reading.x, reading.g)
    (kernel,) = conv._kernels(
        ["forward" if transposed else reading.grad],
        shapes[input],
        shapes[reading.w],
        dtype,
        output_size=shapes[output][2:],
        input_last=reading.is_last(input),
        weight_last=reading.is_last(reading.w),
        output_last=reading.is_last(output),
        per_sample=reading.per_sample,
    )
    return kernel
