"""One recorded call of a whole model. It runs on a copy, so the model stays as it was."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten_with_path

from convgen.network.frontends.torch.recording import Call, Recorder, Slot


@dataclass(frozen=True)
class Example:
    """A model and the arguments of one call. `dtype` is that of its autocast, or else float32."""

    model: nn.Module
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    dtype: torch.dtype

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The tensors among the arguments, by the names that `forward` gives them."""
        try:
            bound = inspect.signature(self.model.forward).bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise TypeError(f"example_inputs do not fit the model's forward: {error}") from None
        return named_tensors(dict(bound.arguments), "input")

    def with_inputs(self, inputs: Sequence[Tensor]) -> Example:
        """A copy of the model, with these tensors in place of its `inputs`."""
        new = {id(old): own for old, own in zip(self.inputs.values(), inputs, strict=True)}
        # A tensor with history, such as `weight_norm` leaves on its layer, refuses to be copied.
        attributes = (it for layer in self.model.modules() for it in vars(layer).values())
        derived = {
            id(it): it.detach() for it in attributes if isinstance(it, Tensor) and it.grad_fn
        }
        model = copy.deepcopy(self.model, derived)
        for old, own in zip(self.model.parameters(), model.parameters(), strict=True):
            own.grad = None
            for hook in (old._backward_hooks or {}).values():
                own.register_hook(hook)  # type: ignore[no-untyped-call]
        return Example(model, *copy.deepcopy((self.args, self.kwargs), new), self.dtype)

    def call(self) -> dict[str, Tensor]:
        """The model's outputs, by name."""
        is_narrow = self.dtype != torch.float32
        with torch.autocast("cpu", torch.bfloat16, enabled=is_narrow, cache_enabled=False):
            return named_tensors(self.model(*self.args, **self.kwargs), "output")


def named_tensors(nest: Any, default: str) -> dict[str, Tensor]:
    """The tensors in a nest, by their keys: `output`, or `output_0` in a tuple, or a dict's own."""
    found = {}
    for path, leaf in tree_flatten_with_path(nest)[0]:
        keys = [astuple(step)[0] for step in path]  # type: ignore[call-overload]
        keys = keys if keys and isinstance(keys[0], str) else [default, *keys]
        if isinstance(leaf, Tensor):
            found["_".join(map(str, keys))] = leaf
    return found


@dataclass(frozen=True)
class Run:
    """Its slots, by name. `weights` has the parameters and float buffers of the `state_dict`.

    `rebound` has the buffers that the call replaced by other tensors, and `constants` the numbers
    in every other tensor that it found. The `tracked` outputs have a gradient.
    """

    calls: Sequence[Call]
    inputs: Mapping[str, Slot]
    outputs: Mapping[str, Slot]
    tracked: frozenset[Slot]
    weights: Mapping[str, Slot]
    rebound: Mapping[str, Slot]
    constants: Mapping[Slot, Tensor]


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Its `state_dict`'s floats. A shared one has the first of its names."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.numel():
            first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def recorded(example: Example, *, evaluates: bool) -> Run:
    """Call a copy of the model, as it is or after `eval()`."""
    inputs = [
        it.detach().clone().requires_grad_(it.requires_grad) for it in example.inputs.values()
    ]
    example = example.with_inputs(inputs)
    if evaluates:
        example.model.eval()
    recorder, before = _WholeRecorder(), weights_of(example.model)
    given, weights = recorder.described((example.inputs, before))
    recorder.known.update(given.values(), weights.values())
    with torch.enable_grad(), _NoEscape(), recorder:
        outputs = example.call()
    after = example.model.state_dict(keep_vars=True)
    rebound = {name: after[name] for name in before if after[name] is not before[name]}
    tracked = frozenset(recorder.slot(it) for it in outputs.values() if it.requires_grad)
    recorder.history([*outputs.values(), *rebound.values()])
    outputs, rebound = recorder.described((outputs, rebound))
    return Run(recorder.calls, given, outputs, tracked, weights, rebound, recorder.constants)


class _WholeRecorder(Recorder):  # type: ignore[no-untyped-call]
    """It keeps the tensors that appear from nowhere, and looks into custom functions.

    A module has no Python, so a custom function gets the derivative of its forward pass.
    """

    def __init__(self) -> None:
        super().__init__()
        self.known: set[Slot] = set()
        self.constants: dict[Slot, Tensor] = {}
        self._inside: set[Slot] = set()

    def note(self, call: Call) -> None:
        self.known.update(call.results)
        if call.tracked and not torch.is_grad_enabled() and call.name != "detach":
            self._inside.update(slot for slot in call.results if slot.dtype.is_floating_point)
        super().note(call)

    def history(self, operands: Sequence[Tensor]) -> tuple[frozenset[Slot], bool]:
        for tensor in operands:
            if (slot := self.slot(tensor)) not in self.known:
                self.known.add(slot)
                self.constants[slot] = tensor.detach().clone()
        if torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled():
            return super().history(operands)
        slots = ((self.slot(tensor), tensor.requires_grad) for tensor in operands)
        return frozenset(slot for slot, has in slots if has or slot in self._inside), True


class _NoEscape(TorchFunctionMode):
    """Numbers that leave PyTorch would come back as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in ("numpy", "tolist", "__array__"):
            raise ValueError(
                f"the model calls {name}() on a tensor, and a module cannot follow numbers out of "
                "PyTorch; compute that with tensors, or before the model"
            )
        return func(*args, **(kwargs or {}))
