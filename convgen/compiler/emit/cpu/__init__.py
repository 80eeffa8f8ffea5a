"""The CPU target: C with OpenMP and GCC's vector extensions.

A general library has one translation unit for each element type, instruction set and family of
passes. It includes the planner and the kernels, and they include what they need.
"""

from __future__ import annotations

from convgen.compiler.emit.cpu.frozen import freeze
from convgen.compiler.emit.cpu.units import kernels

__all__ = ["freeze", "kernels"]
