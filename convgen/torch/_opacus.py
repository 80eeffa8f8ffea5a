"""Opacus's per-sample gradients of convolutions, in one pass of our kernels."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from convgen.torch._classes import STOCK, recognised
from convgen.torch._layers import Conv, encoded
from convgen.torch._samples import bias_samples, weight_samples


def grad_sampler(
    layer: Any, activations: Sequence[Tensor], backprops: Tensor
) -> dict[nn.Parameter, Tensor]:
    """Each sample's gradient of a convolution's trainable parameters, as Opacus asks for them.

    `layer` is an `nn.Conv*`, an `nn.ConvTranspose*` or a `Conv`. `activations` starts with its
    input, `(N, C, *spatial)`, and `backprops` is its output's gradient.

    >>> import torch, convgen.torch
    >>> layer, x = torch.nn.Conv1d(2, 3, 5), torch.ones(4, 2, 9)
    >>> tuple(convgen.torch.grad_sampler(layer, [x], torch.ones(4, 3, 5))[layer.weight].shape)
    (4, 3, 2, 5)
    """
    input, weight, bias = activations[0], layer.weight, layer.bias
    if input.ndim != weight.ndim:
        raise ValueError(
            f"the input of {layer} has shape {tuple(input.shape)}, "
            "but per-sample gradients need a batch axis"
        )
    samples = {}
    if weight.requires_grad and (input.is_cpu or isinstance(layer, Conv)):
        samples[weight] = weight_samples(_encoded(layer), input, weight.shape, backprops)
    elif weight.requires_grad:
        samples[weight] = _as_groups(layer, input.detach().to(backprops.dtype), backprops.detach())
    if bias is not None and bias.requires_grad:
        samples[bias] = bias_samples(backprops)
    return samples


def register_grad_samplers() -> None:
    """Make `grad_sampler` Opacus's sampler of every convolution. Call it before `make_private`.

    >>> import convgen.torch
    >>> convgen.torch.register_grad_samplers()
    """
    classes = [*(kind for kind in STOCK if kind.__name__[0] != "_")]
    classes += [recognised(Conv, kind) for kind in STOCK]
    import_module("opacus.grad_sample").register_grad_sampler(classes)(grad_sampler)


def _encoded(layer: Any) -> str:
    """Without `output_padding`: the call may have chosen another, which the gradient shows."""
    geometry = (layer.stride, layer.padding, layer.dilation, layer.groups, layer.transposed, None)
    choices = (layer.algorithm, layer.tf32) if isinstance(layer, Conv) else ("auto", None)
    return encoded(*geometry, layer.padding_mode, *choices)


def _as_groups(layer: Any, input: Tensor, grad_output: Tensor) -> Tensor:
    """The samples as groups of one call of PyTorch's, which the switch races on a GPU."""
    shape, dims, padding = (len(input), *layer.weight.shape), input.ndim - 2, layer.padding
    if not len(input):
        return input.new_zeros(shape)
    if isinstance(padding, str) or layer.padding_mode != "zeros":
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        input = functional.pad(input, layer._reversed_padding_repeated_twice, mode)
        padding = (0,) * dims
    extra = layer.output_padding
    if layer.transposed:
        window = (layer.stride, padding, layer.kernel_size, dims, layer.dilation)
        extra = layer._output_padding(input, grad_output.shape, *window)
    tensors = (each.flatten(0, 1).unsqueeze(0) for each in (grad_output, input))
    unread = input.new_empty(()).expand(shape[0] * shape[1], *shape[2:])
    geometry = (layer.stride, padding, layer.dilation, layer.transposed, extra)
    gradients = torch.ops.aten.convolution_backward(
        *tensors, unread, None, *geometry, layer.groups * shape[0], (False, True, False)
    )
    samples: Tensor = gradients[1].reshape(shape)
    return samples
