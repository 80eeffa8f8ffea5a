"""What the switch does with one call of PyTorch's operators, decided once and cached.

An override runs before PyTorch has checked anything. So whatever cannot be planned is left to the
stock kernel, which either raises its own error or turns out to do something that we cannot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import convgen
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.runtime.arguments import Shape
from convgen.runtime.arrays import Layout
from convgen.runtime.library import Kernel
from convgen.runtime.names import DTYPE_SUFFIXES, variant_name
from convgen.runtime.pages import prefer_huge_pages
from convgen.runtime.problem import Problem, expect_shape, resolve
from convgen.runtime.tensors import dtype_name
from convgen.torch import _internals
from convgen.torch._internals import Geometry
from convgen.torch._report import Tally, tally, warn_once

MOST_PLANS = 4096

_CPU = torch.device("cpu")
_MOST_DIMS = 3

#: Where each pass finds its operands among a call's tensors.
_PLACES = {"forward": (0, 1, 2), "input": (1, 3), "weight": (0, 3), "bias": (3,)}


class Tensors(NamedTuple):
    """A call's operands. A forward pass has no `grad_output`, and a backward pass no `bias`."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    grad_output: Tensor | None


class _Step(NamedTuple):
    kernel: Kernel
    places: tuple[int, ...]
    shape: Shape
    strides: Shape
    tally: Tally


@dataclass(frozen=True)
class Plan:
    """Our kernel for each result that is asked for, and the strides to copy odd views to."""

    steps: tuple[_Step | None, ...]
    copies: tuple[tuple[int, Shape], ...]
    dtype: torch.dtype
    threads: int

    def run(self, tensors: Tensors) -> list[Tensor | None]:
        """Compute the results."""
        dense: list[Any] = list(tensors)
        for place, strides in self.copies:
            dense[place] = self._empty(dense[place].shape, strides).copy_(dense[place])
        # Tensor.numpy() would stop the caller's storage from ever being resized.
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in dense]
        for place, address in enumerate(addresses):
            if address and address % self.dtype.itemsize:  # as a tensor in a mapped file may be
                dense[place] = dense[place].clone()
                addresses[place] = dense[place].data_ptr()
        return [self._launch(step, addresses) if step else None for step in self.steps]

    def _launch(self, step: _Step, addresses: list[int | None]) -> Tensor:
        result = self._empty(step.shape, step.strides)
        address = result.data_ptr()
        prefer_huge_pages(address, result.nbytes)
        chosen = [*map(addresses.__getitem__, step.places), address]
        step.kernel.run(step.kernel.pointers(chosen), self.threads)
        step.tally.calls += 1
        return result

    def _empty(self, shape: Shape, strides: Shape) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=self.dtype, device=_CPU)


@dataclass(frozen=True)
class Fallback:
    """A call that PyTorch runs. An empty problem has no `operations`, and so passes quietly."""

    operations: tuple[str, ...] = ()
    layer: str = ""
    input_shape: Shape = ()
    cause: str = ""
    reason: str = ""

    def note(self, output: Tensor) -> None:
        """Count and warn. This comes after PyTorch has run, since a mistake is no fallback."""
        if not output.numel():  # PyTorch lets a transposed layer crop all of an axis away
            return
        for operation in self.operations:
            tally(self.layer, operation, self.input_shape, fallback=self.reason).calls += 1
            warn_once(
                self.cause,
                f"convgen falls back to PyTorch for {self.layer}: {self.reason.rstrip('.')}. "
                "convgen.torch.report() lists every such layer.",
            )


_plans: dict[tuple[Any, ...], Plan | Fallback] = {}

#: Why the kernels of a rank, a dtype and some passes did not build, so that no layer tries again.
_unbuildable: dict[tuple[int, str, frozenset[str]], str] = {}


def plan_for(
    grads: tuple[str | None, ...], tensors: Tensors, geometry: Geometry, algorithm: str
) -> Plan | Fallback:
    """The plan that computes `grads`, in which `None` is a masked result."""
    stride, padding, dilation, transposed, output_padding, groups = geometry
    threads = torch.get_num_threads()
    key: tuple[Any, ...] = (
        (grads, algorithm, threads, _internals.uses_onednn(), transposed, groups),
        (tuple(stride), tuple(padding), tuple(dilation), tuple(output_padding)),
        *[None if each is None else (each.shape, each.stride(), each.dtype) for each in tensors],
    )
    plan = _plans.get(key)
    if plan is None:
        if len(_plans) >= MOST_PLANS:
            _plans.clear()
        plan = _plans[key] = _decide(grads, tensors, geometry, algorithm, threads)
    return plan


def _decide(
    grads: tuple[str | None, ...],
    tensors: Tensors,
    geometry: Geometry,
    algorithm: str,
    threads: int,
) -> Plan | Fallback:
    if not (tensors.input.numel() and tensors.weight.numel()):
        return Fallback()
    try:
        return _plan(grads, tensors, geometry, algorithm, threads)
    except (ValueError, TypeError, RuntimeError, OSError, ImportError) as error:
        layer = _describe(tensors.weight, geometry)
        names = tuple(variant_name(grad, False) for grad in grads if grad)
        reason = str(error).partition("\n")[0]
        return Fallback(names, layer, tuple(tensors.input.shape), type(error).__name__, reason)


def _plan(
    grads: tuple[str | None, ...],
    tensors: Tensors,
    geometry: Geometry,
    algorithm: str,
    threads: int,
) -> Plan:
    input, weight, bias, _ = tensors
    last = _internals.result_format(input, weight, bias, geometry) != torch.contiguous_format
    conv, dtype = _conv(geometry, algorithm, threads), _dtype(tensors)
    problem = _problem(conv, tensors)
    _build(conv, problem, dtype, grads, training=weight.requires_grad and torch.is_grad_enabled())

    # An operand that no pass reads may be a stand-in of one element, and is never copied.
    read = {place for grad in grads if grad for place in _PLACES[grad]}
    operands = {place: tensor for place in read if (tensor := tensors[place]) is not None}
    orders = {place: _dense_order(tensor, last) for place, tensor in operands.items()}
    copies = tuple(
        (place, _strides(tuple(operands[place].shape), last))
        for place, order in orders.items()
        if order is None
    )
    shapes = {
        "forward": problem.output_shape,
        "input": problem.input_shape,
        "weight": problem.weight_shape,
        "bias": (problem.out_channels,),
    }

    def step(grad: str) -> _Step:
        given = {place: orders.get(place) for place in _PLACES[grad]}
        x, w, g = (last if given.get(place) is None else bool(given[place]) for place in (0, 1, 3))
        sizes = (problem.input_shape, problem.weight_shape)
        (kernel,) = conv._kernels([grad], *sizes, dtype, input_last=x, weight_last=w, output_last=g)
        name, layer = kernel.plan(threads).kernel, _describe(weight, geometry)
        count = tally(layer, variant_name(grad, False), problem.input_shape, kernel=name)
        return _Step(kernel, _PLACES[grad], shapes[grad], _strides(shapes[grad], last), count)

    return Plan(tuple(step(grad) if grad else None for grad in grads), copies, input.dtype, threads)


def _conv(geometry: Geometry, algorithm: str, threads: int) -> convgen.Conv:
    def per_axis(values: list[int]) -> int | list[int]:
        return values[0] if len(values) == 1 else values

    return convgen.Conv(
        per_axis(geometry.stride),
        per_axis(geometry.padding),
        per_axis(geometry.dilation),
        geometry.groups,
        transposed=geometry.transposed,
        output_padding=per_axis(geometry.output_padding),
        algorithm=algorithm,
        threads=threads,
    )


def _dtype(tensors: Tensors) -> str:
    names = {dtype_name(tensor) for tensor in tensors if tensor is not None}
    if len(names) > 1 or not names <= DTYPE_SUFFIXES.keys():
        raise TypeError(f"convgen has no kernels for {' with '.join(sorted(names))}")
    return names.pop()


def _problem(conv: convgen.Conv, tensors: Tensors) -> Problem:
    input, weight, bias, grad_output = (None if t is None else tuple(t.shape) for t in tensors)
    assert input is not None and weight is not None
    problem = resolve(conv._layer, input, weight, grad_output_shape=grad_output)
    if not problem.batched or problem.dims > _MOST_DIMS:
        raise ValueError(f"PyTorch's operators take a batch and up to {_MOST_DIMS} spatial axes")
    if bias is not None:
        expect_shape("bias", bias, (problem.out_channels,), "the output channels'")
    return problem


def _build(
    conv: convgen.Conv, problem: Problem, dtype: str, grads: Sequence[str | None], training: bool
) -> None:
    """Compile all that a training step will need at once, which keeps every core busy."""
    needed = [grad for grad in grads if grad] + ["weight"] * training
    kind = (problem.dims, dtype, frozenset(needed))
    if kind in _unbuildable:
        raise ToolchainError(_unbuildable[kind])
    try:
        conv._source.libraries("cpu", problem.dims, dtype, problem.transposed, needed)
    except ToolchainError as error:
        _unbuildable[kind] = str(error)
        raise


def _dense_order(tensor: Tensor, prefer_last: bool) -> bool | None:
    """Whether a tensor is channels-last; `None` if it is dense in neither order."""
    for last in (prefer_last, not prefer_last):
        if _layout(tuple(tensor.shape), last).has_strides(tensor.stride()):
            return last
    return None


def _strides(shape: Shape, last: bool) -> Shape:
    return _layout(shape, last).strides


def _layout(shape: Shape, last: bool) -> Layout:
    """A layout of single bytes, since PyTorch counts strides in elements."""
    return Layout.of(shape, np.dtype(np.uint8), len(shape) - 2, last and len(shape) > 2)


def _describe(weight: Tensor, geometry: Geometry) -> str:
    """A layer as `torch.nn` prints one."""
    if weight.ndim < 3:
        return f"a weight of shape {tuple(weight.shape)}"
    dims, channels = weight.ndim - 2, [weight.shape[1] * geometry.groups, weight.shape[0]]
    parts = [*map(str, channels[::-1] if geometry.transposed else channels)]
    parts.append(f"kernel_size={tuple(weight.shape[2:])}")
    for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0)):
        values = tuple(getattr(geometry, name))
        if set(values) != {default}:
            parts.append(f"{name}={values * dims if len(values) == 1 else values}")
    if geometry.groups != 1:
        parts.append(f"groups={geometry.groups}")
    kind = "ConvTranspose" if geometry.transposed else "Conv"
    return f"{kind}{dims}d({', '.join(parts)}) in {dtype_name(weight)}"
