"""A compiler for convolution backward passes.

`Conv` and `grad` run the passes, `formulas` shows the maths behind them, and `convgen.torch` and
`convgen.jax` put the kernels under PyTorch and JAX. Each is imported on first use, so none pays
for the others. Every other module of the package is internal.
"""

import typing as _typing
from importlib import import_module as _import_module

__all__ = ["Conv", "formulas", "grad"]

if _typing.TYPE_CHECKING:
    from convgen import grad
    from convgen.api import Conv
    from convgen.inspection.mapping import formulas
else:
    _HOMES = {"Conv": "convgen.api", "formulas": "convgen.inspection.mapping"}

    def __getattr__(name):
        if name in _HOMES:
            globals()[name] = getattr(_import_module(_HOMES[name]), name)
        elif name in ("grad", "jax", "torch"):
            globals()[name] = _import_module(f"convgen.{name}")
        elif name == "__version__":
            globals()[name] = _import_module("importlib.metadata").version("convgen")
        else:
            raise AttributeError(f"module 'convgen' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        # Importing an internal module puts it among the globals, but it is not on offer.
        return sorted({*__all__, "__version__", *(name for name in globals() if name[:2] == "__")})
