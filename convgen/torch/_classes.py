"""PyTorch's tools recognise a layer by its class, so each of ours is also one of `torch.nn`'s."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.ao.quantization import fuser_method_mappings
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import fusion

_PLAIN = (nn.Conv1d, nn.Conv2d, nn.Conv3d, _ConvNd)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)

STOCK: tuple[Any, ...] = (*_PLAIN, *_TRANSPOSED)


def stock_class(dims: int, transposed: bool) -> Any:
    """The nearest class. Past three axes, `spectral_norm` must still see that it is transposed."""
    classes = _TRANSPOSED if transposed else _PLAIN
    return classes[min(dims, len(classes)) - 1]


@cache
def recognised(general: type, stock: type) -> Any:
    """`general`, which may be a user's subclass, with the base `stock` behind it."""
    if issubclass(general, stock):
        return general
    names = {name: getattr(general, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(general.__name__, (general, stock), names | {"_general": general})


def general_class(layer: nn.Module) -> Any:
    """The class that the user named."""
    return vars(type(layer)).get("_general", type(layer))


def blank(general: Any) -> Any:
    """What a pickle calls, since it can name no class that `recognised` has made."""
    return object.__new__(general)


# `torch.load(weights_only=True)` then asks no more of the user than to allow the class itself.
torch.serialization.add_safe_globals([blank])


def register_fusers(general: Any) -> None:
    """Let `torch.ao.quantization.fuse_modules` fold batch normalisation into these layers."""
    table: dict[Any, Any] = fuser_method_mappings._DEFAULT_OP_LIST_TO_FUSER_METHOD
    for stock in STOCK:
        table[recognised(general, stock), nn.ReLU] = _chain
        for norm in _NORMS:
            table[recognised(general, stock), norm] = _fuse
            table[recognised(general, stock), norm, nn.ReLU] = _fuse


def _chain(is_qat: bool, layer: nn.Module, *after: nn.Module) -> nn.Module:
    _refuse_qat(is_qat)
    return nn.Sequential(layer, *after).train(layer.training) if after else layer


def _fuse(is_qat: bool, layer: Any, norm: Any, *after: nn.Module) -> nn.Module:
    _refuse_qat(is_qat)
    return _chain(is_qat, _exchanged(fusion.fuse_conv_bn_eval(_exchanged(layer), norm)), *after)


def _refuse_qat(is_qat: bool) -> None:
    if is_qat:
        raise NotImplementedError("convgen.torch.Conv has no quantisation-aware form to fuse into")


def _exchanged(layer: Any) -> Any:
    """A transposed layer's copy, with its weight's channel axes exchanged within each group."""
    if not layer.transposed:
        return layer
    weight = torch.unflatten(layer.weight, 0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    layer = copy.deepcopy(layer)
    layer.weight = nn.Parameter(weight.contiguous(), layer.weight.requires_grad)
    return layer
