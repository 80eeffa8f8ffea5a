"""The optimisers, each as one loop over all trained parameters."""

from __future__ import annotations

import sympy

from convgen.network.ir.elementwise import names_in
from convgen.network.ir.loops import Loop, Statement, Term
from convgen.network.ir.tensors import SETTINGS, Home, Tensor, Use, setting

value, gradient, first, second = sympy.symbols("value gradient first second", real=True)
rate, decay, gain, epsilon, clip = sympy.symbols("rate decay gain epsilon clip", real=True)
keep1, keep2, take1, take2 = sympy.symbols("keep1 keep2 take1 take2", real=True)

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
    """Each optimiser's steps for `size` trained elements, and those that find their `"norm"`."""
    if not size:
        return {name: [] for name in (*_RULES, "norm")}
    squares = Term(gradient**2, (("gradient", Tensor(size, home=Home("gradients", 0)).whole),))
    norm = Loop((Statement("sum", squares, (setting("squares").everywhere(size),)),))
    return {name: [_loop(rule, size)] for name, rule in _RULES.items()} | {"norm": [norm]}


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

    def term_of(formula: sympy.Expr) -> Term:
        return Term(formula, tuple((name, known[name]) for name in names_in(formula)))

    known["gradient"] = term_of(clip * gradient)
    statements = []
    for target, formula in rule.items():
        term = known[target.name] = term_of(formula)
        statements.append(Statement("store", term, (arrays[target.name],)))
    return Loop(tuple(statements))
