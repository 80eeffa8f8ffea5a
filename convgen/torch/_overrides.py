"""The three kernels that the switch registers with PyTorch's dispatcher.

The first two sit beneath autograd, autocast, `torch.func` and tracing, which therefore work as
they always do. Overriding `aten::convolution` instead would corrupt traces.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convgen.runtime.tensors import dtype_name
from convgen.torch import _gpu
from convgen.torch._double_backward import double_backward
from convgen.torch._internals import Flags, Geometry, cudnn_flags, hidden_from_dynamo, stock_kernel
from convgen.torch._plans import FORWARD, Counted, Fallback, Grads, Left, plan_for
from convgen.torch._setting import Setting


class Overrides:
    """The overrides of a dispatch key, with the stock kernels that they fall back on.

    Make it before registering.
    """

    def __init__(self, key: str) -> None:
        self.setting = Setting()
        #: Each operator with its dispatch key and our kernel.
        self.kernels = (
            ("_convolution", key, hidden_from_dynamo(self._forward)),
            ("convolution_backward", key, hidden_from_dynamo(self._backward)),
            (
                "_convolution_double_backward",
                f"Autograd{key}",
                hidden_from_dynamo(self._double_backward),
            ),
        )
        stock = [stock_kernel(operator, each, key) for operator, each, _ in self.kernels]
        self._stock_forward, self._stock_backward, self._stock_double_backward = stock

    def _plan(
        self, grads: Grads, tensors: Sequence[Any], geometry: Sequence[Any], flags: Sequence[bool]
    ) -> Counted | Left | Fallback:
        return plan_for(grads, tensors, geometry, self.setting)

    def _forward(self, *arguments: Any) -> Any:
        tensors = arguments[:3]
        plan = self._plan(FORWARD, tensors, arguments[3:9], arguments[9:])
        if isinstance(plan, Counted):
            return plan.run(tensors)[0]
        result = self._stock_forward(*arguments)
        plan.note(result)
        return result

    def _backward(self, *arguments: Any) -> Any:
        grad_output, input, weight, _, *geometry, mask = arguments
        tensors = (input, weight, grad_output)
        grads = (
            "input" if mask[0] else None,
            "weight" if mask[1] else None,
            "bias" if mask[2] else None,
        )
        plan = self._plan(grads, tensors, geometry, ())
        if isinstance(plan, Counted):
            return tuple(plan.run(tensors))
        if plan.rest is None:
            results = self._stock_backward(*arguments)
        else:
            ours = plan.rest.run(tensors)
            left = [wanted and found is None for wanted, found in zip(mask, ours, strict=True)]
            theirs = self._stock_backward(*arguments[:-1], left)
            results = tuple(theirs[i] if left[i] else ours[i] for i in range(3))
        plan.note(grad_output)
        return results

    def _double_backward(self, *arguments: Any) -> Any:
        gg_input, gg_weight, gg_bias, grad_output, weight, input, *geometry, mask = arguments
        excluded = not self.setting.takes(dtype_name(weight))
        if excluded or input.is_complex() or 0 in input.shape or 0 in weight.shape:
            return self._stock_double_backward(*arguments)
        cotangents = (gg_input, gg_weight, gg_bias)
        return double_backward(cotangents, grad_output, weight, input, Geometry(*geometry), mask)


class GpuOverrides(Overrides):
    """The overrides for CUDA tensors, which race PyTorch's kernels."""

    def _plan(
        self, grads: Grads, tensors: Sequence[Any], geometry: Sequence[Any], flags: Sequence[bool]
    ) -> Counted | Left | Fallback:
        """A forward pass is handed cuDNN's `flags`, and a backward pass looks them up."""

        def stock(heat: Grads, scratch: Sequence[Any]) -> Any:
            input, weight, other = scratch
            if heat == FORWARD:
                return [self._stock_forward(input, weight, other, *geometry, *flags)]
            sizes, mask = [other.shape[1]], [*map(bool, heat)]
            return self._stock_backward(other, input, weight, sizes, *geometry, mask)

        settings = Flags(*flags) if flags else cudnn_flags()
        return _gpu.plan_for(grads, tensors, geometry, self.setting, settings, stock)
