"""The nodes that PyTorch runs. Three kinds do not run as Dynamo wrote them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from convgen.torch._backend.convolutions import StandIns

Function = Callable[..., Any]


class Rewriter:
    """For one graph. `compile` takes the body of a checkpoint, which is a graph of its own."""

    def __init__(self, compile: Callable[[fx.GraphModule], Function]) -> None:
        self._compile = compile
        self._bodies: dict[fx.GraphModule, Function] = {}

    def target(self, node: fx.Node, stand_ins: StandIns) -> Any:
        """What to call for a node."""
        if node.op != "call_function":
            return node.target
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            own = {"tag_activation_checkpoint": self.checkpointed}
            own["autograd_function_apply"] = partial(_once_differentiable, node.target)
            return _named(own[name]) if (name := node.target.__name__) in own else node.target
        return stand_ins.get(node.target, node.target)

    def whole(self, module: fx.GraphModule, stand_ins: StandIns) -> Function:
        """The graph, with nothing compiled."""
        targets = {node: self.target(node, stand_ins) for node in module.graph.nodes}
        if all(target is node.target for node, target in targets.items()):
            return module.forward
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node, target in targets.items():
            copies[node] = graph.node_copy(node, lambda operand: copies[operand])
            copies[node].target = target
        return fx.GraphModule(module, graph).forward

    def checkpointed(self, body: fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        """Dynamo's operator draws other random numbers when it recomputes. This is eager's."""
        if body not in self._bodies:
            self._bodies[body] = self._compile(body)
        # Dynamo has made arguments of the buffers, which a checkpoint would forbid to change.
        state = {at: it for at, it in enumerate(arguments) if _may_be_state(it)}
        function, count = self._bodies[body], len(arguments)

        def with_state(*rest: Any) -> Any:
            others = iter(rest)
            return function(*(state[at] if at in state else next(others) for at in range(count)))

        rest = (it for at, it in enumerate(arguments) if at not in state)
        options["use_reentrant"] = False
        return checkpoint(with_state, *rest, **options)


def _may_be_state(argument: Any) -> bool:
    is_vector = isinstance(argument, Tensor) and argument.ndim <= 1 and not argument.requires_grad
    return is_vector or isinstance(argument, torch.nn.Parameter)


def _named(function: Function) -> Function:
    """A plain function, since fx wants a name to call it by."""

    def rewritten(*arguments: Any, **options: Any) -> Any:
        return function(*arguments, **options)

    return rewritten


def _once_differentiable(apply: Function, *arguments: Any, **options: Any) -> Any:
    """Dynamo traces a custom function's backward pass without its history."""
    results = apply(*arguments, **options)
    for node in {it.grad_fn for it in tree_leaves(results) if isinstance(it, Tensor)}:
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            node.register_prehook(_refuse_history)
    return results


def _refuse_history(_: Any) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph=True reached a torch.autograd.Function that torch.compile has traced, "
            "and its second derivative would be wrong. Call its apply from a function that is "
            "decorated with @torch.compiler.disable."
        )
