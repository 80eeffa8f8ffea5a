"""One real run of Dynamo's graph, as the ATen calls that each of its nodes makes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from convgen.network.frontends.torch.recording import Call, Recorder, Slot, slots_in
from convgen.torch._backend.eager import Rewriter
from convgen.torch._backend.signatures import is_ordinary

#: The modules whose functions do nothing but call operators.
_TRANSPARENT = {"torch", "torch.functional", "torch.nn.functional", "torch._ops.aten"}
_TRANSPARENT |= {"torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft"}
_TRANSPARENT |= {"torch._tensor", "_operator", "builtins", "math", "einops.einops"}

#: Each recorded call holds the effect of these, so they need not end a part.
_STATES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_log_api_usage_once"}

#: What a graph may ask of a tensor and get the same answer in each call of a variant.
_FORMS = {"size", "dim", "numel", "stride", "sym_size", "sym_numel", "shape", "ndim", "len"}

_CONSTANTS = (int, float, str, torch.Size, torch.dtype, torch.device, type(None))


@dataclass(eq=False)
class Traced:
    """A node, with what it did. `result` has a slot for each tensor.

    A `"plain"` node is nothing but its `calls`. PyTorch runs the others: a `"foreign"` one in its
    turn, for the `reason` given, and an `"aside"` one whenever, since it takes no tensor of a part.
    """

    node: fx.Node
    kind: Literal["plain", "foreign", "aside"]
    result: Any
    calls: Sequence[Call] = ()
    reason: str = ""
    tracked: Sequence[Slot] = ()  # those in `result` that have a gradient

    @property
    def name(self) -> str:
        return _name(self.node)


def traced(
    module: fx.GraphModule,
    arguments: Sequence[Any],
    rewrite: Rewriter,
    constants: Collection[fx.Node],
) -> tuple[Any, list[Traced]]:
    """The graph's results, and its nodes. `constants` are the inputs whose `item` never changes."""
    tracer = _Tracer(module, rewrite, constants)
    return tracer.run(*arguments), list(tracer.nodes.values())


class _Tracer(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, rewrite: Rewriter, constants: Collection[fx.Node]):
        super().__init__(module)
        self.extra_traceback = False
        self.nodes: dict[fx.Node, Traced] = {}
        self._rewrite, self._constants, self._recorder = rewrite, constants, Recorder()
        self._known: set[Slot] = set()

    def run_node(self, n: fx.Node) -> Any:
        self._recorder.calls = []
        kind, reason = self._judged(n)
        is_recorded = kind == "plain" and not self._is_constant(n)
        result = self._recorded(n) if is_recorded else self._unrecorded(n)
        own = Traced(n, kind, self._recorder.described(result), self._recorder.calls, reason)
        if is_recorded and (doubt := self._doubt(own, result)):
            own.kind, own.reason = "foreign", doubt
        tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
        own.tracked = [self._recorder.slot(tensor) for tensor in tensors if tensor.requires_grad]
        self._known.update(slots_in(own.result))
        self.nodes[n] = own
        return result

    def _recorded(self, node: fx.Node) -> Any:
        caches = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # or a weight's second use would show no cast
        try:
            with self._recorder:
                return super().run_node(node)
        finally:
            torch.set_autocast_cache_enabled(caches)

    def _unrecorded(self, node: fx.Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        return self._rewrite.target(node, {})(*args, **kwargs)

    def _is_constant(self, node: fx.Node) -> bool:
        return (
            node.op == "call_method" and node.target == "item" and node.args[0] in self._constants
        )

    def _judged(self, node: fx.Node) -> tuple[Literal["plain", "foreign", "aside"], str]:
        """What shows before a node has run."""
        if node.op in ("placeholder", "get_attr") or _name(node) in _STATES:
            return "aside", ""
        if self._is_constant(node):
            return "plain", ""
        operands = [self.nodes[operand] for operand in node.all_input_nodes]
        if node.op == "output" or not is_transparent(node):
            return "foreign", "it is no operator of PyTorch's own"
        if any(map(_varies, operands)) or _has_varying_shape(node):
            is_number = not slots_in([operand.result for operand in operands])
            is_number &= getattr(node.target, "__module__", "") in ("_operator", "math", "builtins")
            reason = "it depends on a number that changes from call to call"
            return "aside" if is_number else "foreign", reason
        if not is_ordinary():
            return "foreign", "it runs under a transform or a mode"
        return "plain", ""

    def _doubt(self, own: Traced, result: Any) -> str | None:
        """Why the recorded calls may not be all that the node did."""
        made: set[Slot] = set()
        for call in own.calls:
            if any(slot not in self._known and slot not in made for slot in call.operands):
                return "it takes a tensor from outside the graph"
            if torch.Tag.inplace_view in call.operator.tags and call.operands[0] not in made:
                return "it changes the shape of a tensor in place"
            made.update(slots_in(call.results))
        if any(slot not in self._known and slot not in made for slot in slots_in(own.result)):
            return "it makes a tensor without an operator"
        for tensor in (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)):
            is_leaf = tensor.requires_grad and tensor.grad_fn is None and not tensor._is_view()
            is_custom = isinstance(tensor.grad_fn, torch.autograd.function.BackwardCFunction)
            if (is_leaf or is_custom) and self._recorder.slot(tensor) in made - self._known:
                return "its result has a gradient of its own"
        others = [leaf for leaf in tree_leaves(own.result) if not isinstance(leaf, Slot)]
        if not all(isinstance(leaf, _CONSTANTS) for leaf in others):
            return "its result is no tensor"
        takes_tensors = any(slots_in(self.nodes[n].result) for n in own.node.all_input_nodes)
        if own.calls:
            return "its result is no tensor" if any(it is not None for it in others) else None
        if own.name.endswith("_") and takes_tensors:
            return "it changes what a tensor is, in place"
        if others and takes_tensors and own.name not in (*_FORMS, "getitem"):
            return "its result is no tensor"
        if own.result is None and not own.name.startswith(("_check", "_assert", "getitem")):
            return "it has an effect that is not recorded"
        return None


def is_transparent(node: fx.Node) -> bool:
    """Whether it is one of PyTorch's own functions or methods, or one of Python's."""
    module = getattr(node.target, "__module__", None)
    return node.op == "call_method" or (node.op == "call_function" and module in _TRANSPARENT)


def _name(node: fx.Node) -> str:
    if node.target is getattr:
        return str(node.args[1])
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def _varies(own: Traced) -> bool:
    """Whether its result holds a number, or has a shape, that another call may not share."""
    if own.kind == "plain" or own.node.op in ("placeholder", "get_attr"):
        return False
    numbers = (it for it in tree_leaves(own.result) if it is not None and not isinstance(it, Slot))
    return any(True for _ in numbers) or _has_varying_shape(own.node)


def _has_varying_shape(node: fx.Node) -> bool:
    examples = [it for it in tree_leaves(node.meta.get("example_value")) if isinstance(it, Tensor)]
    sizes = [size for example in examples for size in example.shape if not isinstance(size, int)]
    return bool(free_unbacked_symbols(sizes)) or not all(s.is_integer for s in free_symbols(sizes))
