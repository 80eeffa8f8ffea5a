"""The backward pass, derived from the forward one in reverse order.

A sweep's gradient is a sweep of its formula's derivative, with the accesses exchanged. A product's
is the form's derivative by another array. A window's has the transposed taps.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import sympy

from convgen.network.frontends.onnx.lowering import Forward
from convgen.network.ir import access
from convgen.network.ir.access import Access
from convgen.network.ir.builder import Value
from convgen.network.ir.elementwise import names_in, pullback, seed, x, y, z
from convgen.network.ir.operations import (
    Home,
    Kind,
    Operation,
    Product,
    Sweep,
    Tensor,
    Use,
    Window,
    renamed,
    setting,
)

_ZERO = sympy.Integer(0)
_ACCUMULATED = sympy.Piecewise((x + y, z > 0), (x, True))


def derive(
    forward: Forward, gradients: Mapping[Tensor, Tensor], batch: int, *, input_grad: bool
) -> list[Operation]:
    """Operations that write `gradients`, by parameter, and perhaps the inputs' gradients."""
    sources = [value.tensor for value in forward.inputs if input_grad]
    active, walk = {*gradients, *sources}, []
    for operation in forward.compute:
        wanted = active.intersection(operation.reads)
        if wanted and (not isinstance(operation, Sweep) or operation.derivable):
            active.update(operation.writes)
            walk.append((operation, wanted))
    first_reader = {t: op for op, wanted in reversed(walk) for t in wanted if t in gradients}

    tape = _Tape(batch)
    for index, value in enumerate(forward.outputs):
        if value.tensor in active:
            given = Tensor(value.tensor.size, value.tensor.batched, Home("incoming", index))
            tape.contribute(_in_order(value), seed, {"seed": given.whole})
    for operation, wanted in reversed(walk):
        tape.reverse(operation, wanted)
        for parameter in dict.fromkeys(operation.reads):
            if first_reader.get(parameter) is operation:
                tape.deliver(parameter, gradients[parameter])
    for parameter, target in gradients.items():
        tape.deliver(parameter, target)
    for index, value in enumerate(forward.inputs if input_grad else ()):
        target = Tensor(value.tensor.size, value.tensor.batched, Home("outgoing", index))
        if found := tape.gradients.get(value.tensor):
            tape.sweep("store", x, {"x": Use(found, _in_order(value).access)}, target.whole)
        else:
            tape.sweep("store", _ZERO, {}, target.whole)
    return tape.operations


def _in_order(value: Value) -> Use:
    """The value's elements in the row-major order of its shape."""
    return Use(value.tensor, Access.of(factor for axis in value.axes for factor in axis))


class _Tape:
    """The gradient of each tensor so far. Only where parts are added is one changed in place."""

    def __init__(self, batch: int) -> None:
        self.operations: list[Operation] = []
        self.gradients: dict[Tensor, Tensor] = {}
        self._in_place: set[Tensor] = set()
        self._batch = batch

    def sweep(self, kind: Kind, formula: sympy.Expr, uses: Mapping[str, Use], result: Use) -> None:
        operands = {name: uses[name] for name in names_in(formula)}
        self.operations.append(Sweep(kind, formula, operands, (result,)))

    def reverse(self, operation: Operation, wanted: Collection[Tensor]) -> None:
        seeds = [self.gradients.get(tensor) for tensor in operation.writes]
        if isinstance(operation, Sweep) and operation.kind == "moments":
            self._moments(operation, seeds)
        elif seeds[0] is None:
            return
        elif isinstance(operation, Sweep):
            uses = {**operation.operands, "seed": Use(seeds[0], operation.results[0].access)}
            for name, use in operation.operands.items():
                if use.tensor in wanted:
                    self.contribute(use, pullback(operation.formula, name), uses)
        elif isinstance(operation, Product):
            self._product(operation, seeds[0], wanted)
        elif isinstance(operation, Window):
            self._window(operation, seeds[0])

    def contribute(self, use: Use, formula: sympy.Expr, uses: Mapping[str, Use]) -> None:
        """Add `formula` to the gradient of the elements of `use`."""
        tensor, reach = use
        if formula == 0:
            return
        if formula == seed and use == tensor.whole and uses["seed"].is_whole:
            self._add(tensor, uses["seed"].tensor)
        elif access.size_of(factor for factor in reach.factors if factor[1]) == tensor.size:
            term = tensor.like()
            self.sweep("sum" if reach.repeats else "store", formula, uses, Use(term, reach))
            self._add(tensor, term)
        else:
            if tensor not in self._in_place:
                old, self.gradients[tensor] = self.gradients.get(tensor), tensor.like()
                start = (x, {"x": old.whole}) if old else (_ZERO, {})
                self.sweep("store", *start, self.gradients[tensor].whole)
                self._in_place.add(tensor)
            self.sweep("add", formula, uses, Use(self.gradients[tensor], reach))

    def deliver(self, parameter: Tensor, target: Tensor) -> None:
        """Hand a parameter's finished gradient to the caller at once, which frees its room."""
        if (found := self.gradients.pop(parameter, None)) is None:
            return
        for index in range(len(self.operations))[:-4:-1]:
            operation = self.operations[index]
            if isinstance(operation, Product) and operation.writes == (found,):
                if found not in self.gradients.values():
                    self.operations[index] = renamed(operation, {found: target})
                    return
            elif found in operation.reads:
                break
        uses = {"x": found.whole, "y": target.whole}
        uses["z"] = setting("accumulate").everywhere(target.size)
        self.sweep("store", _ACCUMULATED, uses, target.whole)

    def _add(self, tensor: Tensor, term: Tensor) -> None:
        if term.home:  # a product may write to its operands' spare samples, so it needs a copy
            given, term = term, term.like()
            self.sweep("store", x, {"x": given.whole}, term.whole)
        if (old := self.gradients.get(tensor)) is None:
            self.gradients[tensor] = term
        elif tensor in self._in_place:
            self.sweep("add", x, {"x": term.whole}, old.whole)
        else:
            total = self.gradients[tensor] = tensor.like()
            self.sweep("store", x + y, {"x": old.whole, "y": term.whole}, total.whole)

    def _moments(self, sweep: Sweep, seeds: Sequence[Tensor | None]) -> None:
        """Each is a mean of terms. The variance is stationary in the mean, which drops out."""
        source, (mean, _) = sweep.operands["x"], sweep.results
        count = sympy.Integer(sweep.size // mean.tensor.size)
        if source.tensor.batched and not mean.tensor.batched:
            count = count * y / self._batch
        for term, found in zip((x, (x - y) ** 2), seeds, strict=True):
            if found:
                share, samples = found.like(), setting("samples").everywhere(found.size)
                self.sweep("store", x / count, {"x": found.whole, "y": samples}, share.whole)
                uses = {"x": source, "y": mean, "seed": Use(share, mean.access)}
                self.contribute(source, pullback(term, "x"), uses)

    def _product(self, product: Product, found: Tensor, wanted: Collection[Tensor]) -> None:
        arrays = {role: product.arrays[role] for role in "xwg"} | {product.result: found}
        if (bias := product.arrays.get("bias")) and bias in wanted:
            channels = Access.of([(found.size // bias.size, 0), (bias.size, 1)])
            self.contribute(Use(bias, channels), seed, {"seed": found.whole})
        for role in "wxg":
            if role != product.result and arrays[role] in wanted:
                term = arrays[role].like()
                self.operations.append(Product(product.layer, role, arrays | {role: term}))
                self._add(arrays[role], term)

    def _window(self, window: Window, found: Tensor) -> None:
        term = window.reads[0].like()
        self.operations.append(
            replace(
                window,
                kind="route" if window.kind == "max" else "weigh",
                axes=tuple(axis.transposed() for axis in window.axes),
                reads=(found, *window.writes[1:]),
                writes=(term,),
            )
        )
        self._add(window.reads[0], term)
