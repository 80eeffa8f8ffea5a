"""Measuring one layer's jitted pass with the switch on against off."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import convgen.jax
from convgen.bench import checks, machine, passes
from convgen.bench.results import Result, Settings
from convgen.bench.timing import race
from convgen.compiler.toolchain import host
from convgen.layer_files.layer import Layer
from convgen.runtime import relations

_Function = Callable[..., Any]
_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


def describe() -> dict[str, str]:
    """The processor and JAX. XLA has a thread for each core that the process may use."""
    processor = f"{machine.processor()}, {host.best_isa().name}, {host.cores()} cores"
    return {"processor": processor, "JAX": jax.__version__}


def on_cpu(arrays: Sequence[Any], dtype: str) -> list[Array]:
    """Copies that keep a program on the CPU, whatever else the machine has."""
    return [jax.device_put(array.astype(dtype), jax.devices("cpu")[0]) for array in arrays]


def compiled(function: _Function, arguments: Sequence[Any], algorithm: str | None) -> _Function:
    """A function compiled with the switch on, or for `None` with it off, that waits for its end."""
    with convgen.jax.enabled(algorithm) if algorithm else nullcontext():
        program = jax.jit(function).lower(*arguments).compile()
    return lambda *arguments: jax.block_until_ready(program(*arguments))


class Bench:
    """Checks and times layers: channels first as Equinox has them, and last as Flax has."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def describe(self) -> dict[str, str]:
        """The machine."""
        return describe()

    def measure(self, layer: Layer, order: str) -> Result:
        """Check our results for a layer, then race them against XLA's."""
        if layer.transposed and layer.padding_mode != "zeros":
            return Result(layer, order, failure="JAX has no padding modes on transposed layers")
        try:
            with jax.enable_x64():
                return self._measure(layer, order)
        except jax.errors.JaxRuntimeError as error:
            return Result(layer, order, failure=machine.failure(error, host.cores()))

    def _measure(self, layer: Layer, order: str) -> Result:
        settings, bound = self._settings, checks.BOUNDS[self._settings.dtype]
        function = _pass(_convolution(layer, order), settings.pass_name)
        arrays = on_cpu(_operands(layer, order, settings), settings.dtype)
        convgen.jax.report(clear=True)
        ours, theirs = (compiled(function, arrays, side) for side in (settings.algorithm, None))
        results = list(map(np.asarray, ours(*arrays)))
        report = convgen.jax.report()
        if report.fallbacks:
            return Result(layer, order, failure=report.fallbacks[0].fallback)
        error = checks.largest_error(results, [np.float64(it) for it in theirs(*arrays)])
        if error > bound:  # That may be XLA's own rounding.
            wide = on_cpu(arrays, "float64")
            error = checks.largest_error(results, compiled(function, wide, None)(*wide))
        kernels = tuple(dict.fromkeys(entry.kernel or "XLA" for entry in report))
        result = Result(layer, order, error=error, kernels=kernels)
        if error > bound:
            return replace(result, failure=f"the error is above {bound:.0e}")
        sides = [lambda: ours(*arrays), lambda: theirs(*arrays)]
        seconds, baseline = race(sides, settings.seconds, settings.statistic)
        return replace(result, seconds=seconds, baseline_seconds=baseline)


def _specs(dims: int, order: str) -> lax.ConvDimensionNumbers:
    first = tuple(range(dims + 2))
    if order == "first":
        return lax.ConvDimensionNumbers(first, first, first)
    last = (0, dims + 1, *range(1, dims + 1))
    return lax.ConvDimensionNumbers(last, (dims + 1, dims, *range(dims)), last)


def _operands(layer: Layer, order: str, settings: Settings) -> list[Any]:
    """The input, weight and grad_output. JAX shapes a transposed layer's weight as any other."""
    made = passes.make_operands(layer, "first", settings.dtype, settings.pass_name, settings.data)
    weight = made.weight.reshape(layer.output[1], -1, *layer.weight[2:])
    arrays = zip((made.input, weight, made.grad_output), _specs(layer.dims, order), strict=True)
    return [np.ascontiguousarray(array.transpose(np.argsort(spec))) for array, spec in arrays]


def _convolution(layer: Layer, order: str) -> _Function:
    specs, strides, spread = _specs(layer.dims, order), layer.stride, (1,) * layer.dims
    widths, padded_first = np.array(layer.widths), np.zeros((layer.dims + 2, 2), int)
    if layer.transposed:
        reach = np.array(list(map(relations.extent, layer.weight[2:], layer.dilation))) - 1
        widths = np.stack([reach, reach + layer.output_padding], 1) - widths
        strides, spread = spread, strides
    elif layer.padding_mode != "zeros":
        padded_first[list(specs.lhs_spec[2:])], widths = widths, 0 * widths

    def convolve(x: Array, w: Array) -> Array:
        if padded_first.any():
            x = jnp.pad(x, padded_first, _NUMPY_MODES.get(layer.padding_mode, layer.padding_mode))
        geometry = (strides, widths.tolist(), spread, layer.dilation)
        return lax.conv_general_dilated(x, w, *geometry, specs, layer.groups)

    return convolve


def _pass(convolve: _Function, name: str) -> _Function:
    """A function of the three operands. JAX drops whatever its results do not need."""

    def backward(x: Array, w: Array, g: Array) -> Any:
        return jax.vjp(convolve, x, w)[1](g)

    def one_sample(x: Array, w: Array, g: Array) -> Any:
        return backward(x[None], w, g[None])[1:]

    functions: dict[str, _Function] = {
        "backward": backward,
        "forward": lambda *operands: (convolve(*operands[:2]),),
        "input": lambda *operands: backward(*operands)[:1],
        "weight": lambda *operands: backward(*operands)[1:],
        "per-sample": jax.vmap(one_sample, (0, None, 0)),
    }
    return functions[name]
