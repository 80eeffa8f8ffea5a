"""All that a recording of a graph depends on, besides the numbers in its tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

_private: Any = torch._C
_keys_of = _private._dispatch_keys
_USUAL = (
    _private.DispatchKeySet(_private.DispatchKey.BackendSelect)
    .add(_private.DispatchKey.ADInplaceOrView)
    .raw_repr()
)


def is_ordinary() -> bool:
    """Whether this thread is under no mode, tracer or transform. Those would miss a C call."""
    included = _private._dispatch_tls_local_include_set().raw_repr()
    return not included & ~_USUAL and forward_ad._current_level < 0


def guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Dynamo's quick test that tensors are of these kinds and forms, under the same modes."""
    sizes = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
    return _private._dynamo.guards.TensorGuards(*tensors, **sizes).check  # type: ignore[no-any-return]


def never(*_: Any) -> bool:
    """A guard that nothing passes."""
    return False


def _state() -> tuple[Any, ...]:
    narrow = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return torch.is_grad_enabled(), torch.get_num_threads(), narrow, forward_ad._current_level


class Signatures:
    """Of one graph's calls.

    Dynamo passes a Python float that may change as a tensor, whose `item` the graph takes. Such
    floats are `constants` here until they do change.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self._inputs = list(graph.find_nodes(op="placeholder"))
        self._floats = [
            position
            for position, node in enumerate(self._inputs)
            if any(user.op == "call_method" and user.target == "item" for user in node.users)
        ]

    @property
    def constants(self) -> set[fx.Node]:
        return {self._inputs[position] for position in self._floats}

    def of(self, arguments: Sequence[Any]) -> tuple[Any, list[Any]]:
        """A key for all but the floats, and the floats."""
        key: list[Any] = [_state()]
        try:
            for it in arguments:
                if isinstance(it, Tensor):
                    key += (
                        it.shape,
                        it.stride(),
                        it.dtype,
                        it.requires_grad,
                        _keys_of(it).raw_repr(),
                    )
                else:
                    key.append(it if isinstance(it, int | float) else id(it))
            return tuple(key), [arguments[position].item() for position in self._floats]
        except (RuntimeError, TypeError):  # a sparse or nested tensor, or a fake one
            return object(), [None] * len(self._floats)

    def matcher(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], bool]:
        """A quicker test of whether a call has the signature of this one."""
        tensors = [at for at, it in enumerate(arguments) if isinstance(it, Tensor)]
        others = [(at, it) for at, it in enumerate(arguments) if not isinstance(it, Tensor)]
        floats = [(at, arguments[at].item()) for at in self._floats]
        state, check = _state(), guard([arguments[at] for at in tensors])

        def matches(given: Sequence[Any]) -> bool:
            if not others and not floats:
                return check(*given) and _state() == state
            return (
                check(*[given[at] for at in tensors])
                and _state() == state
                and all(given[at] == it for at, it in others)
                and all(given[at].item() == it for at, it in floats)
            )

        return matches

    def let_vary(self, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        """Stop taking the floats that differ for constants. Returns the others."""
        same = [(at, b) for at, a, b in zip(self._floats, old, new, strict=True) if a == b]
        self._floats = [position for position, _ in same]
        return [number for _, number in same]
