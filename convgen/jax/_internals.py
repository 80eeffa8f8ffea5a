"""Every part of JAX that the switch relies on and JAX does not promise, and a test of them."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax

from convgen.jax._readings import Convolution

#: A lowering rule: a context, the operands and the primitive's parameters, to the results.
Rule = Callable[..., Sequence[Any]]

#: A parameter that is not among these could change what the primitive computes.
_PARAMETERS = {
    *("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers"),
    *("feature_group_count", "batch_group_count", "precision", "preferred_element_type"),
    "out_sharding",
}


def _mlir() -> Any:
    return importlib.import_module("jax._src.interpreters.mlir")


def _primitive() -> Any:
    return jax.lax.conv_general_dilated_p


def stock_rule() -> Rule:
    """The rule that lowers convolutions on the CPU now."""
    rule: Rule = _mlir()._platform_specific_lowerings["cpu"][_primitive()].rule
    return rule


def replace_rule(rule: Rule) -> None:
    """Lower convolutions on the CPU with `rule`. Other platforms keep their own."""
    _mlir().register_lowering(_primitive(), rule, platform="cpu")


@cache
def setting() -> Any:
    """A value with `get_global` and `set_global` that is in the key of each of JAX's caches."""
    return jax.make_user_context(None)


def convolution(arrays: Sequence[Any], parameters: Mapping[str, Any]) -> Convolution:
    """What a rule is asked to lower. `arrays` are the types of the operands and the result."""
    return Convolution(
        tuple(array.shape for array in arrays),
        tuple(parameters["dimension_numbers"]),
        parameters["window_strides"],
        parameters["padding"],
        parameters["lhs_dilation"],
        parameters["rhs_dilation"],
        parameters["feature_group_count"],
        parameters["batch_group_count"],
    )


def is_exported(context: Any) -> bool:
    """Whether the program is lowered to be saved, and run where convgen may not be."""
    return bool(context.module_context.lowering_parameters.for_export)


def partitions(context: Any) -> int:
    """Over how many devices XLA is free to split an operation. `shard_map` has split it already."""
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        free = (size for name, size in axes.mesh.shape.items() if name not in axes.manual_axes)
        return math.prod(free)
    return int(axes.num_devices)


def lower_function(
    function: Callable[..., jax.Array], context: Any, operands: Sequence[Any]
) -> Sequence[Any]:
    """Lower a function of the operands in the primitive's place."""
    results: Sequence[Any] = _mlir().lower_fun(function, multiple_results=False)(context, *operands)
    return results


@cache
def difference() -> str | None:
    """How this JAX differs from what the switch needs, if it does. This starts no backend."""
    try:
        return _first_difference()
    except Exception as error:  # Private parts promise nothing, not even how they fail.
        return f"{type(error).__name__}: {error}"


def _first_difference() -> str | None:
    mlir = _mlir()
    needed = {
        jax.ffi: ("ffi_call", "pycapsule", "register_ffi_target"),
        mlir: ("lower_fun", "register_lowering"),
        mlir.LoweringParameters: ("for_export",),
        mlir.LoweringRuleContext: ("avals_in", "avals_out", "module_context"),
        mlir.ModuleContext: ("axis_context", "lowering_parameters"),
        mlir.sharding_impls.ShardingContext: ("num_devices",),
        mlir.sharding_impls.SPMDAxisContext: ("manual_axes", "mesh"),
        setting(): ("get_global", "set_global"),
    }
    for owner, names in needed.items():
        present = {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}
        if missing := [name for name in names if name not in present]:
            return f"{getattr(owner, '__name__', owner)} has no {missing[0]}"
    stock_rule()
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    if not re.search(r"#define XLA_FFI_API_MAJOR 0\b", header):
        return "XLA's foreign function interface has another major version"
    array = jax.ShapeDtypeStruct((1, 1, 1), "float32")
    (equation,) = jax.make_jaxpr(lambda a: jax.lax.conv(a, a, (1,), "VALID"))(array).eqns
    if equation.primitive is not _primitive() or set(equation.params) != _PARAMETERS:
        return "conv_general_dilated_p takes other parameters"
    return None
