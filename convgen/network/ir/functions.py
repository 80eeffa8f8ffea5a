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


class Nothing(sympy.Function):  # type: ignore[misc]
    """Zero with the slope 1: `x` less a constant that equals it, even where `x` is infinite."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.Integer(1)


class TwoTo(sympy.Function):  # type: ignore[misc]
    """`2**x`, which takes fewer instructions than `exp`. It serves where `x` is not positive."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.log(2) * self


def decay(x: sympy.Expr) -> sympy.Expr:
    """`exp(x)` for `x <= 0`, as good as if `x` had been rounded once more."""
    return TwoTo(x / sympy.log(2))


class NormalDistribution(sympy.Function):  # type: ignore[misc]
    """`(1 + erf(x / sqrt(2))) / 2`."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return decay(-(self.args[0] ** 2) / 2) / sympy.sqrt(2 * sympy.pi)


class Clamp(sympy.Function):  # type: ignore[misc]
    """`min(max(x, low), high)`. At a limit `x` has the slope, as in `torch.clamp`."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        x, low, high = self.args
        is_low, is_high = self._outside(x, low, high)
        if argindex == 1:
            return sympy.Piecewise((0, is_low | is_high), (1, True))
        holds = is_low & (low < high) if argindex == 2 else is_high | (high < low)
        return sympy.Piecewise((1, holds), (0, True))

    @staticmethod
    def _outside(x: sympy.Expr, low: sympy.Expr, high: sympy.Expr) -> tuple[sympy.Basic, ...]:
        return x < low, x > high


class Saturation(Clamp):
    """The same, but flat at the limits, as ReLU6 and `hardtanh` are."""

    @staticmethod
    def _outside(x: sympy.Expr, low: sympy.Expr, high: sympy.Expr) -> tuple[sympy.Basic, ...]:
        return x <= low, x >= high
