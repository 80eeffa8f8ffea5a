"""The instruction sets that CPU kernels are built for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Isa:
    """An instruction set. `features` are what a processor must report to run it.

    With `masks`, part of a vector moves as fast as a whole one.
    """

    name: str
    architecture: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()
    masks: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        """The compiler flags that switch it on."""
        return tuple(f"-m{feature}" for feature in self.features)


#: Plain C11, for any processor. Its "vectors" have one lane, of any type.
PORTABLE = Isa("portable", "any", 0, 32)

#: WebAssembly has no registers. The engine lends it the processor's, less one on x86-64.
SIMD128 = Isa("simd128", "wasm32", 16, 15)

#: The fastest of each architecture comes first.
ISAS = {
    isa.name: isa
    for isa in (
        Isa(
            "avx512",
            "x86_64",
            64,
            32,
            ("avx512f", "avx512vl", "avx512bw", "avx512dq", "fma"),
            masks=True,
        ),
        Isa("avx2", "x86_64", 32, 16, ("avx2", "fma", "f16c")),
        Isa("sse2", "x86_64", 16, 16),
        Isa("neon", "aarch64", 16, 32),
        SIMD128,
        PORTABLE,
    )
}
