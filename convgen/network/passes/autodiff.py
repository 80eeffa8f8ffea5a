"""Reverse-mode differentiation: the backward pass, from the forward one in reverse order.

An elementwise operation's gradient is its formula's derivative, with the accesses exchanged. A
convolution's or a matrix product's is another pass of the same layer. A window's has the
transposed taps.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import sympy

from convgen.network.ir import access
from convgen.network.ir.access import Access
from convgen.network.ir.elementwise import names_in, pullback, seed, x, y, z
from convgen.network.ir.graph import Graph
from convgen.network.ir.operations import (
    Contraction,
    Kind,
    Lookup,
    MapReduce,
    Operation,
    Window,
    renamed,
)
from convgen.network.ir.tensors import FLOATS, DType, Tensor, Use, setting

_ZERO = sympy.Integer(0)
_ACCUMULATED = sympy.Piecewise((x + y, z > 0), (x, True))


def derive(graph: Graph) -> list[Operation]:
    """Operations that write the graph's `gradients`, but for those that no seed reaches."""
    active, walk = set(graph.gradients), []
    for operation in graph.operations:
        wanted = active.intersection(operation.reads)
        if wanted and (not isinstance(operation, MapReduce) or operation.derivable):
            active.update(tensor for tensor in operation.writes if tensor.dtype in FLOATS)
            walk.append((operation, wanted))
    first_reader = {t: op for op, wanted in reversed(walk) for t in wanted if t in graph.gradients}

    tape = _Tape(graph.batch)
    for output, given in graph.seeds.items():
        if output in active:
            tape.add(output, given)
    for operation, wanted in reversed(walk):
        tape.reverse(operation, wanted)
        for source in dict.fromkeys(operation.reads):
            if first_reader.get(source) is operation:
                tape.deliver(source, graph.gradients[source])
    for source, target in graph.gradients.items():
        tape.deliver(source, target)
    return tape.operations


class _Tape:
    """The gradient of each tensor so far. Only where parts are added is one changed in place."""

    def __init__(self, batch: int) -> None:
        self.operations: list[Operation] = []
        self.gradients: dict[Tensor, Tensor] = {}
        self._in_place: set[Tensor] = set()
        self._batch = batch

    def emit(self, kind: Kind, formula: sympy.Expr, uses: Mapping[str, Use], result: Use) -> None:
        operands = {name: uses[name] for name in names_in(formula)}
        self.operations.append(MapReduce(kind, formula, operands, (result,)))

    def reverse(self, operation: Operation, wanted: Collection[Tensor]) -> None:
        seeds = [self.gradients.get(tensor) for tensor in operation.writes]
        if isinstance(operation, MapReduce) and operation.kind == "moments":
            self._moments(operation, seeds)
        elif seeds[0] is None:
            return
        elif isinstance(operation, MapReduce):
            uses = {**operation.operands, "seed": Use(seeds[0], operation.results[0].access)}
            for name, use in operation.operands.items():
                if use.tensor in wanted:
                    self.contribute(use, pullback(operation.formula, name), uses)
        elif isinstance(operation, Contraction):
            self._contraction(operation, seeds[0], wanted)
        elif isinstance(operation, Window):
            self._window(operation, seeds[0])
        elif isinstance(operation, Lookup) and operation.reads[0] in wanted:
            self._lookup(operation, seeds[0])

    def contribute(self, use: Use, formula: sympy.Expr, uses: Mapping[str, Use]) -> None:
        """Add `formula` to the gradient of the elements of `use`."""
        tensor, indexing = use
        if formula == 0:
            return
        if formula == seed and use == tensor.whole and uses["seed"].is_whole:
            self.add(tensor, uses["seed"].tensor)
        elif access.size_of(factor for factor in indexing.factors if factor[1]) == tensor.size:
            term = tensor.like("float32" if indexing.repeats else None)
            self.emit("sum" if indexing.repeats else "store", formula, uses, Use(term, indexing))
            self.add(tensor, term)
        else:
            if tensor not in self._in_place:
                old, self.gradients[tensor] = self.gradients.get(tensor), tensor.like()
                start = (x, {"x": old.whole}) if old else (_ZERO, {})
                self.emit("store", *start, self.gradients[tensor].whole)
                self._in_place.add(tensor)
            self.emit("add", formula, uses, Use(self.gradients[tensor], indexing))

    def deliver(self, source: Tensor, target: Tensor) -> None:
        """Hand a finished gradient to the caller at once, which frees its room."""
        if (found := self.gradients.pop(source, None)) is None:
            return
        is_own = found.dtype == target.dtype
        for index in range(len(self.operations))[:-4:-1] if is_own else ():
            operation = self.operations[index]
            if isinstance(operation, Contraction) and operation.writes == (found,):
                can_write = operation.sums_samples or not target.accumulates
                if can_write and found not in self.gradients.values():
                    self.operations[index] = renamed(operation, {found: target})
                    return
            elif found in operation.reads:
                break
        uses = {"x": found.whole, "y": target.whole}
        uses["z"] = setting("accumulate").everywhere(target.size)
        self.emit("store", _ACCUMULATED if target.accumulates else x, uses, target.whole)

    def add(self, tensor: Tensor, term: Tensor) -> None:
        """Add `term` to the gradient of all of `tensor`."""
        if (old := self.gradients.get(tensor)) is None:
            self.gradients[tensor] = term
        elif tensor in self._in_place:
            self.emit("add", x, {"x": term.whole}, old.whole)
        else:
            total = self.gradients[tensor] = tensor.like()
            self.emit("store", x + y, {"x": old.whole, "y": term.whole}, total.whole)

    def _moments(self, operation: MapReduce, seeds: Sequence[Tensor | None]) -> None:
        """Each is a mean of terms. The variance is stationary in the mean, which drops out."""
        source, (mean, _) = operation.operands["x"], operation.results
        count = sympy.Integer(operation.size // mean.tensor.size)
        if source.tensor.batched and not mean.tensor.batched:
            count = count * y / self._batch
        for term, factor, found in zip((x, (x - y) ** 2 / 2), (1, 2), seeds, strict=True):
            if found:
                share, samples = found.like(), setting("samples").everywhere(found.size)
                uses = {"x": found.whole, "y": samples}
                self.emit("store", factor * x / count, uses, share.whole)
                uses = {"x": source, "y": mean, "seed": Use(share, mean.access)}
                self.contribute(source, pullback(term, "x"), uses)

    def _operand(self, found: Tensor, dtype: DType) -> Tensor:
        """A gradient in the type that a routine takes."""
        if found.dtype == dtype:
            return found
        copy = found.like(dtype)
        self.emit("store", x, {"x": found.whole}, copy.whole)
        return copy

    def _contraction(self, forward: Contraction, found: Tensor, wanted: Collection[Tensor]) -> None:
        found = self._operand(found, forward.writes[0].dtype)
        arrays = {role: forward.arrays[role] for role in "xwg"} | {forward.result: found}
        if (bias := forward.arrays.get("bias")) and bias in wanted:
            channels = Access.of([(found.size // bias.size, 0), (bias.size, 1)])
            self.contribute(Use(bias, channels), seed, {"seed": found.whole})
        for role in "wxg":
            if role != forward.result and arrays[role] in wanted:
                term = arrays[role].like("float32" if role == "w" else None)
                self.operations.append(forward.pass_of(role, arrays | {role: term}))
                self.add(arrays[role], term)

    def _lookup(self, lookup: Lookup, found: Tensor) -> None:
        table, indices = lookup.reads
        reads, term = (self._operand(found, "float32"), indices), table.like()
        self.operations.append(replace(lookup, kind="spread", reads=reads, writes=(term,)))
        self.add(table, term)

    def _window(self, window: Window, found: Tensor) -> None:
        found, term = self._operand(found, window.writes[0].dtype), window.reads[0].like()
        self.operations.append(
            replace(
                window,
                kind="route" if window.kind == "max" else "weigh",
                axes=tuple(axis.transposed() for axis in window.axes),
                reads=(found, *window.writes[1:]),
                writes=(term,),
            )
        )
        self.add(window.reads[0], term)
