"""What the switch does with one call of PyTorch's operators, decided once and cached.

An override runs before PyTorch has checked anything. So whatever cannot be planned is left to the
stock kernel, which either raises its own error or turns out to do something that we cannot.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

import convgen
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.runtime import plans
from convgen.runtime.arguments import Shape
from convgen.runtime.device import Device
from convgen.runtime.kernel import Kernel
from convgen.runtime.names import DTYPE_SUFFIXES, variant_name
from convgen.runtime.planner import CallPlanner
from convgen.runtime.problem import Problem, resolve
from convgen.runtime.steps import Real
from convgen.runtime.tensors import TENSOR_HOST, dtype_name
from convgen.torch import _internals
from convgen.torch._internals import Geometry
from convgen.torch._report import Tally, tally, warn_once
from convgen.torch._setting import Setting, pytorch_is_faster

_MOST_DIMS = 3

#: The forward pass, or the three gradients, of which a masked one is None.
Grads = tuple[str | None, ...]
FORWARD = ("forward",)


class Counted(NamedTuple):
    """A call that our kernels run, and the report's count for each of them."""

    plan: plans.CallPlan
    device: Device
    tallies: tuple[Tally, ...]

    def run(self, tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Compute the results."""
        results = self.plan.run(self.device, tensors)
        for count in self.tallies:
            count.calls += 1
        return results


class Left(NamedTuple):
    """A call with passes that PyTorch runs by choice, and our plan for the `rest` of them."""

    tallies: tuple[Tally, ...]
    rest: Counted | None

    def note(self, output: Tensor) -> None:
        """Count PyTorch's passes."""
        for count in self.tallies:
            count.calls += 1


@dataclass(frozen=True)
class Fallback:
    """A call that PyTorch runs. An empty problem has no `operations`, and so passes quietly."""

    operations: tuple[str, ...] = ()
    layer: str = ""
    input_shape: Shape = ()
    cause: str = ""
    reason: str = ""
    rest: None = None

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


class Checked(NamedTuple):
    """A call that has passed the checks."""

    tensors: Sequence[Any]
    geometry: Geometry
    conv: convgen.Conv
    problem: Problem
    dtype: str
    device: Device

    def plan(self, grads: Grads) -> plans.CallPlan:
        """Our plan for some of its passes."""
        (input, weight, other), forward = self.tensors, grads == FORWARD
        order = _internals.result_format(input, weight, other if forward else None, self.geometry)
        names = ("input", "weight", "bias" if forward else "grad_output")
        given = zip(names, self.tensors, strict=True)
        forms = {name: self.device.form(tensor) for name, tensor in given if tensor is not None}
        _build(self, grads, training=weight.requires_grad and torch.is_grad_enabled())
        source, layer, last = self.conv._source, self.conv._layer, order != torch.contiguous_format
        planner = CallPlanner(source, layer, self.device, names, forms, last, self.problem)
        return planner.forward(None) if forward else planner.backward([*map(bool, grads)])


class Place(NamedTuple):
    """Where calls run, and how. `judge` says which of some passes PyTorch keeps there, and why."""

    device: Device
    threads: int | None
    tf32: bool
    judge: Callable[[Checked, Grads], dict[str, str]]


#: Why some kernels did not build, so that no layer tries again.
_unbuildable: dict[tuple[Any, ...], ToolchainError] = {}


def plan_for(
    grads: Grads, tensors: Sequence[Any], geometry: Sequence[Any], setting: Setting
) -> Counted | Left | Fallback:
    """The plan that computes `grads` on the CPU.

    `tensors` are the input, the weight, and then the bias if `grads` is `FORWARD`, else
    `grad_output`. `geometry` has the fields of `Geometry`.
    """
    threads = torch.get_num_threads()
    found = slot(grads, tensors, geometry, (setting, threads, _internals.uses_onednn()))
    if not found:
        place = Place(TENSOR_HOST, threads, False, _faster_in_pytorch)
        found.append(decide(grads, tensors, geometry, setting, place))
    return found[0]  # type: ignore[no-any-return]


def slot(grads: Grads, tensors: Sequence[Any], geometry: Sequence[Any], state: Any) -> list[Any]:
    """Where a call's decision is cached. `state` is whatever else it depends on."""
    x, w, other = tensors
    return plans.slot(  # type: ignore[no-any-return]
        (grads, _hashable(*geometry), state),
        (x.shape, x.stride(), x.dtype, w.shape, w.stride(), w.dtype),
        None if other is None else (other.shape, other.stride(), other.dtype),
    )


def decide(
    grads: Grads, tensors: Sequence[Any], options: Sequence[Any], setting: Setting, place: Place
) -> Counted | Left | Fallback:
    """Who runs each of `grads`."""
    input, weight, _ = tensors
    if not (input.numel() and weight.numel()):
        return Fallback()
    geometry, shape = Geometry(*_hashable(*options)), tuple(input.shape)
    dtype, layer = dtype_name(weight), _layer_name(weight, geometry)
    left = {grad: why for grad in grads if grad and (why := setting.exclusion(grad, dtype))}
    plan = None
    try:
        if not left or any(_without(grads, left)):
            conv = _conv(geometry, setting.algorithm, place.threads, place.tf32)
            problem = _problem(conv, tensors, grads == FORWARD)
            call = Checked(tensors, geometry, conv, problem, _dtype(tensors), place.device)
            left |= place.judge(call, _without(grads, left))
            if not left or any(_without(grads, left)):
                plan = call.plan(_without(grads, left))
    except (ValueError, TypeError, RuntimeError, OSError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        return Fallback(_names(grads), layer, shape, type(error).__name__, reason)
    ours = None
    if plan is not None:
        passes = zip(_names(_without(grads, left)), kernels(plan), strict=True)
        counts = tuple(tally(layer, name, shape, kernel=kernel.name) for name, kernel in passes)
        ours = Counted(plan, place.device, counts)
        if not left:
            return ours
    reasons = zip(_names(tuple(left)), left.values(), strict=True)
    return Left(tuple(tally(layer, name, shape, left=why) for name, why in reasons), ours)


def all_left(grads: Grads, tensors: Sequence[Any], options: Sequence[Any], why: str) -> Left:
    """The decision to leave a whole call to PyTorch."""
    layer, shape = _layer_name(tensors[1], Geometry(*_hashable(*options))), tuple(tensors[0].shape)
    return Left(tuple(tally(layer, name, shape, left=why) for name in _names(grads)), None)


def kernels(plan: plans.CallPlan) -> list[Kernel]:
    """The kernel of each result."""
    return [cast(Real, result.addends[0].step).kernel for result in plan.results if result]


def _faster_in_pytorch(call: Checked, grads: Grads) -> dict[str, str]:
    judged = filter(None, grads if call.conv.algorithm == "auto" else ())
    last = call.tensors[0].stride(1) == 1
    return {g: why for g in judged if (why := pytorch_is_faster(call.problem, g, call.dtype, last))}


def _hashable(
    stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> tuple[Any, ...]:
    return tuple(stride), tuple(padding), tuple(dilation), transposed, tuple(extra), groups


def _without(grads: Grads, left: Container[str | None]) -> Grads:
    return tuple(None if grad in left else grad for grad in grads)


def _names(grads: Grads) -> tuple[str, ...]:
    return tuple(variant_name(grad, False) for grad in grads if grad)


def _problem(conv: convgen.Conv, tensors: Sequence[Any], forward: bool) -> Problem:
    input, weight, other = tensors
    output = None if forward else tuple(other.shape)
    problem = resolve(
        conv._layer, tuple(input.shape), tuple(weight.shape), grad_output_shape=output
    )
    if not problem.batched or problem.dims > _MOST_DIMS:
        raise ValueError(f"PyTorch's operators take a batch and up to {_MOST_DIMS} spatial axes")
    return problem


@lru_cache(maxsize=1024)
def _conv(geometry: Geometry, algorithm: str, threads: int | None, tf32: bool) -> convgen.Conv:
    def per_axis(values: Sequence[int]) -> int | Sequence[int]:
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
        tf32=tf32,
    )


def _dtype(tensors: Sequence[Tensor | None]) -> str:
    names = {dtype_name(tensor) for tensor in tensors if tensor is not None}
    if len(names) > 1 or not names <= DTYPE_SUFFIXES.keys():
        raise TypeError(f"convgen has no kernels for {' with '.join(sorted(names))}")
    return names.pop()


def _build(call: Checked, grads: Grads, training: bool) -> None:
    """Compile all that a training step will need at once, which keeps every core busy."""
    needed, tf32 = [grad for grad in grads if grad] + ["weight"] * training, bool(call.conv.tf32)
    kind = (call.device.target, call.problem.dims, call.dtype)
    key = (*kind, frozenset(needed), tf32)
    if key in _unbuildable:
        raise copy(_unbuildable[key])
    try:
        call.conv._source.libraries(*kind, call.problem.transposed, needed, tf32)
    except ToolchainError as error:
        _unbuildable[key] = copy(error)  # which has no traceback
        raise


def _layer_name(weight: Tensor, geometry: Geometry) -> str:
    where = "" if weight.is_cpu else f" on {weight.device}"
    return _describe(tuple(weight.shape), dtype_name(weight), geometry) + where


@lru_cache(maxsize=1024)
def _describe(weight: Shape, dtype: str, geometry: Geometry) -> str:
    """A layer as `torch.nn` prints one."""
    if len(weight) < 3:
        return f"a weight of shape {weight}"
    dims, channels = len(weight) - 2, [weight[1] * geometry.groups, weight[0]]
    parts = [*map(str, channels[::-1] if geometry.transposed else channels)]
    parts.append(f"kernel_size={weight[2:]}")
    for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0)):
        values = tuple(getattr(geometry, name))
        if set(values) != {default}:
            parts.append(f"{name}={values * dims if len(values) == 1 else values}")
    if geometry.groups != 1:
        parts.append(f"groups={geometry.groups}")
    kind = "ConvTranspose" if geometry.transposed else "Conv"
    return f"{kind}{dims}d({', '.join(parts)}) in {dtype}"
