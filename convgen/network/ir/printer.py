"""The IR as text, at any stage.

    t7:f32<384> = store (x*y, x=t5, y=t6[24:0, 16:1])

A tensor shows its type and size where it first appears. `[24:0, 16:1]` is an access: a size and a
stride for each dimension of the loop, outermost first. A tensor without one is read in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass

from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Loop, Statement, Term
from convgen.network.ir.operations import Convolution, MapReduce, Step
from convgen.network.ir.tensors import Tensor, Use

_TYPES = {"float32": "f32", "bfloat16": "bf16", "int64": "i64", "int32": "i32", "bool": "bool"}
_INDENT = "    "


class Printer:
    """Keeps each tensor's name from one stage to the next. `names` are those that it has."""

    def __init__(self, names: Mapping[Tensor, str] | None = None) -> None:
        self._names = dict(names or {})
        self._declared: set[Tensor] = set()

    def program(self, stage: str, parts: Mapping[str, Sequence[Step]]) -> Iterator[str]:
        """The lines of all parts, under a heading."""
        self._declared.clear()
        yield f"== after {stage} =="
        for name, steps in parts.items():
            yield f"{name}:"
            yield from self._indented(steps)

    def lines(self, step: Step) -> Iterator[str]:
        """The lines of one step."""
        if isinstance(step, FusionGroup):
            yield f"group of {step.tiles} tiles:"
            yield from self._indented(step.originals)
        elif isinstance(step, Loop):
            yield f"loop of {step.size}:"
            yield from self._indented(step.statements)
        elif isinstance(step, MapReduce | Statement):
            term = (
                step.term
                if isinstance(step, Statement)
                else Term(step.formula, tuple(step.operands.items()))
            )
            yield f"{', '.join(map(self._use, step.results))} = {step.kind} {self._term(term)}"
        else:
            results, operands = (
                ", ".join(map(self._tensor, it)) for it in (step.writes, step.reads)
            )
            call = f"{type(step).__name__.lower()}({operands}) {_settings(step)}"
            yield f"{results} = {call}".removeprefix(" = ").rstrip()

    def _indented(self, steps: Iterable[Step]) -> Iterator[str]:
        return (_INDENT + line for step in steps for line in self.lines(step))

    def _term(self, term: Term | Use) -> str:
        if not isinstance(term, Term):
            return self._use(term)
        if term.formula.is_Symbol:
            return self._term(term.operands[0][1])
        operands = "".join(f", {name}={self._term(operand)}" for name, operand in term.operands)
        return f"({term.formula}{operands})"

    def _use(self, use: Use) -> str:
        if use.is_whole:
            return self._tensor(use.tensor)
        dimensions = ", ".join(f"{size}:{stride}" for size, stride in use.access.factors)
        offset = f"+{use.access.offset}" if use.access.offset else ""
        return f"{self._tensor(use.tensor)}[{dimensions}]{offset}"

    def _tensor(self, tensor: Tensor) -> str:
        own = "{}@{}".format(*tensor.home) if tensor.home else f"t{len(self._names)}"
        name = self._names.setdefault(tensor, own)
        if tensor in self._declared:
            return name
        self._declared.add(tensor)
        return f"{name}:{_TYPES[tensor.dtype]}<{tensor.size}>"


def _settings(step: Step) -> str:
    described = step.form if isinstance(step, Convolution) else step
    assert is_dataclass(described)
    values = {it.name: getattr(described, it.name) for it in fields(described)}
    simple = {name: v for name, v in values.items() if isinstance(v, int | str) and v is not False}
    if isinstance(step, Convolution):
        for name in ("x_size", "g_size", "taps", "stride"):
            simple[name] = "x".join(str(getattr(axis, name)) for axis in step.form.axes)
    return " ".join(f"{name}={value}" for name, value in simple.items())
