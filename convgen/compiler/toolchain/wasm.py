"""The compiler for WebAssembly: the clang, linker and C library that the `ziglang` wheel holds."""

from __future__ import annotations

import sys
from importlib.util import find_spec

from convgen.compiler.toolchain.tools import Tool, Toolchain, ToolchainError

_TARGET = ("-target", "wasm32-wasi", "-O2")

#: C23 is for `#embed`. Without `-g0`, zig adds debugging information.
_FLAGS = (*_TARGET, "-msimd128", "-std=gnu23", "-g0", "-fvisibility=hidden")

#: A library with no `main`, and a stack as large as a native thread's is at the least.
_LINK = (*_TARGET, "-mexec-model=reactor", "-s", "-Wl,-z,stack-size=1048576")


def toolchain(*, generic: bool = False) -> Toolchain:
    """How to build a `.wasm` file: here, or if `generic` on a machine that we know nothing of."""
    if not generic and find_spec("ziglang") is None:
        raise ToolchainError(
            "--target wasm compiles with the ziglang package, which is not installed: "
            "pip install ziglang, or install convgen with its extra [wasm]"
        )
    command = ("python3" if generic else sys.executable, "-m", "ziglang", "cc")
    return Toolchain({".c": Tool("CC", command, _FLAGS)}, Tool("CC", command, _LINK))
