"""One step of a network against the model that it was made from, before a module is written."""

from __future__ import annotations

import importlib.util
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from convgen.compiler.toolchain import host
from convgen.network.frontends.torch.recording import Call, Recorder
from convgen.network.frontends.torch.runs import Example, weights_of
from convgen.network.ir.limits import shown
from convgen.network.ir.network import Network
from convgen.network.module import build as module

#: Rounding is stood in for by moving each number by up to this share of itself, both ways. A result
#: may be off by several times what that does to PyTorch's own, and by the same share of its size.
_NUDGE = {torch.float32: 2e-5, torch.bfloat16: 1e-2}
_TIMES = 5

_MOST_NAMED = 10


def check(example: Example, network: Network, count: int, algorithm: str) -> None:
    """Raise a `ValueError` about what differs. After `count` outputs come the random draws."""
    with _instance(network, algorithm) as net:
        results = net.forward(*(it.detach().numpy() for it in example.inputs.values()))
        arrays = [torch.tensor(it) for it in (results if isinstance(results, tuple) else [results])]
        outputs, draws = arrays[:count], arrays[count:]
        seeds = [torch.randn(output.shape) for output in outputs]
        ours = {
            f"the output {shown(p.name)}": it
            for p, it in zip(network.outputs, outputs, strict=False)
        }
        if network.trains:
            found = net.backward(*(seed.numpy() for seed in seeds), *[None] * len(draws))
            given = zip(
                example.inputs, found if isinstance(found, tuple) else [found], strict=False
            )
            for name, gradient in (*net.gradients.items(), *given):
                if gradient is not None:
                    ours[f"the gradient of {shown(name)}"] = torch.tensor(gradient)

    nudge = _NUDGE[example.dtype]
    exact, *nudged = (_step(example, network, draws, seeds, n) for n in (0, nudge, -nudge))
    wrong = []
    for name in {**exact, **ours}:
        zeros = torch.zeros_like(ours[name] if name in ours else exact[name])
        mine, true, *others = (it.get(name, zeros).double() for it in (ours, exact, *nudged))
        if not true.isfinite().all():
            raise ValueError(f"{name} is not finite in PyTorch; give other example_inputs")
        noise = max(float((other - true).norm()) for other in others) + nudge * float(true.norm())
        if not float((mine - true).norm()) <= _TIMES * noise:
            wrong.append(name)
    if wrong:
        more = f" and {len(wrong) - _MOST_NAMED} more" * (len(wrong) > _MOST_NAMED)
        raise ValueError(
            f"the module would not reproduce {', '.join(wrong[:_MOST_NAMED])}{more}. A module "
            "differentiates the forward pass, so it has no hook and no custom backward function, "
            "and it draws no random numbers but PyTorch's"
        )


@contextmanager
def _instance(network: Network, algorithm: str) -> Iterator[Any]:
    """The network, built for this processor alone."""
    name = f"check_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory(prefix="convgen-") as out:
        options = module.Options(name, out, isa=host.best_isa().name, algorithm=algorithm)
        found = importlib.util.spec_from_file_location(
            name, module.build(network, options) / "__init__.py"
        )
        assert found and found.loader
        try:
            package = sys.modules[name] = importlib.util.module_from_spec(found)
            found.loader.exec_module(package)
            yield package.Network()
        finally:
            for key in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[key]


def _step(
    example: Example,
    network: Network,
    draws: Sequence[Tensor],
    seeds: Sequence[Tensor],
    nudge: float,
) -> dict[str, Tensor]:
    """PyTorch's outputs and gradients, with the module's random numbers."""
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.clone()
        moved = tensor.detach() * (
            1 + nudge * (2 * torch.rand(tensor.shape, generator=generator) - 1)
        )
        # An input may have to stay within its limits, as probabilities do.
        return moved.clamp(tensor.detach().min(), tensor.detach().max())

    inputs = [nudged(it).requires_grad_(it.requires_grad) for it in example.inputs.values()]
    example = example.with_inputs(inputs)
    if not network.trains:
        example.model.eval()
    for parameter in example.model.parameters():
        parameter.data = nudged(parameter) if parameter.numel() else parameter.data
    leaves = weights_of(example.model) | example.inputs
    with torch.enable_grad():
        with _GivenDraws(draws):
            outputs = example.call()
        seeded = [
            (it, seed) for it, seed in zip(outputs.values(), seeds, strict=True) if it.requires_grad
        ]
        if network.trains:
            sum((output * seed).sum() for output, seed in seeded).backward()  # type: ignore[union-attr]
    results = {f"the output {shown(name)}": it.detach() for name, it in outputs.items()}
    gradients = {name: it.grad for name, it in leaves.items() if it.grad is not None}
    return results | {f"the gradient of {shown(name)}": it for name, it in gradients.items()}


class _GivenDraws(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Each random draw takes the next of some tensors."""

    def __init__(self, draws: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draws, self._slots = iter(draws), Recorder()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        own_args, own_kwargs = self._slots.described((args, kwargs or {}))
        if Call(func, own_args, own_kwargs, (), frozenset(), False).is_draw:
            result.copy_(next(self._draws))
        return result
