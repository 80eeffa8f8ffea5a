"""The three kernels that the switch registers with PyTorch's dispatcher.

The first two sit beneath autograd, autocast, `torch.func` and tracing, which therefore work as
they always do. Overriding `aten::convolution` instead would corrupt traces.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from convgen.runtime.tensors import dtype_name
from convgen.torch._double_backward import double_backward
from convgen.torch._internals import Geometry, hidden_from_dynamo, stock_kernel
from convgen.torch._plans import FORWARD, Counted, plan_for
from convgen.torch._setting import Setting

_FORWARD = ("_convolution", "CPU")
_BACKWARD = ("convolution_backward", "CPU")
_DOUBLE_BACKWARD = ("_convolution_double_backward", "AutogradCPU")


class Overrides:
    """The overrides, with the stock kernels that they fall back on. Make it before registering."""

    def __init__(self) -> None:
        self.setting = Setting()
        self._stock_forward = stock_kernel(*_FORWARD)
        self._stock_backward = stock_kernel(*_BACKWARD)
        self._stock_double_backward = stock_kernel(*_DOUBLE_BACKWARD)
        for _, _, kernel in self.kernels():
            hidden_from_dynamo(kernel)

    def kernels(self) -> Iterator[tuple[str, str, Callable[..., Any]]]:
        """Each operator with its dispatch key and our kernel."""
        yield *_FORWARD, self._forward
        yield *_BACKWARD, self._backward
        yield *_DOUBLE_BACKWARD, self._double_backward

    def _forward(self, *arguments: Any) -> Any:
        tensors = arguments[:3]
        plan = plan_for(FORWARD, tensors, arguments[3:9], self.setting)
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
        plan = plan_for(grads, tensors, geometry, self.setting)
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
