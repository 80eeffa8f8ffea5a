"""convgen inside JAX: a switch that puts its kernels under unmodified JAX, Flax and Equinox."""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "convgen.jax needs JAX: run `pip install jax`", name=_error.name
    ) from _error

from convgen.inspection.usage import Entry, Report
from convgen.jax._report import report
from convgen.jax._switch import disable, enable, enabled, is_enabled

__all__ = ["Entry", "Report", "disable", "enable", "enabled", "is_enabled", "report"]
