"""The backend of `torch.compile(model, backend="convgen")`.

    dispatch    which of a graph's shapes are compiled, and when
    signatures  what tells those shapes apart
    tracing     one real run of Dynamo's graph, as the ATen calls of each node
    partition   which stretches of nodes are compiled, and which stay with PyTorch
    libraries   those parts as a library in the kernel cache
    assembly    Dynamo's graph again, with one call in place of each part
    running     such a call, under autograd
    arrays      its tensors, as the C takes them
    arenas      its scratch memory
    replay      the same in PyTorch's operators, for second derivatives
    eager       the nodes that PyTorch runs, with their convolutions on the general kernels

The network compiler is imported when a shape first comes back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from convgen.torch._backend.dispatch import Dispatcher


def backend(graph: fx.GraphModule, example_inputs: Sequence[Any], **_: Any) -> Callable[..., Any]:
    """What Dynamo calls in place of a graph. Inductor's `mode` and `options` mean nothing here."""
    return Dispatcher(graph).run
