"""The methods of `convgen.Conv` on tensors that autograd, `torch.func` or a tracer follows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.runtime.arguments import Shape
from convgen.runtime.conv import Call, Conv
from convgen.runtime.layer import LayerOptions
from convgen.runtime.problem import Problem, expect_shape, resolve
from convgen.runtime.relations import DOUBLE_BACKWARD
from convgen.runtime.tensors import check_dense
from convgen.torch._derivatives import differentiable
from convgen.torch._terms import Term, encode, is_channels_last


def record(conv: Conv, call: Call) -> Sequence[Tensor | None]:
    """The results of a call that has no `out`, each with its history."""
    tensors = {name: value for name, value in call.arrays.items() if name != "out"}
    check_tensors(tensors)
    options = dict(call.options)
    if options.pop("accumulate", False):
        raise ValueError("accumulate=True needs out, the array to add to")
    if call.workspace is not None:
        raise ValueError("workspace cannot be given for tensors with autograd history")
    return tuple(getattr(_Passes(conv._layer), call.method)(**tensors, **options))


def check_tensors(tensors: dict[str, Any]) -> None:
    """Refuse what is no tensor, and tensors that do not share a dtype and a device."""
    optional = ("bias", "gg_input", "gg_weight", "gg_bias")
    given = [(name, t) for name, t in tensors.items() if t is not None or name not in optional]
    for name, tensor in given:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a PyTorch tensor here, not {type(tensor).__name__}")
        check_dense(name, tensor)
    first, model = given[0]
    for name, tensor in given:
        if tensor.dtype != model.dtype:
            raise TypeError(
                f"{name} has dtype {tensor.dtype}, but {first} has {model.dtype}: "
                "all arrays of a call must share one dtype"
            )
        if tensor.device != model.device:
            raise ValueError(
                f"{name} is on {tensor.device}, but {first} is on {model.device}: "
                "move them to one device"
            )


class _Passes:
    """Each method of `Conv`, composed of differentiable terms."""

    def __init__(self, layer: LayerOptions) -> None:
        self._layer, self._encoded = layer, encode(layer)

    def forward(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, output_size: int | Shape | None
    ) -> list[Tensor]:
        problem = resolve(self._layer, _shape(input), _shape(weight), output_size=output_size)
        size = () if output_size is None else problem.output_size  # so that a trace suits any
        return [self._term("output", size, input, weight, bias)]

    def grad_input(self, weight: Tensor, grad_output: Tensor, input_shape: Shape) -> list[Tensor]:
        self._problem(input_shape, weight.shape, grad_output)
        return [self._term("input", input_shape, weight, grad_output)]

    def grad_weight(
        self, input: Tensor, grad_output: Tensor, weight_shape: Shape, per_sample: bool
    ) -> list[Tensor]:
        problem = self._problem(input.shape, weight_shape, grad_output)

        def gradient(x: Tensor, g: Tensor) -> Tensor:
            return self._term("weight", weight_shape, x, g)

        if not per_sample:
            return [gradient(input, grad_output)]
        if problem.batch <= 1:
            return [gradient(input, grad_output).expand(problem.batch, *weight_shape).contiguous()]
        return [torch.vmap(gradient)(input, grad_output).contiguous()]

    def grad_bias(self, grad_output: Tensor, batched: bool) -> list[Tensor]:
        return [self._term("bias", (), grad_output if batched else grad_output.unsqueeze(0))]

    def backward(
        self, input: Tensor, weight: Tensor, grad_output: Tensor, mask: Sequence[bool]
    ) -> list[Tensor | None]:
        problem = self._problem(input.shape, weight.shape, grad_output)
        return [
            self._like(problem, "input", input, weight, grad_output) if mask[0] else None,
            self._like(problem, "weight", weight, input, grad_output) if mask[1] else None,
            self.grad_bias(grad_output, problem.batched)[0] if mask[2] else None,
        ]

    def double_backward(
        self,
        input: Tensor,
        weight: Tensor,
        grad_output: Tensor,
        gg_input: Tensor | None,
        gg_weight: Tensor | None,
        gg_bias: Tensor | None,
        mask: Sequence[bool],
    ) -> list[Tensor | None]:
        problem = self._problem(input.shape, weight.shape, grad_output)
        for name, tensor, shape, whose in (
            ("gg_input", gg_input, problem.input_shape, "the input's"),
            ("gg_weight", gg_weight, problem.weight_shape, "the weight's"),
            ("gg_bias", gg_bias, (problem.out_channels,), "the output channels'"),
        ):
            if tensor is not None:
                expect_shape(name, _shape(tensor), shape, whose)
        arrays: dict[str, Any] = {"input": input, "weight": weight, "grad_output": grad_output}
        arrays |= {"gg_input": gg_input, "gg_weight": gg_weight}
        results: list[Tensor | None] = []
        for (name, products), asked in zip(DOUBLE_BACKWARD.items(), mask, strict=True):
            pairs = [(arrays[first], arrays[second]) for first, second in products]
            if not asked:
                results.append(None)
            elif name == "grad_output":
                results.append(self._sum_of_outputs(problem, grad_output, pairs, gg_bias))
            else:
                ((first, second),) = pairs
                results.append(self._like(problem, name, arrays[name], first, second))
        return results

    def _sum_of_outputs(
        self,
        problem: Problem,
        like: Tensor,
        pairs: Sequence[tuple[Tensor | None, Tensor | None]],
        bias: Tensor | None,
    ) -> Tensor:
        wide = torch.promote_types(like.dtype, torch.float32)  # half types round once
        total = torch.zeros_like(like, dtype=wide)
        if bias is not None:
            total = total + bias.reshape(-1, *[1] * problem.dims)
        for x, w in pairs:
            if x is not None and w is not None:
                total = total + self._term("output", problem.output_size, x.to(wide), w.to(wide))
        return _in_order_of(like, total.to(like.dtype), problem.dims)

    def _like(
        self, problem: Problem, slot: str, like: Tensor, first: Tensor | None, second: Tensor
    ) -> Tensor:
        """The gradient of the operand `like`, in its memory order. `None` counts as zeros."""
        if first is None:
            return _in_order_of(like, torch.zeros_like(like), problem.dims)
        return _in_order_of(like, self._term(slot, _shape(like), first, second), problem.dims)

    def _term(self, result: str, shape: Shape, first: Tensor, *rest: Tensor | None) -> Tensor:
        return differentiable(Term(result, self._encoded, shape, first, *rest))

    def _problem(self, input: Sequence[int], weight: Sequence[int], grad_output: Tensor) -> Problem:
        shapes = (tuple(map(int, input)), tuple(map(int, weight)))
        return resolve(self._layer, *shapes, grad_output_shape=_shape(grad_output))


def _shape(tensor: Tensor) -> Shape:
    """Plain ints, where a tracer gives symbols or tensors."""
    return tuple(map(int, tensor.shape))


def _in_order_of(like: Tensor, values: Tensor, dims: int) -> Tensor:
    if not is_channels_last(like, dims):
        return values.contiguous()
    return values.movedim(-dims - 1, -1).contiguous().movedim(-1, -dims - 1)
