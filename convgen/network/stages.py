"""The stages that take a network to lists of steps, in order.

    read        model, initializers    a file            -> nodes and weights
    lower       lowering, operators/   nodes             -> sweeps, products and windows
    derive      backward               a forward pass    -> its backward pass
    recompute   recomputing            what that reads   -> what is kept, and what is made again
    fuse        fusion                 sweeps            -> loops
    band        bands                  loops, products   -> bands that run a piece at a time

`emit/` then plans the products, cuts the loops into blocks, lays the arena out and writes C.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convgen.network.frontends.onnx import initializers, lowering
from convgen.network.frontends.onnx.lowering import Forward, Shape
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.ir.builder import Constants, Value
from convgen.network.ir.loops import Fused
from convgen.network.ir.operations import Sweep, Tensor, needed
from convgen.network.module.state import Named, State, state_of
from convgen.network.passes import autodiff, fuse, rematerialise, tile
from convgen.network.passes.tile import Band


@dataclass(frozen=True)
class Mode:
    """The steps of training, or of inference. `inputs` are the arena's copies of those."""

    parts: Mapping[str, list[Fused | Band]]
    inputs: tuple[Tensor, ...]
    sweeps_before_fusion: int


@dataclass(frozen=True)
class Program:
    """A network, ready to be written down. It has one mode if inference does as training does."""

    model: Model
    nodes: tuple[Node, ...]  # those that are not folded away
    inputs: tuple[Named, ...]
    outputs: tuple[Named, ...]
    state: State
    constants: Constants
    modes: Mapping[str, Mode]
    batch: int
    least_batch: int
    input_grad: bool
    warnings: tuple[str, ...]


def compiled(
    model: Model, shapes: Sequence[Shape], train: Sequence[str] = (), *, input_grad: bool = False
) -> Program:
    """The steps for inputs of `shapes`, with the parameters that match `train` trained."""
    roles = initializers.roles(model)
    state, constants = state_of(model, roles, train), Constants()
    tensors = {weight.name: weight.tensor for weight in state.weights}
    forwards = {"training": lowering.lower(model, shapes, tensors, constants, training=True)}
    if (first := forwards["training"]).depends_on_mode:
        forwards["inference"] = lowering.lower(model, shapes, tensors, constants, training=False)
    batch = shapes[0][0] if shapes[0] else 1
    is_fixed = any(forward.mixes_samples for forward in forwards.values())
    modes = {
        name: _mode(forward, state, batch, is_fixed=is_fixed, input_grad=input_grad)
        for name, forward in forwards.items()
    }
    inputs = tuple(map(_port, (entry.name for entry in model.inputs), first.inputs))
    outputs = tuple(map(_port, model.outputs, first.outputs))
    warnings = list(initializers.warnings(model, roles))
    if is_fixed and batch > 1:
        warnings.append(f"A node counts or mixes the samples, so the batch must be {batch}.")
    batches = batch, batch if is_fixed else 1
    nodes = tuple(node for node in model.nodes if roles.varying.intersection(node.outputs))
    return Program(
        model,
        nodes,
        inputs,
        outputs,
        state,
        constants,
        modes,
        *batches,
        input_grad,
        tuple(warnings),
    )


def _port(name: str, value: Value) -> Named:
    return Named(
        name, value.shape, value.tensor, "batched" if value.tensor.batched else "unbatched"
    )


def _mode(forward: Forward, state: State, batch: int, *, is_fixed: bool, input_grad: bool) -> Mode:
    derived = needed(autodiff.derive(forward, state.gradients, batch, input_grad=input_grad))
    parts = {
        "take": forward.take,
        "compute": forward.compute,
        "give": forward.give,
        "backward": rematerialise.recomputed(forward.compute, derived),
    }
    steps: dict[str, list[Fused | Band]] = {}
    kept: set[Tensor] = set()
    for name in reversed(parts):
        least = 1 if is_fixed else batch
        steps[name] = tile.banded(fuse.fused(parts[name], kept, least), kept, least)
        kept.update(tensor for step in steps[name] for tensor in step.reads)
    sweeps = sum(isinstance(step, Sweep) for part in parts.values() for step in part)
    inputs = tuple(value.tensor for value in forward.inputs)
    return Mode({name: steps[name] for name in parts}, inputs, sweeps)
