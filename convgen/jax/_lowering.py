"""The rule that lowers `conv_general_dilated_p` on the CPU: to one of our passes, or as before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from convgen.jax import _arrange, _internals, _passes, _report
from convgen.jax._choice import xla_is_faster
from convgen.jax._readings import LHS, OUT, RHS, Convolution, read
from convgen.runtime.names import DTYPE_SUFFIXES


class _BetterOnXlaError(Exception):
    """A convolution that XLA keeps for the user's good, so that there is nothing to warn of."""


def lower(
    stock: _internals.Rule, algorithm: str, context: Any, *operands: Any, **parameters: Any
) -> Sequence[Any]:
    """Lower one convolution. `stock` is JAX's own rule."""
    arrays = (*context.avals_in, *context.avals_out)
    given, wanted = arrays[LHS].dtype, arrays[OUT].dtype
    # JAX splits a complex convolution into real ones, which come back here.
    if given.kind == "c" or any(0 in array.shape for array in arrays):
        return stock(context, *operands, **parameters)
    convolution = _internals.convolution(arrays, parameters)
    try:
        _check_program(context)
        function = _function(convolution, given, wanted, algorithm)
        return _internals.lower_function(function, context, operands)
    except _BetterOnXlaError as error:
        reason, cause = str(error), None
    except Exception as error:  # Whatever stops us, XLA still gives the right result.
        reason, cause = str(error).partition("\n")[0], type(error).__name__
    _report.note_fallback(convolution, given.name, reason, cause)
    return stock(context, *operands, **parameters)


def _check_program(context: Any) -> None:
    if _internals.is_exported(context):
        raise _BetterOnXlaError("an exported program has to run without convgen")
    if (count := _internals.partitions(context)) > 1:
        raise NotImplementedError(
            f"XLA cannot split our kernels over {count} devices, and each would do all the work: "
            "use jax.shard_map over every axis of the mesh"
        )


def _function(
    convolution: Convolution, given: Any, wanted: Any, algorithm: str
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """The convolution in terms of one pass. Raises if there is none."""
    for name in (given.name, wanted.name):
        if name not in DTYPE_SUFFIXES:
            raise TypeError(f"convgen has no kernels for {name}")
    if not convolution.dims:
        raise _BetterOnXlaError("without a spatial axis it is a matrix product")
    dtype = given if given == wanted else np.dtype(f"f{max(given.itemsize, wanted.itemsize, 4)}")
    reading = read(convolution)
    if min(axis.x_size for axis in reading.axes) < 1:
        # Every window lies in the padding. XLA's own kernels can crash there.
        return lambda lhs, rhs: jax.lax.full(convolution.shapes[OUT], 0, wanted)
    if algorithm == "auto" and (reason := xla_is_faster(reading, given.name)):
        raise _BetterOnXlaError(reason)
    found = _passes.find(reading, dtype.name, algorithm)

    def function(lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        values = {LHS: lhs.astype(dtype), RHS: rhs.astype(dtype)}
        arranged = [_arrange.operand(reading, each, values[each]) for each in found.operands]
        result = jax.ShapeDtypeStruct(_arrange.kernel_shape(reading, OUT), dtype)
        written = jax.ffi.ffi_call(found.target, result)(*arranged, key=found.key)
        return _arrange.result(reading, written).astype(wanted)

    return function
