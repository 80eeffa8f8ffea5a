"""One pass of one layer on random operands: each of our kernels, and PyTorch's side."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from convgen.bench import checks, peer
from convgen.bench.passes import Operands
from convgen.bench.timing import Timed
from convgen.gpu_check.machines import Gpu, stored
from convgen.layer_files.layer import Layer

#: TF32's bound is on the sum of the terms' magnitudes. Random operands keep it on the largest sum.
_BOUNDS = checks.BOUNDS | {"tf32": 1e-5 + 2**-10}


@dataclass(frozen=True)
class Trial:
    """`grad` is "forward", "input", "weight" or "bias"."""

    machine: Gpu
    layer: Layer
    order: str
    dtype: str
    grad: str

    def kernel(self, candidate: int = 0) -> str:
        """A candidate's name. Candidate 0 is the planner's choice."""
        return str(self._plan(candidate).kernel)

    @cached_property
    def candidates(self) -> dict[str, int]:
        """The number of each kernel that can run the pass."""
        return {self.kernel(n): n for n in range(1, self._plan(0).candidates + 1)}

    @property
    def arrays(self) -> list[Any]:
        """The input, the weight, grad_output and the result, as our layers take them."""
        tensors = (self._operands.input, self._operands.weight, self._operands.grad_output)
        return [self.machine.ours(tensor) for tensor in (*tensors, self._result)]

    def ours(self, candidate: int = 0) -> Timed:
        """The pass, which writes `result`."""
        conv, (x, w, g, out) = self._conv(candidate), self.arrays
        if self.grad == "bias":
            return lambda: out.__setitem__(..., conv.grad_bias(g))
        method, *arguments = {
            "forward": (conv.forward, x, w),
            "input": (conv.grad_input, x.shape, w, g),
            "weight": (conv.grad_weight, x, w.shape, g),
        }[self.grad]
        return partial(method, *arguments, out=out)

    def rivals(self) -> dict[str, Timed]:
        """PyTorch's pass. By default it lets cuDNN use TF32, and choose without timing."""
        exact = {"pytorch_without_tf32": self._theirs(False)} if self.dtype == "float32" else {}
        return {"pytorch": self._theirs(True), **exact}

    def _theirs(self, tf32: bool) -> Timed:
        run = peer.their_pass(self.layer, self.grad, self.order, self._operands)

        def call() -> object:
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=tf32):
                return run()

        return call

    def error(self, candidate: int, reference_device: str) -> float:
        """`error_of` a candidate."""
        return self.error_of(self.ours(candidate), self.kernel(candidate), reference_device)

    def error_of(self, call: Timed, kernel: str, reference_device: str) -> float:
        """Run a call on a result full of NaN. This raises if it misses the accuracy bound."""
        if reference_device not in self._exact:
            self._exact[reference_device] = self._reference(reference_device)
        exact = self._exact[reference_device]
        self._result.fill_(float("nan"))
        call()
        error = float((self._result.to(reference_device) - exact).abs().max() / exact.abs().max())
        if not error <= _BOUNDS[self.dtype]:
            raise ArithmeticError(
                f"{kernel} has an error of {error:.3g} in the {self.grad} pass of "
                f"{self.layer}, channels-{self.order}"
            )
        return error

    @cached_property
    def _exact(self) -> dict[str, Any]:
        return {}

    def _reference(self, device: str) -> Any:
        wide = self._operands.map(lambda tensor: tensor.to(device).double().contiguous())
        if self.grad == "bias":
            return wide.grad_output.transpose(0, 1).flatten(1).sum(1)
        [exact] = peer.their_pass(self.layer, self.grad, "first", wide)()
        return exact.reshape(self._result.shape)

    @cached_property
    def _operands(self) -> Operands:
        torch.manual_seed(0)
        return Operands(
            *map(self._random, (self.layer.input, self.layer.weight, self.layer.output))
        )

    @cached_property
    def _result(self) -> Any:
        layer = self.layer
        shapes = {"forward": layer.output, "input": layer.input, "weight": layer.weight}
        return self._random(shapes.get(self.grad, layer.output[1:2]))

    def _random(self, shape: tuple[int, ...]) -> Any:
        dtype = getattr(torch, stored(self.dtype))
        make = partial(torch.randn, dtype=dtype, device=self.machine.device)
        if self.order == "first" or len(shape) == 1:
            return make(shape)
        return make((shape[0], *shape[2:], shape[1])).movedim(-1, 1)

    def _conv(self, candidate: int) -> Any:
        conv = self.machine.conv_class(**self.layer.arguments, tf32=self.dtype == "tf32")
        conv._layer = conv._layer._replace(candidate=candidate)
        return conv

    def _plan(self, candidate: int) -> Any:
        conv, arrays = self._conv(candidate), self._operands.map(self.machine.ours)
        device = conv._source.device({"input": arrays.input}, None)
        # An array that is in both orders at once counts as channels-first, as it does in a call.
        lasts = (not tensor.is_contiguous() for tensor in vars(self._operands).values())
        orders = dict(zip(("input_last", "weight_last", "output_last"), lasts, strict=False))
        layer = (self.layer.input, self.layer.weight, stored(self.dtype))
        return conv._kernels([self.grad], *layer, device=device, **orders)[0].plan()
