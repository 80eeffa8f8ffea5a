"""The names of types and passes, and a limit, that the generator and the runtime must agree on."""

from __future__ import annotations

#: How each element type that has kernels is spelled in C symbols.
DTYPE_SUFFIXES = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}

#: Each supported element type, and the real type whose kernels compute it.
REAL_DTYPES = {dtype: dtype for dtype in DTYPE_SUFFIXES} | {
    "complex64": "float32",
    "complex128": "float64",
}

#: The most taps that a kernel may have, over all its axes.
MAX_TAPS = 2**20


def variant_name(grad: str, transposed: bool) -> str:
    """A pass as C symbols spell it, such as `transposed_grad_input`."""
    return "transposed_" * transposed + ("forward" if grad == "forward" else f"grad_{grad}")
