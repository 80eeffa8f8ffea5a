"""Functions that SymPy lacks, or whose slope it gives in a form that float32 cannot follow."""

from __future__ import annotations

import sympy


class Logistic(sympy.Function):  # type: ignore[misc]
    """`1 / (1 + exp(-x))`. Written out, its derivative would divide one overflow by another."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self * (1 - self)


class LogLogistic(sympy.Function):  # type: ignore[misc]
    """`log(Logistic(x))`, which is finite long after the logistic function has become zero."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return Logistic(-self.args[0])


class _Steps(sympy.Function):  # type: ignore[misc]
    """Flat between its jumps. As in PyTorch, the slope is zero at those too."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.Integer(0)


class Floor(_Steps):
    """The whole number at or below."""


class Ceiling(_Steps):
    """The whole number at or above."""


class Trunc(_Steps):
    """The whole number toward zero."""


class Round(_Steps):
    """The nearest whole number, and of two the even one."""


class Sign(_Steps):
    """-1, 0 or 1."""
