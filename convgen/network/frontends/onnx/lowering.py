"""From a model to a network of the IR, or to one error with all that stands in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from convgen.network.frontends.onnx import constants, inputs, operators, training
from convgen.network.frontends.onnx.flow import Flow
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.frontends.onnx.operators.call import Context, Exported
from convgen.network.frontends.onnx.walk import Shape, Walk
from convgen.network.frontends.onnx.weights import Weights
from convgen.network.ir.builder import Builder, Constants, traced
from convgen.network.ir.folding import folded
from convgen.network.ir.limits import refusal
from convgen.network.ir.network import Network, State
from convgen.network.ir.tensors import DType

_FREE_BATCH = "export the model with that batch, or with a free one (dynamic_axes)"


def lower(
    source: Model,
    shapes: Sequence[Shape] = (),
    train: Sequence[str] = (),
    *,
    freeze: Sequence[str] = (),
    input_grad: bool = False,
    inference: bool = False,
    dtype: DType = "float32",
) -> Network:
    """The network for inputs of `shapes`, or else of the file's. The options are `build`'s."""
    weights = Weights.of(source)

    def chosen(taken: dict[Node, bool]) -> training.Choice:
        flow = Flow(source, source.flat(taken))
        choice = training.choose(weights, flow, train, freeze, input_grad)
        return replace(choice, doubts="") if inference else choice

    try:
        shapes = inputs.input_shapes(source, shapes)
    except ValueError as error:
        raise _refusal(str(error), _unknown_operators(source), chosen({}).doubts) from None
    tracer = _Tracer(source, weights.state(()), dtype, not inference)
    if any(node.branches for node in source.nodes):
        # The shapes decide which branches are taken, and those which weights a gradient reaches.
        choice = chosen(tracer.at_any_batch(shapes).taken)
    else:
        choice = chosen({})
    state = weights.state(choice.trained)
    tracer = _Tracer(source, state, dtype, not inference, choice.frozen)
    walk = tracer.at_any_batch(shapes)
    if choice.doubts or walk.failures:
        failures = str(refusal(walk.failures, "compiled")) if walk.failures else ""
        raise _refusal(failures, choice.doubts)

    walks = {"inference" if inference else "training": walk}
    if walk.within.depends_on_mode and not inference:
        walks["inference"] = replace(tracer, is_training=False).walk(shapes, walk.within.exported)
    if fixing := (walk.reducing if inputs.fixed_batch(source) else None) or walk.mixing:
        walk.within.builder.mixes_samples = True
    graphs = {mode: it.ports.graph(it.outputs, state, input_grad) for mode, it in walks.items()}
    if inference:
        graphs["inference"] = folded(graphs["inference"])
    batch, computed = walk.within.builder.batch, walk.shapes
    cause = ""
    if batch > 1 and any(graph.is_fixed for graph in graphs.values()):
        cause = f"{fixing.title if fixing else 'an output'} counts or mixes the samples"
    return Network(
        graphs,
        tuple(walk.ports.inputs),
        tuple(walk.ports.outputs),
        state,
        tracer.constants,
        input_grad,
        Counter(it.operator for it in source.flat(walk.taken) if _is_computed(it, computed)),
        warnings=(f"The batch must be {batch}, since {cause}.",) if cause else (),
        fixed_by=cause,
    )


def _is_computed(node: Node, computed: Collection[str]) -> bool:
    is_own = node.operator != "Constant" and node.proto.op_type != "If"
    return is_own and any(name in computed for name in node.outputs)


def _refusal(*causes: str) -> ValueError:
    return ValueError("\nAlso, ".join(filter(None, causes)))


def _unknown_operators(source: Model) -> str:
    """What can be said of the nodes before the shapes are known."""
    failures = [
        (node.title, operators.missing(node.operator, is_folded=False))
        for node in source.nodes
        if node.operator not in (*operators.LOWERINGS, *constants.FOLDED, "If")
    ]
    return str(refusal(failures, "compiled")) if failures else ""


@dataclass(frozen=True)
class _Tracer:
    """What the walks of one network share. The statistics in `frozen` stay."""

    source: Model
    state: State
    dtype: DType
    is_training: bool
    frozen: Collection[str] = ()
    constants: Constants = field(default_factory=Constants)

    def walk(self, shapes: Sequence[Shape], exported: Exported | None = None) -> Walk:
        frozen = {it.tensor for it in self.state.weights if it.name in self.frozen}

        def trace(builder: Builder) -> Walk:
            context = Context(self.source, builder, self.is_training, frozen, exported)
            return Walk(context, shapes, self.state)

        return traced(inputs.batch_of(shapes), self.constants, trace, self.dtype)

    def at_any_batch(self, shapes: Sequence[Shape]) -> Walk:
        """A walk that puts this batch where the file's constants have another."""
        batch, fixed = inputs.batch_of(shapes), inputs.fixed_batch(self.source)
        if fixed and fixed != batch:
            return self._rebatched(shapes, fixed)
        walk = self.walk(shapes)
        if walk.failures and not fixed and batch > 1:
            # Old files were exported for one sample, and had their input's batch freed afterwards.
            other = self._rebatched(shapes, 1)
            return walk if other.failures else other
        return walk

    def _rebatched(self, shapes: Sequence[Shape], batch: int) -> Walk:
        own = inputs.with_batch(self.source, shapes, batch)
        then = replace(self, constants=Constants()).walk(own)
        if then.failures:
            return then
        now = self.walk(shapes, Exported(batch, then.shapes))
        crossing = then.reducing or now.reducing or _first_unscaled(self.source, then, now)
        problem = f"it needs the batch of {batch} that the file has; {_FREE_BATCH}"
        if crossing:
            now.failures[:] = [
                (crossing.title, ValueError(f"it works across the samples, so {problem}"))
            ]
        else:
            now.failures[:] = [(it, ValueError(f"{why}, so {problem}")) for it, why in now.failures]
        return now


def _first_unscaled(source: Model, then: Walk, now: Walk) -> Node | None:
    """The first node whose input follows the batch, while its output does not."""
    before, after = then.shapes, now.shapes
    both = before.keys() & after.keys()
    for node in source.flat(now.taken):
        part = slice(1 if node.operator == "Reshape" else None)
        stays = {
            name: prod(before[name][part]) == prod(after[name][part])
            for name in (*node.inputs, *node.outputs[:1])
            if name in both
        }
        is_read = node.operator not in ("CastLike", "If")
        if is_read and stays.get(node.outputs[0]) and not all(stays.values()):
            return node
    return None
