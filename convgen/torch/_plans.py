"""What the switch does with one call of PyTorch's operators, decided once and cached.

An override runs before PyTorch has checked anything. So whatever cannot be planned is left to the
stock kernel, which either raises its own error or turns out to do something that we cannot.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

import convgen
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.runtime import plans
from convgen.runtime.arguments import Shape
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

FORWARD = ("forward",)


class Counted(NamedTuple):
    """A call that our kernels run, and the report's count for each of them."""

    plan: plans.CallPlan
    tallies: tuple[Tally, ...]

    def run(self, tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Compute the results."""
        results = self.plan.run(TENSOR_HOST, tensors)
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


#: Why the kernels of a rank, a dtype and some passes did not build, so that no layer tries again.
_unbuildable: dict[tuple[int, str, frozenset[str]], str] = {}


def plan_for(
    grads: tuple[str | None, ...], tensors: Sequence[Any], geometry: Sequence[Any], setting: Setting
) -> Counted | Left | Fallback:
    """The plan that computes `grads`, in which `None` is a masked result.

    `tensors` are the input, the weight, and then the bias if `grads` is `FORWARD`, else
    `grad_output`. `geometry` has the fields of `Geometry`.
    """
    stride, padding, dilation, transposed, extra, groups = geometry
    layer = (tuple(stride), tuple(padding), tuple(dilation), transposed, tuple(extra), groups)
    threads, (x, w, other) = torch.get_num_threads(), tensors
    slot = plans.slot(
        (grads, layer, setting, threads, _internals.uses_onednn()),
        (x.shape, x.stride(), x.dtype, w.shape, w.stride(), w.dtype),
        None if other is None else (other.shape, other.stride(), other.dtype),
    )
    if not slot:
        slot.append(_decide(grads, tensors, Geometry(*layer), setting, threads))
    return slot[0]  # type: ignore[no-any-return]


def _decide(
    grads: tuple[str | None, ...],
    tensors: Sequence[Any],
    geometry: Geometry,
    setting: Setting,
    threads: int,
) -> Counted | Left | Fallback:
    input, weight, _ = tensors
    if not (input.numel() and weight.numel()):
        return Fallback()
    dtype, shape = dtype_name(weight), tuple(input.shape)
    layer = _describe(tuple(weight.shape), dtype, geometry)
    left = {grad: why for grad in grads if grad and (why := setting.exclusion(grad, dtype))}
    plan = None
    try:
        if not left or any(_without(grads, left)):
            conv = _conv(geometry, setting.algorithm, threads)
            problem = _problem(conv, tensors, grads == FORWARD)
            for grad in filter(None, _without(grads, left) if setting.algorithm == "auto" else ()):
                if why := pytorch_is_faster(problem, grad, dtype):
                    left[grad] = why
            if not left or any(_without(grads, left)):
                plan = _plan(_without(grads, left), tensors, geometry, conv, problem)
    except (ValueError, TypeError, RuntimeError, OSError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        return Fallback(_names(grads), layer, shape, type(error).__name__, reason)
    ours = None
    if plan is not None:
        steps = [cast(Real, result.addends[0].step) for result in plan.results if result]
        passes = zip(_names(_without(grads, left)), steps, strict=True)
        ours = Counted(plan, tuple(tally(layer, n, shape, kernel=s.kernel.name) for n, s in passes))
        if not left:
            return ours
    reasons = zip(_names(tuple(left)), left.values(), strict=True)
    return Left(tuple(tally(layer, name, shape, left=why) for name, why in reasons), ours)


def _without(grads: tuple[str | None, ...], left: Container[str | None]) -> tuple[str | None, ...]:
    return tuple(None if grad in left else grad for grad in grads)


def _names(grads: tuple[str | None, ...]) -> tuple[str, ...]:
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


def _plan(
    grads: tuple[str | None, ...],
    tensors: Sequence[Any],
    geometry: Geometry,
    conv: convgen.Conv,
    problem: Problem,
) -> plans.CallPlan:
    forward = grads == FORWARD
    input, weight, other = tensors
    order = _internals.result_format(input, weight, other if forward else None, geometry)
    dtype = _dtype(tensors)
    names = ("input", "weight", "bias" if forward else "grad_output")
    forms = {n: TENSOR_HOST.form(t) for n, t in zip(names, tensors, strict=True) if t is not None}
    _build(conv, problem, dtype, grads, training=weight.requires_grad and torch.is_grad_enabled())
    last = order != torch.contiguous_format
    planner = CallPlanner(conv._source, conv._layer, TENSOR_HOST, names, forms, last, problem)
    return planner.forward(None) if forward else planner.backward([*map(bool, grads)])


@lru_cache(maxsize=1024)
def _conv(geometry: Geometry, algorithm: str, threads: int) -> convgen.Conv:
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
    )


def _dtype(tensors: Sequence[Tensor | None]) -> str:
    names = {dtype_name(tensor) for tensor in tensors if tensor is not None}
    if len(names) > 1 or not names <= DTYPE_SUFFIXES.keys():
        raise TypeError(f"convgen has no kernels for {' with '.join(sorted(names))}")
    return names.pop()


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
