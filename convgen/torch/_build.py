"""A stand-alone module from a live model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn


def build(
    model: nn.Module,
    example_inputs: Any,
    name: str = "net",
    *,
    input_grad: bool = False,
    inference: bool = False,
    dtype: torch.dtype | str = "float32",
    **options: Any,
) -> Path:
    """Write the module that `convgen build --model` would, and return its folder.

    `example_inputs` is a tensor, a tuple of the model's arguments, or a dict of them. Their shapes
    are the module's. Weights have their names in `state_dict`, and those with `requires_grad`
    train. The other options are the command's: `out`, `target`, `isa`, `algorithm`, `threads`,
    `openmp` and `source_only`.

    One step is checked against PyTorch first, and a gradient that differs raises a `ValueError`.
    The model and PyTorch's generator stay as they were.

    >>> import torch, convgen.torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
    >>> convgen.torch.build(model, torch.randn(4, 3, 9, 9), name="net").name  # doctest: +SKIP
    'net'
    """
    from convgen.network.frontends.torch.network import lower
    from convgen.network.frontends.torch.runs import Example
    from convgen.network.module import build as module
    from convgen.torch._check import check

    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model must be a torch.nn.Module in Python, not {type(model).__name__}")
    if (kind := str(dtype).removeprefix("torch.")) not in ("float32", "bfloat16"):
        raise ValueError(f"dtype is {dtype!r}, but a network takes float32 or bfloat16")
    settings = module.Options(name, **options)
    args, kwargs = (
        ((), example_inputs) if isinstance(example_inputs, Mapping) else (example_inputs, {})
    )
    args = args if isinstance(args, tuple | list) else (args,)
    example = Example(getattr(model, "_orig_mod", model), args, kwargs, getattr(torch, kind))
    with torch.random.fork_rng(devices=()), torch.inference_mode(False):
        inputs = [tensor.detach().clone() for tensor in example.inputs.values()]
        for tensor in inputs:
            tensor.requires_grad_(input_grad and tensor.is_floating_point())
        example = example.with_inputs(inputs)
        network, showing_draws = lower(example, inference=inference)
        check(example, showing_draws, len(network.outputs), settings.algorithm)
    for warning in network.warnings:
        warnings.warn(warning, stacklevel=2)
    return module.build(network, settings)
