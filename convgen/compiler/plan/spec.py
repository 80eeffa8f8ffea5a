"""The description of one library: all that its source and its cache key depend on."""

from __future__ import annotations

import math
from dataclasses import dataclass

from convgen.runtime.names import MAX_TAPS, REAL_DTYPES, variant_name

GRADS = ("forward", "input", "weight", "bias")

#: Winograd and FFT take up to this many axes.
MAX_TRANSFORM_DIMS = 3

#: Unless it is forced, the FFT is weighed only where this many taps meet a position of `x`.
LEAST_FFT_TAPS = 64


@dataclass(frozen=True)
class Variant:
    """One pass of a plain or a transposed layer."""

    grad: str
    transposed: bool = False

    @property
    def name(self) -> str:
        """The pass as C symbols spell it, such as `transposed_grad_input`."""
        return variant_name(self.grad, self.transposed)

    @property
    def result(self) -> str:
        """Which of `x`, `w`, `g` in the form `T(x, w, g)` the pass computes, or `bias`.

        A transposed layer swaps the roles of `x` and `g`.
        """
        forward, backward = ("x", "g") if self.transposed else ("g", "x")
        return {"forward": forward, "input": backward, "weight": "w", "bias": "bias"}[self.grad]


ALL_VARIANTS = tuple(Variant(grad, transposed) for transposed in (False, True) for grad in GRADS)


@dataclass(frozen=True)
class Spec:
    """What to generate. A geometry field of `None` leaves that value to run time."""

    name: str
    dims: int
    target: str = "cpu"
    dtypes: tuple[str, ...] = ("float32",)
    variants: tuple[Variant, ...] = ALL_VARIANTS
    kernel_size: tuple[int, ...] | None = None
    stride: tuple[int, ...] | None = None
    dilation: tuple[int, ...] | None = None
    algorithm: str = "auto"
    isas: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    openmp: bool = True
    emulate: bool = False
    tf32: bool = False
    fft: bool = True

    @property
    def library(self) -> str:
        """The shared library's file name, on every system."""
        return f"{self.name}.wasm" if self.target == "wasm" else f"lib{self.name}.so"

    @property
    def archive(self) -> str:
        """The static library's file name."""
        return f"lib{self.name}.a"

    @property
    def kernel_dtypes(self) -> tuple[str, ...]:
        """The real element types whose kernels the library holds."""
        return tuple(dict.fromkeys(REAL_DTYPES[dtype] for dtype in self.dtypes))

    @property
    def taps(self) -> int:
        """The most taps that a kernel of the library has."""
        return math.prod(self.kernel_size) if self.kernel_size else MAX_TAPS

    @property
    def results(self) -> frozenset[str]:
        """What the library's passes compute; see `Variant.result`."""
        return frozenset(variant.result for variant in self.variants)
