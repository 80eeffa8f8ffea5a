"""PyTorch's side of each pass."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from convgen.bench import borders
from convgen.bench.passes import Operands, Run
from convgen.layer_files.layer import Layer

aten = torch.ops.aten

#: Which of a pass's results have the shapes of these operands.
_RESULTS = {
    "backward": {"input": 0},
    "forward": {"grad_output": 0},
    "input": {"input": 0},
    "double": {"input": 0, "grad_output": 2},
}


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A tensor on the same memory."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def their_pass(layer: Layer, pass_name: str, order: str, tensors: Operands) -> Run:
    """PyTorch's own operators for a pass. Its results may have extra axes of length one."""
    if layer.dims == 1 and order == "last":
        # PyTorch would copy 1-D operands to channels-first, but keeps images of height one.
        layer, tensors = _as_image(layer), tensors.map(_with_height)
    border, inner = borders.split(layer)
    if inner == layer:
        return _operator(layer, pass_name, tensors)
    # A plain layer's border lies around its input, and a transposed one's around its output.
    side = "grad_output" if layer.transposed else "input"
    like = getattr(tensors, side)

    def padded() -> Operands:
        names = [side] if layer.transposed or tensors.gg_input is None else [side, "gg_input"]
        return replace(tensors, **{name: border.pad(getattr(tensors, name)) for name in names})

    # Autograd would have kept a plain layer's padded input from the forward pass.
    pads_anew = layer.transposed != (pass_name == "forward")
    kept = _operator(inner, pass_name, padded())
    folded = _RESULTS.get(pass_name, {}).get(side)

    def run() -> tuple[Any, ...]:
        results = (_operator(inner, pass_name, padded()) if pads_anew else kept)()
        return tuple(border.fold(r, like) if i == folded else r for i, r in enumerate(results))

    return run


def _operator(layer: Layer, pass_name: str, tensors: Operands) -> Run:
    """A pass of a layer that is padded evenly, with zeros."""
    x, w, g = tensors.input, tensors.weight, tensors.grad_output
    geometry = (layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding)
    groups, backward = layer.groups, aten.convolution_backward.default

    def gradients(*mask: bool) -> tuple[Any, ...]:
        return tuple(backward(g, x, w, None, *geometry, groups, (*mask, False)))

    def per_sample() -> tuple[Any, ...]:
        # What torch.func.vmap does: the samples become groups of a single one.
        batch = x.shape[0]
        g1, x1 = (tensor.reshape(1, -1, *tensor.shape[2:]) for tensor in (g, x))
        w1 = w.new_empty(1).expand(batch * w.shape[0], *w.shape[1:])
        return (backward(g1, x1, w1, None, *geometry, batch * groups, (False, True, False))[1],)

    def double() -> tuple[Any, ...]:
        forward, gg_x, gg_w = aten.convolution.default, tensors.gg_input, tensors.gg_weight
        terms = [forward(a, b, None, *geometry, groups) for a, b in ((gg_x, w), (x, gg_w))]
        of_x, of_w, _ = backward(g, gg_x, gg_w, None, *geometry, groups, (True, True, False))
        return of_x, of_w, terms[0] + terms[1]

    runs: dict[str, Run] = {
        "backward": lambda: gradients(True, True)[:2],
        "forward": lambda: (aten.convolution.default(x, w, None, *geometry, groups),),
        "input": lambda: gradients(True, False)[:1],
        "weight": lambda: gradients(False, True)[1:2],
        "per-sample": per_sample,
        "double": double,
    }
    return runs[pass_name]


def _as_image(layer: Layer) -> Layer:
    return replace(
        layer,
        stride=(1, *layer.stride),
        padding=(0, *layer.padding),
        dilation=(1, *layer.dilation),
        output_padding=(0, *layer.output_padding),
    )


def _with_height(tensor: torch.Tensor) -> torch.Tensor:
    """Add the axis in memory order, so that its stride is the one that PyTorch looks for."""
    return tensor.movedim(1, -1).unsqueeze(1).movedim(-1, 1)
