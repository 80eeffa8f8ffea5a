"""The options of a network's module that do not depend on where the model came from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from convgen.compiler import modules, stages
from convgen.compiler.plan.isa import ISAS, SIMD128
from convgen.compiler.plan.spec import Spec
from convgen.runtime import arguments

TARGETS = ("cpu", "wasm")
ALGORITHMS = ("auto", "direct")


@dataclass(frozen=True)
class Options:
    """As the flags of `convgen build --model`. A wrong one raises a `ValueError` at once."""

    name: str
    out: str | os.PathLike[str] = "generated"
    target: str = "cpu"
    isa: Sequence[str] = ()
    algorithm: str = "auto"
    threads: int | None = None
    openmp: bool = True
    source_only: bool = False

    def __post_init__(self) -> None:
        for flag, value, allowed in (
            ("--target", self.target, TARGETS),
            ("--algorithm", self.algorithm, ALGORITHMS),
            *(("--isa", name, ISAS) for name in self._isas),
        ):
            if value not in allowed:
                raise ValueError(f"{flag} is {value!r}, but a network takes {' or '.join(allowed)}")
        if not os.fspath(self.out):
            raise ValueError("--out is empty; give a folder, such as generated or .")
        arguments.threads(self.threads)
        if self.target == "wasm" and (set(self._isas) - {SIMD128.name} or (self.threads or 1) > 1):
            raise ValueError(
                "--target wasm runs on one thread with 128-bit SIMD; leave --isa and --threads out"
            )
        _ = self.folder, stages.toolchain(self.spec, generic=self.source_only)

    @property
    def _isas(self) -> Sequence[str]:
        return [self.isa] if isinstance(self.isa, str) else self.isa or ()

    @cached_property
    def folder(self) -> Path:
        """The module's own, as an absolute path."""
        return modules.destination(self.name, Path(os.path.expanduser(self.out)))

    @cached_property
    def spec(self) -> Spec:
        """What the module is generated for."""
        if self.target == "wasm":
            isas: tuple[str, ...] = (SIMD128.name,)
            return Spec(self.name, 1, "wasm", algorithm=self.algorithm, isas=isas, openmp=False)
        isas = modules.isas([name for name in ISAS if name in self._isas], self.source_only)
        return Spec(self.name, 1, algorithm=self.algorithm, isas=isas, openmp=self.openmp)
