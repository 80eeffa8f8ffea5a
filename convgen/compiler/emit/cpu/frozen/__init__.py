"""Passes whose plans are constants.

rehearsal   runs the planner here, and then each plan with the arithmetic left out
pruning     keeps the code that the rehearsal shows to be needed
units       prints the plans beside that code
"""

from __future__ import annotations

from convgen.compiler.emit.cpu.frozen.units import freeze

__all__ = ["freeze"]
