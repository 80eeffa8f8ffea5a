"""The tensors of a model that a module keeps in its state. All others are compiled in."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from convgen.network.frontends.onnx import exporters, parameters
from convgen.network.frontends.onnx.exporters import Metadata
from convgen.network.frontends.onnx.flow import Flow, is_float
from convgen.network.frontends.onnx.layers import own_tensors
from convgen.network.frontends.onnx.model import Model
from convgen.network.ir.limits import MAX_CONSTANT
from convgen.network.ir.network import Released, State, digest


@dataclass(frozen=True)
class Weights:
    """A model's float tensors by kind, each in the file's order.

    `named` ones have the name that the model's author gave them, and `folded` ones may have been
    worked out of such. `kept` is in the state whatever trains and whichever branch is taken, so
    that a saved state fits any `--train` and any `--input-shape`.
    """

    model: Model
    metadata: Metadata
    roles: parameters.Roles
    floats: tuple[str, ...]
    named: Sequence[str]
    folded: Sequence[str]
    statistics: frozenset[str]
    kept: frozenset[str]

    @staticmethod
    def of(model: Model) -> Weights:
        metadata, flow = Metadata.of(model), Flow(model, model.flat())
        roles = parameters.roles(model, metadata)
        fillers = {
            flow.behind(name, {"Identity"})
            for node in flow.nodes
            if parameters.is_filler(node, model, flow.makers)
            for name in node.inputs[1:]
        }
        floats = tuple(name for name in model.stored if is_float(model, name))
        candidates = [name for name in floats if name not in fillers or name in roles.parameters]
        own, named, folded = own_tensors(flow), [], []
        for name in candidates:
            if not exporters.is_made_up(model, metadata, name, in_layer=name in own):
                named.append(name)
            elif exporters.may_hold_weights(model, metadata, name, in_layer=name in own):
                folded.append(name)
        trainable = (flow.reached - flow.settings).intersection((*named, *folded))
        statistics = frozenset(roles.statistics).union(
            flow.statistics.intersection(named), filter(exporters.is_named_statistic, trainable)
        )
        buffers = metadata.kinds.keys() - set(metadata.parameters)
        kept = statistics.union(roles.parameters, trainable - buffers)
        return Weights(model, metadata, roles, floats, named, folded, statistics, kept)

    def state(self, trained: Collection[str]) -> State:
        """With these tensors trained. One that is not `kept` makes it another network's state."""
        kinds = dict.fromkeys(self.kept, "frozen") | dict.fromkeys(self.statistics, "statistic")
        kinds |= dict.fromkeys(trained, "trained")
        names = [name for name in self.floats if name in kinds]
        arrays = {name: np.asarray(self.model.stored[name], np.float32) for name in names}
        kinds = {name: kinds[name] for name in names}
        core = {*self.roles.parameters, *self.roles.statistics}
        identity = parameters.identity(self.model, self.roles)
        if not (others := [(name, arrays[name].shape) for name in names if name not in core]):
            return State.of(arrays, kinds, identity)
        # A file that holds only the core comes from a module that had the others as constants.
        fits = sum(arrays[name].size for name, _ in others) <= MAX_CONSTANT
        released = Released(identity, core) if core or fits else None
        return State.of(arrays, kinds, digest((identity, others)), released)
