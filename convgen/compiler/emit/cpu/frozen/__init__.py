"""Passes whose plans are constants.

planning   runs the C planner on this machine, and reads its plans
units      prints the plans beside the code that they name
"""

from __future__ import annotations

from convgen.compiler.emit.cpu.frozen.units import freeze

__all__ = ["freeze"]
