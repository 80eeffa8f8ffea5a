"""`convgen.Conv`: the runtime's layer, with kernels that are built when they are first needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from convgen.compiler.on_demand import OnDemand
from convgen.compiler.plan.spec import GRADS
from convgen.runtime import arguments, conv, tensors
from convgen.runtime.names import REAL_DTYPES, variant_name

if TYPE_CHECKING:
    from convgen.inspection.explain import Explanation


class Conv(conv.Conv):
    __doc__ = conv.Conv.__doc__
    __module__ = "convgen"
    _source = OnDemand()

    def explain(
        self,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        dtype: Any = "float32",
        *,
        output_size: conv.PerAxis | None = None,
        channels_last: bool = False,
    ) -> Explanation:
        """Which kernel each pass will run on the CPU, why, and where its source is.

        `channels_last` is the memory order of all the arrays.

        Example:
            >>> explanation = Conv(padding=1, algorithm="direct").explain((4, 8, 32), (8, 8, 3))
            >>> explanation.passes["grad_weight"].algorithm
            'direct'
        """
        from convgen.inspection.explain import Explanation

        name = _dtype_name(dtype)
        last = arguments.flag("channels_last", channels_last)
        kernels = self._kernels(
            GRADS,
            arguments.shape("input_shape", input_shape),
            arguments.shape("weight_shape", weight_shape),
            REAL_DTYPES[name],
            output_size=arguments.output_size(output_size),
            input_last=last,
            weight_last=last,
            output_last=last,
        )
        passes = {
            variant_name(grad, transposed=False): kernel.plan(self.threads)
            for grad, kernel in zip(GRADS, kernels, strict=True)
        }
        return Explanation(repr(self), name, kernels[0].request.problem, passes)

    def _dispatch(self, call: conv.Call) -> Sequence[Any]:
        """Hand tensors that autograd or a tracer follows to `convgen.torch`, which records."""
        if call.arrays.get("out") is None and any(
            tensors.is_tensor(value) and tensors.needs_operator(value)
            for value in call.arrays.values()
        ):
            from convgen.torch._history import record

            return record(self, call)
        return self._execute(call)


def _dtype_name(dtype: Any) -> str:
    """The name of a dtype given as text, or as NumPy's or PyTorch's object."""
    name = str(dtype).removeprefix("torch.")
    if name not in REAL_DTYPES and isinstance(dtype, (type, np.dtype)):
        name = np.dtype(dtype).name
    return arguments.choice("dtype", name, REAL_DTYPES)
