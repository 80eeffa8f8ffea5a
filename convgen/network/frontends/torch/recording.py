"""The ATen calls that a piece of PyTorch code makes, recorded while it really runs.

The recorder sits beneath autograd and autocast. So it sees the calls that PyTorch differentiates,
with their true strides and types, and whether a gradient would flow back to each operand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

_COMPOSITE, _CPU = torch.DispatchKey.CompositeImplicitAutograd, torch.DispatchKey.CPU

#: The operators that draw random numbers whatever the tensor `self` holds, if they have one.
_DRAWS = {"bernoulli", "normal", "uniform", "exponential", "random"}
_DRAWS |= {f"{name}{like}" for name in ("rand", "randn", "randint") for like in ("", "_like")}


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of the recorded run, without its numbers.

    `is_plain` says that it is an ordinary tensor in the CPU's memory. Others have no `strides`.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_plain: bool
    is_parameter: bool = False

    @staticmethod
    def of(tensor: torch.Tensor) -> Slot:
        if not is_plain(tensor):
            return Slot((), (), tensor.dtype, False)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return Slot(tuple(tensor.shape), tensor.stride(), tensor.dtype, True, is_parameter)

    def describes(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor still has this form, which `unsqueeze_` for example changes."""
        form = self.shape, self.strides, self.dtype
        return not self.is_plain or form == (tensor.shape, tensor.stride(), tensor.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def order(self) -> list[int] | None:
        """Its axes from the outermost in, if it fills its memory with no gap and no overlap."""
        order, size = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]), 1
        for axis in reversed(order):
            if self.shape[axis] > 1 and self.strides[axis] != size:
                return None
            size *= self.shape[axis]
        return order

    def empty(self) -> torch.Tensor:
        """An uninitialised tensor of this form."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")


_UNUSUAL = ~(
    torch._C.DispatchKeySet(_CPU)
    .add(torch.DispatchKey.AutogradCPU)
    .add(torch.DispatchKey.AutocastCPU)
    .add(torch.DispatchKey.ADInplaceOrView)
    .raw_repr()
)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values, and nothing but autograd follows it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not torch._C._dispatch_keys(tensor).raw_repr() & _UNUSUAL
        and (not tensor.is_inference() or torch.is_inference_mode_enabled())
    )


@dataclass(frozen=True, eq=False)
class Call:
    """One call of an operator, with a `Slot` for each tensor.

    Gradients flow back to the `tracked` operands. `literal` is the tensor of a `torch.tensor(...)`.
    """

    operator: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Sequence[Any]
    tracked: frozenset[Slot]
    grad_enabled: bool
    literal: torch.Tensor | None = None

    @cached_property
    def name(self) -> str:
        """The same for all overloads, in place or not: `"add"` for `aten::add_.Tensor`."""
        name: str = self.operator._schema.name.removeprefix("aten::")
        return name.removesuffix("_") if not name.endswith("__") else name

    @cached_property
    def given(self) -> dict[str, Any]:
        """The arguments that were passed, by their names in the operator's schema."""
        names = (argument.name for argument in self.operator._schema.arguments)
        return {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    @cached_property
    def operands(self) -> list[Slot]:
        return slots_in(list(self.given.values()))

    @cached_property
    def written(self) -> list[Slot]:
        """The operands whose elements its schema says that it changes."""
        arguments = () if self.is_view else self.operator._schema.arguments
        names = [it.name for it in arguments if it.alias_info and it.alias_info.is_write]
        return slots_in([self.given.get(name) for name in names])

    @cached_property
    def is_view(self) -> bool:
        """Whether its results share the memory of its first operand."""
        is_view = self.operator.is_view or torch.Tag.inplace_view in self.operator.tags
        return is_view and self.literal is None

    @cached_property
    def is_draw(self) -> bool:
        """Whether it draws random numbers that depend on no tensor, from PyTorch's generator."""
        template = self.given.get("self")
        return (
            self.name in _DRAWS
            and self.operator is not torch.ops.aten.bernoulli.default
            and all(slot is template for slot in self.operands)
            and self.given.get("generator") is None
        )

    def run(self, tensors: Mapping[Slot, torch.Tensor], operator: Any = None) -> list[Any]:
        """Make the call again, on these tensors, and perhaps with a stand-in for the operator."""
        if self.literal is not None:
            return [self.literal.clone()]
        if torch.Tag.inplace_view in self.operator.tags:
            operator = getattr(torch.ops.aten, self.name)
        args = [_filled(argument, tensors) for argument in self.args]
        kwargs = {name: _filled(argument, tensors) for name, argument in self.kwargs.items()}
        results = (operator or self.operator)(*args, **kwargs)
        return list(results) if isinstance(results, tuple | list) else [results]


def _filled(argument: Any, tensors: Mapping[Slot, torch.Tensor]) -> Any:
    if isinstance(argument, list):
        return [_filled(each, tensors) for each in argument]
    return tensors[argument] if isinstance(argument, Slot) else argument


def slots_in(tree: Any) -> list[Slot]:
    """Each slot of a nest of lists, tuples and dicts, once."""
    return list(dict.fromkeys(leaf for leaf in tree_leaves(tree) if isinstance(leaf, Slot)))


def spelled(calls: Sequence[Call], *more: Sequence[Slot]) -> Iterator[str]:
    """Lines that are equal only for equal recordings. They hold no name from the model."""
    numbers: dict[Slot, int] = {}

    def plain(it: Any) -> Any:
        if isinstance(it, Slot):
            return numbers.setdefault(it, len(numbers)), it.shape, it.strides, it.dtype
        if isinstance(it, torch.Tensor):
            return it.tolist()
        return [*map(plain, it)] if isinstance(it, list | tuple) else it

    for call in calls:
        tracked = [slot in call.tracked for slot in call.operands]
        row = call.operator.name(), [*call.given.items()], call.results, call.literal
        yield ascii((plain(row), tracked, call.grad_enabled))
    yield ascii(plain(more))


class Recorder(TorchDispatchMode):
    """Appends to `calls` while it is entered. It keeps no tensor alive."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self._slots: Any = WeakIdKeyDictionary()

    def slot(self, tensor: torch.Tensor) -> Slot:
        """The tensor's slot, which is new if the tensor or its form is."""
        known: Slot | None = self._slots.get(tensor)
        return known if known and known.describes(tensor) else self._new(tensor)

    def described(self, tree: Any) -> Any:
        """The nest with a slot for each tensor."""
        return tree_map_only(torch.Tensor, self.slot, tree)

    def history(self, operands: Sequence[torch.Tensor]) -> tuple[frozenset[Slot], bool]:
        """The `tracked` and the `grad_enabled` of a call that is about to be made."""
        is_enabled = torch.is_grad_enabled()
        return frozenset(
            self.slot(t) for t in operands if is_enabled and t.requires_grad
        ), is_enabled

    def note(self, call: Call) -> None:
        self.calls.append(call)

    def _new(self, tensor: torch.Tensor) -> Slot:
        slot = self._slots[tensor] = Slot.of(tensor)
        return slot

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_composite(func):  # which only arrives whole where autograd is left out
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            result = func(*args)
            self.note(Call(func, (), {}, [self._new(result)], *self.history(()), result.clone()))
            return result
        leaves = tree_leaves((args, kwargs))
        history = self.history([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
        own_args, own_kwargs = self.described((args, kwargs))
        result = func(*args, **kwargs)
        results = self.described(list(result) if isinstance(result, tuple | list) else [result])
        self.note(Call(func, own_args, own_kwargs, results, *history))
        return result


def _is_composite(operator: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    name = operator.name()
    return (
        torch._C._dispatch_has_kernel(name)
        and has_kernel(name, _COMPOSITE)
        and not has_kernel(name, _CPU)
    )
