"""The functions of `grad`, which are called as those of `torch.nn.grad` are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from . import arguments, tensors
from .conv import Conv, Padding, PerAxis

Function = Callable[..., Any]

_DOCS = {
    "input": "The gradient of the input of {layer}, of shape `input_size`.",
    "weight": "The gradient of the weight of {layer}, of shape `weight_size`.",
    "bias": "The gradient of the bias of {layer}, of shape `(C_out,)`.",
}
_DETAILS = """

The input is `(N, C_in, *spatial)` and `grad_output` is `(N, C_out, *spatial)`, where `N` may be
left out. The weight is `{weight}`. The other arguments are those of `Conv`.

Example:
    >>> x = g = np.ones({image}, "float32")
    >>> w = np.ones({kernel}, "float32")
    >>> {name}({operands}).shape
    {shape}
"""


def functions(
    conv: type[Conv], module: str, dims: int, transposed: bool
) -> tuple[Function, Function, Function]:
    """The input, weight and bias gradients of one kind of layer, as members of `module`."""
    layers = _Layers(conv, dims, transposed)
    made = (*(_transposed if transposed else _plain)(layers), _bias(layers))
    image, kernel = (1, 2, *(4,) * dims), (2, 2, *(1,) * dims)
    examples = (("x.shape, w, g", image), ("x, w.shape, g", kernel), ("g", (2,)))
    for function, (grad, doc), (operands, shape) in zip(made, _DOCS.items(), examples, strict=True):
        function.__name__ = function.__qualname__ = f"{layers.name}_{grad}"
        function.__module__ = module
        function.__doc__ = (doc + _DETAILS).format(
            layer=f"a {dims}-D {'transposed ' * transposed}convolution",
            weight="(C_in, C_out/groups, *kernel)"
            if transposed
            else "(C_out, C_in/groups, *kernel)",
            name=function.__name__,
            image=image,
            kernel=kernel,
            operands=operands,
            shape=shape,
        )
    return made


class _Layers:
    """Makes the `Conv` behind each call of one kind of layer."""

    def __init__(self, conv: type[Conv], dims: int, transposed: bool) -> None:
        self.name = f"conv{'_transpose' * transposed}{dims}d"
        self.dims = dims
        self._conv, self._transposed = conv, transposed
        self._remembered = lru_cache(maxsize=256, typed=True)(self._make)

    def get(self, *options: Any) -> Conv:
        """The layer with these (stride, padding, dilation, groups, output_padding, algorithm)."""
        if tensors.is_compiling():  # which cannot look into a cache
            return self._make(*options)
        for option in options:
            if type(option) is tuple and all(type(entry) is int for entry in option):
                continue
            if option is not None and type(option) not in (int, str):
                return self._make(*options)
        return self._remembered(*options)

    def check_weight(self, name: str, weight: Any) -> None:
        """Refuse a weight of another rank, which `Conv` would take for another kind of layer."""
        shape = weight if name == "weight_size" else getattr(weight, "shape", None)
        if shape is not None and len(shape) != self.dims + 2:
            raise ValueError(
                f"{self.name} takes a weight with {self.dims + 2} axes, "
                f"but {name} has the shape {tuple(shape)}"
            )

    def _make(self, *options: Any) -> Conv:
        stride, padding, dilation, groups, output_padding, algorithm = options
        return self._conv(
            self._each(stride),
            self._each(padding),
            self._each(dilation),
            groups,
            transposed=self._transposed,
            output_padding=self._each(output_padding),
            algorithm=algorithm,
        )

    def _each(self, value: Any) -> Any:
        """PyTorch lets a sequence with one entry stand for all axes."""
        return [*value] * self.dims if arguments.is_sequence(value) and len(value) == 1 else value


def _grad_input(layers: _Layers, conv: Conv, input_size: Any, weight: Any, grad_output: Any) -> Any:
    layers.check_weight("weight", weight)
    return conv.grad_input(arguments.shape("input_size", input_size), weight, grad_output)


def _grad_weight(
    layers: _Layers, conv: Conv, input: Any, weight_size: Any, grad_output: Any
) -> Any:
    weight_size = arguments.shape("weight_size", weight_size)
    layers.check_weight("weight_size", weight_size)
    return conv.grad_weight(input, weight_size, grad_output)


def _plain(layers: _Layers) -> tuple[Function, Function]:
    def grad_input(
        input_size: Sequence[int],
        weight: Any,
        grad_output: Any,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        algorithm: str = "auto",
    ) -> Any:
        conv = layers.get(stride, padding, dilation, groups, None, algorithm)
        return _grad_input(layers, conv, input_size, weight, grad_output)

    def grad_weight(
        input: Any,
        weight_size: Sequence[int],
        grad_output: Any,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        algorithm: str = "auto",
    ) -> Any:
        conv = layers.get(stride, padding, dilation, groups, None, algorithm)
        return _grad_weight(layers, conv, input, weight_size, grad_output)

    return grad_input, grad_weight


def _transposed(layers: _Layers) -> tuple[Function, Function]:
    def grad_input(
        input_size: Sequence[int],
        weight: Any,
        grad_output: Any,
        stride: PerAxis = 1,
        padding: Padding = 0,
        *,
        output_padding: PerAxis | None = None,
        groups: int = 1,
        dilation: PerAxis = 1,
        algorithm: str = "auto",
    ) -> Any:
        conv = layers.get(stride, padding, dilation, groups, output_padding, algorithm)
        return _grad_input(layers, conv, input_size, weight, grad_output)

    def grad_weight(
        input: Any,
        weight_size: Sequence[int],
        grad_output: Any,
        stride: PerAxis = 1,
        padding: Padding = 0,
        *,
        output_padding: PerAxis | None = None,
        groups: int = 1,
        dilation: PerAxis = 1,
        algorithm: str = "auto",
    ) -> Any:
        conv = layers.get(stride, padding, dilation, groups, output_padding, algorithm)
        return _grad_weight(layers, conv, input, weight_size, grad_output)

    return grad_input, grad_weight


def _bias(layers: _Layers) -> Function:
    def grad_bias(grad_output: Any, *, algorithm: str = "auto") -> Any:
        dims = layers.dims
        rank = len(grad_output.shape) if hasattr(grad_output, "shape") else dims + 2
        if rank not in (dims + 1, dims + 2):
            raise ValueError(
                f"grad_output has shape {tuple(grad_output.shape)}, but {layers.name} takes "
                f"{dims + 2} axes, or {dims + 1} without the batch"
            )
        conv = layers.get(1, 0, 1, 1, None, algorithm)
        return conv.grad_bias(grad_output, batched=rank == dims + 2)

    return grad_bias
