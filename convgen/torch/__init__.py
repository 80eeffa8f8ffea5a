"""convgen inside PyTorch: a switch for unmodified models, and layers that `torch.nn` lacks."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "convgen.torch needs PyTorch: run `pip install torch`", name=_error.name
    ) from _error

from convgen.torch._build import build
from convgen.torch._layers import Conv, conv
from convgen.torch._opacus import grad_sampler, register_grad_samplers
from convgen.torch._report import Entry, Report, report
from convgen.torch._switch import disable, enable, enabled, is_enabled

__all__ = [
    "Conv",
    "Entry",
    "Report",
    "build",
    "conv",
    "disable",
    "enable",
    "enabled",
    "grad_sampler",
    "is_enabled",
    "register_grad_samplers",
    "report",
]
