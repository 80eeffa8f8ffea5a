"""The losses that PyTorch does not compose of other operators."""

from __future__ import annotations

from typing import Literal

import sympy
from sympy import Eq, Piecewise

from convgen.network.frontends.torch.operators.arguments import Arguments, Lowering
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import alpha, beta, x, y, z
from convgen.network.ir.functions import LogLogistic
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.losses import negative_log_likelihood

_REDUCTIONS: tuple[Literal["none", "mean", "sum"], ...] = ("none", "mean", "sum")

_HUBER = Piecewise(((x - y) ** 2 / 2, abs(x - y) < beta), (beta * (abs(x - y) - beta / 2), True))

#: PyTorch's binary cross-entropy limits its logarithms, and its slope's divisor.
_LOG = Piecewise((-100, x < sympy.exp(-100)), (sympy.log(x), True))
_SLOPE = Piecewise(((x - y) / alpha, x * (1 - x) < alpha), ((x - y) / (x * (1 - x)), True))


def _reduced(call: Arguments, losses: Value) -> Value:
    builder, axes = call.builder, range(losses.ndim)
    if weight := call.optional("weight"):
        call.need_no_gradient("weight")
        losses = builder.apply(x * y, x=losses, y=weight)
    if (reduction := _REDUCTIONS[call["reduction"]]) == "none":
        return losses
    is_mean = reduction == "mean"
    return builder.mean(losses, axes) if is_mean else builder.reduce("sum", axes, x=losses)


def _distance(call: Arguments) -> Value:
    width = call["delta"] if call.name == "huber_loss" else call["beta"]
    formulas = {"mse_loss": (x - y) ** 2, "huber_loss": _HUBER}
    formula = formulas.get(call.name, _HUBER / beta if width else abs(x - y))
    operands = {"x": call.value(), "y": call.value("target")}
    losses = call.builder.apply(formula, derivable=True, dtype=None, beta=width, **operands)
    return _reduced(call, losses)


def _binary_with_logits(call: Arguments) -> Value:
    call.need_no_gradient("pos_weight")
    formula = -z * y * LogLogistic(x) - (1 - y) * LogLogistic(-x)
    gain = call.operand("pos_weight", 1.0)
    return _reduced(
        call, call.builder.apply(formula, x=call.value(), y=call.value("target"), z=gain)
    )


def _binary(call: Arguments) -> Value:
    """Its value and its slope are limited apart, so the slope is a term that adds zero."""
    builder, chance, target = call.builder, call.value(), call.value("target")
    call.need_no_gradient("target")
    if chance.shape != target.shape:
        raise Unsupported("its target has another shape than its input")
    inside = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
    builder.check(Eq(z, 0), z=builder.apply(Piecewise((1, inside), (0, True)), x=chance, y=target))
    fixed = builder.apply(x, x=chance, derivable=False)
    logs = [builder.apply(_LOG, x=it) for it in (fixed, builder.apply(1 - x, x=fixed))]
    losses = builder.apply(-z * x - (1 - z) * y, x=logs[0], y=logs[1], z=target)
    slope = builder.apply(_SLOPE, x=fixed, y=target, alpha=1e-12)
    losses = builder.apply(z + (x - y) * alpha, x=chance, y=fixed, z=losses, alpha=slope)
    return _reduced(call, losses)


def _negative_log_likelihood(call: Arguments) -> Value:
    builder, logs, labels = call.builder, call.value(), call.value("target")
    if logs.ndim == 1:
        logs, labels = builder.reshape(logs, (1, *logs.shape)), builder.reshape(labels, [1])
    options = call.optional("weight"), call["ignore_index"], _REDUCTIONS[call["reduction"]]
    return negative_log_likelihood(builder, logs, labels, *options)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("mse_loss", "huber_loss", "smooth_l1_loss"), _distance),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _negative_log_likelihood),
    "binary_cross_entropy": _binary,
    "binary_cross_entropy_with_logits": _binary_with_logits,
}
