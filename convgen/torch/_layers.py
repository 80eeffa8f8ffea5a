"""A convolution function and a module for what `torch.nn` lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import convgen
from convgen.runtime import arguments
from convgen.runtime.conv import Padding, PerAxis
from convgen.runtime.layer import check_axes
from convgen.runtime.problem import MAX_DIMS
from convgen.torch._derivatives import differentiable
from convgen.torch._history import check_tensors
from convgen.torch._internals import constant_to_dynamo
from convgen.torch._terms import Term, encode

_OPTIONS = (
    *("stride", "padding", "dilation", "groups"),
    *("transposed", "output_padding", "padding_mode", "algorithm"),
)


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    output_padding: PerAxis | None = None,
    output_size: PerAxis | None = None,
    padding_mode: str = "zeros",
    algorithm: str = "auto",
) -> Tensor:
    """A convolution over 1 to 6 axes on the CPU or a CUDA device, differentiable to any order.

    `input` is `(N, C, *spatial)` or `(C, *spatial)`. `weight` is `(C_out, C_in/groups, *kernel)`,
    or if transposed `(C_in, C_out/groups, *kernel)`. The options are those of `convgen.Conv`.
    It runs on convgen's kernels whether the switch is on or off.

    >>> import torch, convgen.torch
    >>> x, w = torch.ones(1, 2, 5, 5, 5, 5), torch.ones(3, 2, 3, 3, 3, 3)
    >>> tuple(convgen.torch.conv(x, w, stride=2, padding="same").shape)
    (1, 3, 3, 3, 3, 3)
    """
    layer = _encoded(
        stride, padding, dilation, groups, transposed, output_padding, padding_mode, algorithm
    )
    input, weight, bias = _autocast(input), _autocast(weight), _autocast(bias)
    check_tensors({"input": input, "weight": weight, "bias": bias})
    size = () if output_size is None else _spatial_size(output_size, weight.ndim - 2)
    return differentiable(Term("output", layer, size, input, weight, bias))


torch.fx.wrap("conv")  # `torch.fx` then records the module's call of it as one node


@constant_to_dynamo
def _encoded(*options: Any) -> str:
    return encode(convgen.Conv(**dict(zip(_OPTIONS, options, strict=True)))._layer)


def _spatial_size(output_size: PerAxis, dims: int) -> Sequence[int]:
    return arguments.spatial_size(arguments.per_axis("output_size", output_size, 1), dims)


def _autocast(tensor: Any) -> Any:
    """Under autocast, lower an operand's precision as PyTorch does for its own convolutions."""
    if not isinstance(tensor, Tensor) or tensor.device.type not in ("cpu", "cuda"):
        return tensor
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and torch.is_autocast_enabled(tensor.device.type):
        return tensor.to(torch.get_autocast_dtype(tensor.device.type))
    return tensor


class Conv(nn.Module):
    """`conv` with a weight and a bias, which are named, shaped and drawn as `torch.nn`'s are.

    `kernel_size` gives the number of axes, unless it is an int: then `dims` does.

    >>> import torch, convgen.torch
    >>> upsample = convgen.torch.Conv(4, 2, (3, 3), stride=2, padding="same", transposed=True)
    >>> tuple(upsample(torch.ones(1, 4, 5, 5)).shape)
    (1, 2, 10, 10)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dims: int | None = None,
        transposed: bool = False,
        output_padding: PerAxis | None = None,
        algorithm: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer("in_channels", in_channels, 0)
        self.out_channels = arguments.integer("out_channels", out_channels, 0)
        self.kernel_size = _kernel_size(kernel_size, dims)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.transposed, self.output_padding = transposed, output_padding
        self.padding_mode, self.algorithm = padding_mode, algorithm
        # Name a mistake now, and not in the first call.
        check_axes(convgen.Conv(**self._options())._layer, len(self.kernel_size))
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={in_channels} "
                f"and out_channels={out_channels}"
            )
        whole, split = (in_channels, out_channels) if transposed else (out_channels, in_channels)

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(whole, split // groups, *self.kernel_size)
        self.bias: nn.Parameter | None
        self.register_parameter("bias", parameter(out_channels) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within `1/sqrt(fan_in)` of zero."""
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]) or 1)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, output_size: PerAxis | None = None) -> Tensor:
        """The output for `(N, in_channels, *spatial)`. `output_size` holds spatial sizes."""
        return conv(input, self.weight, self.bias, output_size=output_size, **self._options())

    def extra_repr(self) -> str:
        """The sizes, and the options that differ from their defaults."""
        options = repr(convgen.Conv(**self._options())).removeprefix("Conv(").removesuffix(")")
        parts = [
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}",
            options,
        ]
        return ", ".join(filter(None, parts + ["bias=False"] * (self.bias is None)))

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}


def _kernel_size(kernel_size: PerAxis, dims: int | None) -> tuple[int, ...]:
    sizes = arguments.per_axis("kernel_size", kernel_size, 1)
    if dims is None:
        if isinstance(sizes, int):
            raise ValueError(
                f"kernel_size={sizes} does not tell how many axes there are: "
                f"give one size for each, such as ({sizes}, {sizes}), or give dims"
            )
        dims = len(sizes)
    if arguments.integer("dims", dims, 1) > MAX_DIMS:
        raise ValueError(f"a layer has 1 to {MAX_DIMS} spatial axes, not dims={dims}")
    return arguments.spread("kernel_size", sizes, dims)
