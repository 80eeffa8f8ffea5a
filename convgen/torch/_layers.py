"""A convolution function and a module for what `torch.nn` lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from operator import index
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

import convgen
from convgen.runtime import arguments
from convgen.runtime.conv import Padding, PerAxis
from convgen.runtime.layer import check_axes
from convgen.runtime.problem import MAX_DIMS
from convgen.torch import _classes
from convgen.torch._derivatives import differentiable
from convgen.torch._direct import convolve
from convgen.torch._history import check_tensors
from convgen.torch._internals import constant_to_dynamo, is_plain
from convgen.torch._onnx import standard
from convgen.torch._samples import is_expanded, with_samples
from convgen.torch._sharding import distribute, is_distributed
from convgen.torch._terms import Term, encode

if TYPE_CHECKING:
    _OutputSize = PerAxis | None
else:
    _OutputSize = list[int] | None  # as far as `torch.jit.script` reads

_is_autocasting = torch._C._is_any_autocast_enabled

_OPTIONS = (
    *("stride", "padding", "dilation", "groups"),
    *("transposed", "output_padding", "padding_mode", "algorithm", "tf32"),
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
    tf32: bool | None = None,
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
    options = (stride, padding, dilation, groups, transposed, output_padding, padding_mode)
    if is_compiling():
        options = _numbers(options)
    layer = encoded(*options, algorithm, tf32)
    if output_size is None and is_plain(input, weight, bias):
        if _is_autocasting():
            input, weight, bias = _autocast(input), _autocast(weight), _autocast(bias)
        return convolve(layer, (), input, weight, bias)  # type: ignore[no-any-return]
    return _in_general(layer, output_size, input, weight, bias)  # type: ignore[no-any-return]


def _in_general(
    layer: str, output_size: PerAxis | None, input: Tensor, weight: Tensor, bias: Tensor | None
) -> Any:
    if is_expanded(weight, bias):
        return with_samples(partial(_in_general, layer, output_size), layer, input, weight, bias)
    input, weight, bias = _autocast(input), _autocast(weight), _autocast(bias)
    check_tensors({"input": input, "weight": weight, "bias": bias})
    size = () if output_size is None else _spatial_size(output_size, weight.ndim - 2)
    if is_plain(input, weight, bias):
        return convolve(layer, size, input, weight, bias)
    term = Term("output", layer, size, input, weight, bias)
    if is_distributed(term):
        return distribute(differentiable, term)
    if torch._C._get_tracing_state() is not None and torch.onnx.is_in_onnx_export():
        return standard(term)
    return differentiable(term)


def _numbers(option: Any) -> Any:
    """An option that `torch.compile` took for a variable, such as `groups=x.shape[1]`, fixed."""
    if isinstance(option, (tuple, list)):
        return tuple(_numbers(each) for each in option)
    return index(option) if type(option) in (int, torch.SymInt) else option


#: Layers as text, by their checked options and those options' types, since 1 == 1.0 == True.
_encodings: dict[tuple[Any, ...], str] = {}
_MOST_ENCODINGS = 1024


@constant_to_dynamo
def encoded(*options: Any) -> str:
    """The layer with these values of `_OPTIONS`, checked, as a term takes it."""
    try:
        return _encodings[(options, *map(type, options))]
    except (KeyError, TypeError):  # a list has no hash
        pass
    layer = convgen.Conv(**dict(zip(_OPTIONS, options, strict=True)))._layer
    checked = tuple(getattr(layer, name) for name in _OPTIONS)
    if len(_encodings) >= _MOST_ENCODINGS:
        _encodings.clear()
    return _encodings.setdefault((checked, *map(type, checked)), encode(layer))


def _spatial_size(output_size: Any, dims: int) -> Sequence[int]:
    if not is_compiling() and torch._C._get_tracing_state() is None:
        return arguments.spatial_size(arguments.per_axis("output_size", output_size, 1), dims)
    # The sizes may be another tensor's, and must then stay symbols.
    sizes = tuple(output_size) if arguments.is_sequence(output_size) else (output_size,) * dims
    return arguments.spatial_size(sizes, dims)


def _sized(output_size: Any, output_padding: Any, dims: int) -> tuple[Any, Any]:
    """As in `nn.ConvTranspose2d`, `output_size` may be a whole shape, and overrules the other."""
    if output_size is None:
        return None, output_padding
    is_whole = arguments.is_sequence(output_size) and len(output_size) - dims in (1, 2)
    return output_size[-dims:] if is_whole else output_size, None


# `torch.fx` then records each of the module's calls of these as one node.
torch.fx.wrap("conv")
torch.fx.wrap("_sized")


def _autocast(tensor: Any) -> Any:
    """Under autocast, lower an operand's precision as PyTorch does for its own convolutions."""
    if not isinstance(tensor, Tensor) or not (tensor.is_cuda or tensor.is_cpu):
        return tensor
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and torch.is_autocast_enabled(kind := "cuda" if tensor.is_cuda else "cpu"):
        return tensor.to(dtype=torch.get_autocast_dtype(kind))
    return tensor


class Conv(nn.Module):
    """`conv` with a weight and a bias, which are named, shaped and drawn as `torch.nn`'s are.

    `kernel_size` gives the number of axes, unless it is an int: then `dims` does. A layer is also
    an instance of the nearest class of `torch.nn`, such as `nn.ConvTranspose2d`, for the tools
    that ask.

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
        tf32: bool | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.__class__ = _classes.general_class(self)  # in a call of `type(layer)(...)`
        super().__init__()
        self.in_channels = arguments.integer("in_channels", in_channels, 0)
        self.out_channels = arguments.integer("out_channels", out_channels, 0)
        self.kernel_size = _kernel_size(kernel_size, dims)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.transposed, self.output_padding = transposed, output_padding
        self.padding_mode, self.algorithm, self.tf32 = padding_mode, algorithm, tf32
        self._conform()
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

    def forward(self, input: Tensor, output_size: _OutputSize = None) -> Tensor:
        """The output for `(N, in_channels, *spatial)`. `output_size` ends in spatial sizes."""
        if torch.jit.is_scripting():  # type: ignore
            layer, size = self._scripted[0], torch.jit.annotate(list[int], [])  # type: ignore
            if output_size is not None:
                layer, size = self._scripted[1], output_size[-len(self.kernel_size) :]  # type: ignore
            return torch.ops.convgen.partial("output", layer, size, input, self.weight, self.bias)  # type: ignore[no-any-return]
        else:
            return self._conv_forward(input, self.weight, self.bias, output_size)

    def _conv_forward(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, output_size: Any = None
    ) -> Tensor:
        """What subclasses and wrappers of `nn.Conv2d` call to use another weight."""
        sized = (None, self.output_padding)
        if output_size is not None:
            sized = _sized(output_size, self.output_padding, len(self.kernel_size))
        return conv(
            input,
            weight,
            bias,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            transposed=self.transposed,
            output_padding=sized[1],
            output_size=sized[0],
            padding_mode=self.padding_mode,
            algorithm=self.algorithm,
            tf32=self.tf32,
        )

    def extra_repr(self) -> str:
        """The sizes, and the options that differ from their defaults."""
        options = {name: _shortened(value) for name, value in self._options().items()}
        options["output_padding"] = options["output_padding"] or None
        changed = repr(convgen.Conv(**options)).removeprefix("Conv(").removesuffix(")")
        parts = [
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}",
            changed,
        ]
        return ", ".join(filter(None, parts + ["bias=False"] * (self.bias is None)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced = super().__reduce_ex__(max(protocol, 2))
        general = _classes.general_class(self)
        return reduced if general is type(self) else (_classes.blank, (general,), *reduced[2:])

    def __setstate__(self, state: Any) -> None:
        super().__setstate__({"tf32": None} | state)  # type: ignore[no-untyped-call]
        self._conform()

    def __prepare_scriptable__(self) -> Conv:
        """Fix the options for `torch.jit.script`: without an `output_size`, and with one."""
        options = self._options()
        self._scripted = [
            encoded(*each.values()) for each in (options, options | {"output_padding": None})
        ]
        return self

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def _conform(self) -> None:
        """Check the options, and take the class and the per-axis attributes of `torch.nn`'s."""
        layer, dims = convgen.Conv(**self._options())._layer, len(self.kernel_size)
        check_axes(layer, dims)
        for name in _OPTIONS:
            value = getattr(layer, name)
            if name in ("stride", "padding", "dilation", "output_padding"):
                value = (value or 0,) * dims if isinstance(value, int | None) else value
            setattr(self, name, value)
        if not isinstance(self, _classes.STOCK):
            stock = _classes.stock_class(dims, layer.transposed)
            self.__class__ = _classes.recognised(_classes.general_class(self), stock)


_classes.register_fusers(Conv)


def _shortened(option: Any) -> Any:
    """One int, if that is every axis's."""
    is_uniform = isinstance(option, tuple) and len(set(option)) == 1
    return option[0] if is_uniform and isinstance(option[0], int) else option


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
