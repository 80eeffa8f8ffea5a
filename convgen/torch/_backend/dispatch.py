"""Which of a graph's shapes are compiled, and when.

Dynamo hands over one symbolic graph for many shapes, and its guards overlook some changes to
parameters. So each call's tensors are looked at here, and each set of shapes is a variant. Its
first call runs eagerly, its second is recorded, and its third compiles it.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from convgen.torch._backend import eager
from convgen.torch._backend.convolutions import EVERY_LAYER, LARGE_LAYERS
from convgen.torch._backend.signatures import Signatures, is_ordinary, never
from convgen.torch._report import tally, warn_once

if TYPE_CHECKING:
    from convgen.torch._backend.tracing import Traced

Function = Callable[..., Any]

#: How many variants of a graph are compiled at a time, and how many others are remembered.
MOST_COMPILED, _MOST_WAITING = 8, 64

#: A variant replaces another once it has had this many calls in which the other had none. That
#: doubles with each replacement, so that cycling through many shapes stops compiling.
_PATIENCE = 16

#: A call adds 2 to a score if it is differentiated twice, and takes off 1 in any case.
_OFTEN_TWICE, _MOST_SCORE = 3, 8

_numbers = count(1)
_top_hooks = torch._C._autograd._top_saved_tensors_default_hooks


@dataclass(eq=False)
class Variant:
    """One set of shapes. `calls` has the dispatcher's clock at each of its recent calls."""

    numbers: Sequence[Any]
    calls: list[int] = field(default_factory=list)
    recording: Sequence[Traced] | None = None
    compiled: Function | None = None
    matches: Callable[[Sequence[Any]], bool] = never
    runs_compiled: bool = False
    failure: str | None = None
    #: The hooks of the checkpoints that will call it again, and expect the same tensors saved.
    checkpoints: WeakSet[Any] = field(default_factory=WeakSet)
    score: int = 0
    _last_task: int = -1

    def note_backward(self, *_: Any) -> None:
        """Count a backward pass that builds a graph, as a gradient penalty's does."""
        if (
            torch.is_grad_enabled()
            and (task := torch._C._current_graph_task_id()) != self._last_task
        ):
            self.score, self._last_task = min(self.score + 2, _MOST_SCORE), task


class Dispatcher:
    """Stands for one of Dynamo's graphs."""

    def __init__(self, module: fx.GraphModule) -> None:
        self._module, self._signatures = module, Signatures(module.graph)
        self._title = f"graph {next(_numbers)} of torch.compile"
        self._compiled: dict[Any, Variant] = {}
        self._waiting: OrderedDict[Any, Variant] = OrderedDict()
        self._first: Variant | None = None
        self._last = Variant(())
        self._clock, self._patience = 0, _PATIENCE
        self._lock = threading.RLock()
        self._rewrite = eager.Rewriter(lambda body: Dispatcher(body).run)

    @cached_property
    def _stock(self) -> Function:
        return self._rewrite.whole(self._module, {})

    @cached_property
    def _general(self) -> Function:
        return self._rewrite.whole(self._module, EVERY_LAYER)

    @cached_property
    def _thrifty(self) -> Function:
        return self._rewrite.whole(self._module, LARGE_LAYERS)

    def run(self, *arguments: Any) -> Any:
        """The graph's results."""
        last = self._last
        if last.runs_compiled and not last.score and last.matches(arguments):
            self._clock = last.calls[-1] = self._clock + 1
            if not _top_hooks(False):
                return last.compiled(*arguments)
        if not is_ordinary():
            return self._stock(*arguments)
        with self._lock:
            function = self._choose(arguments)
        return function(*arguments)

    def _choose(self, arguments: Sequence[Any]) -> Function:
        key, numbers = self._signatures.of(arguments)
        variant = self._compiled.get(key)
        if variant is None or variant.numbers != numbers:
            variant = self._variant(key, numbers)
        self._last, self._clock = variant, self._clock + 1
        variant.calls = [*variant.calls[-self._patience :], self._clock]
        is_twice, variant.score = variant.score >= _OFTEN_TWICE, max(variant.score - 1, 0)
        hooks = _top_hooks(False)
        if not variant.checkpoints and not (hooks and _is_in_backward()):
            if (
                variant.recording
                and not variant.compiled
                and not is_twice
                and self._admits(variant)
            ):
                self._compile(key, variant, arguments)
            variant.runs_compiled = variant.compiled is not None and not is_twice
        if hooks and hooks[0].__module__ == "torch.utils.checkpoint" and not _is_in_backward():
            variant.checkpoints.add(hooks[0])
        if variant.runs_compiled and variant.compiled:
            return variant.compiled
        return partial(self._eagerly, variant, is_twice)

    def _variant(self, key: Any, numbers: Sequence[Any]) -> Variant:
        """One that is not compiled yet."""
        known = self._compiled.get(key) or self._waiting.get(key)
        if known and known.numbers != numbers:
            numbers, known = self._signatures.let_vary(known.numbers, numbers), None
            self._compiled.clear()
            self._waiting.clear()
        variant = self._waiting[key] = known or Variant(numbers)
        self._first = self._first or variant
        self._waiting.move_to_end(key)
        if len(self._waiting) > _MOST_WAITING:
            self._waiting.popitem(last=False)
        return variant

    def _admits(self, variant: Variant) -> bool:
        """Whether there is room for it, perhaps in place of one that has fallen out of use."""
        if len(self._compiled) < MOST_COMPILED:
            return True
        key, oldest = min(self._compiled.items(), key=lambda item: item[1].calls[-1])
        if len(variant.calls) < self._patience or oldest.calls[-1] > variant.calls[0]:
            return False
        del self._compiled[key]
        self._patience *= 2
        return True

    def _compile(self, key: Any, variant: Variant, arguments: Sequence[Any]) -> None:
        from convgen.torch._backend.assembly import assembled

        recording, variant.recording = variant.recording or (), None
        try:
            variant.compiled = assembled(
                recording, self._rewrite, self._title, _shape(arguments), variant.note_backward
            )
        except Exception as error:  # Whatever went wrong, the model can still run.
            variant.failure = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            message = f"convgen could not compile a graph, so it runs eagerly: {variant.failure}."
            warn_once(type(error).__name__, message)
        else:
            self._compiled[key] = self._waiting.pop(key)
            variant.matches = self._signatures.matcher(arguments)

    def _eagerly(self, variant: Variant, is_twice: bool, *arguments: Any) -> Any:
        is_new = not (variant.recording or variant.compiled or variant.failure)
        if is_new and len(variant.calls) > 1 and not is_twice:
            from convgen.torch._backend.tracing import traced

            constants = self._signatures.constants
            results, variant.recording = traced(self._module, arguments, self._rewrite, constants)
        elif is_new and variant is self._first and self._may_compile(arguments) and not is_twice:
            results = self._stock(*arguments)  # which saves building the general kernels too
        elif is_new and len(self._waiting) > MOST_COMPILED:  # ever new shapes
            results = self._thrifty(*arguments)
        else:
            results = self._general(*arguments)
        for result in tree_leaves(results):
            if isinstance(result, Tensor) and result.grad_fn:
                result.grad_fn.register_prehook(variant.note_backward)
        reason = "its shapes have not come back often enough to be compiled"
        reason = "it is mostly differentiated twice" if is_twice else reason
        left = None if variant.failure else reason
        tally(
            self._title, "eager", _shape(arguments), fallback=variant.failure, left=left
        ).calls += 1
        return results

    @staticmethod
    def _may_compile(arguments: Sequence[Any]) -> bool:
        types = {it.dtype for it in arguments if isinstance(it, Tensor) and it.ndim > 2}
        return not types.isdisjoint((torch.float32, torch.bfloat16))


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _shape(arguments: Sequence[Any]) -> tuple[int, ...]:
    """That of the first tensor with axes that is no parameter, to name a call in the report."""
    return next((tuple(it.shape) for it in arguments if type(it) is Tensor and it.ndim > 1), ())
