"""The optimisers, each as one loop over all trained parameters."""

from __future__ import annotations

import sympy

from convgen.network.ir.elementwise import names_in
from convgen.network.ir.loops import Loop, Statement, Term
from convgen.network.ir.tensors import SETTINGS, Home, Tensor, Use, setting

value, gradient, first, second = sympy.symbols("value gradient first second", real=True)
rate, decay, keep1, keep2, take1, take2, gain, epsilon = sympy.symbols(SETTINGS[2:10], real=True)

#: Assignments, in turn. `entry.c` works the settings out, AdamW's bias corrections included.
_RULES = {
    "sgd": {
        first: keep1 * first + gradient + decay * value,
        value: value - rate * first,
    },
    "adamw": {
        first: keep1 * first + take1 * gradient,
        second: keep2 * second + take2 * gradient**2,
        value: value - decay * value - rate * first / (gain * sympy.sqrt(second) + epsilon),
    },
}


def updates(size: int) -> dict[str, list[Loop]]:
    """Each optimiser's steps, for `size` trained elements."""
    return {name: [_loop(rule, size)] if size else [] for name, rule in _RULES.items()}


def _loop(rule: dict[sympy.Symbol, sympy.Expr], size: int) -> Loop:
    homes = {
        "value": Home("values", 0),
        "gradient": Home("gradients", 0),
        "first": Home("moments", 0),
        "second": Home("moments", size),
    }
    arrays = {name: Tensor(size, home=home).whole for name, home in homes.items()}
    known: dict[str, Term | Use] = {name: setting(name).everywhere(size) for name in SETTINGS}
    known |= arrays
    statements = []
    for target, formula in rule.items():
        term = Term(formula, tuple((name, known[name]) for name in names_in(formula)))
        statements.append(Statement("store", term, (arrays[target.name],)))
        known[target.name] = term
    return Loop(tuple(statements))
