"""What the cases run on: a GPU through PyTorch, or the emulator that stands in for one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from convgen.bench.timing import Timed, race
from convgen.compiler.on_demand import OnDemand
from convgen.compiler.plan.spec import Spec
from convgen.runtime import conv, gpu, tensors
from convgen.runtime.arrays import dtype_named
from convgen.runtime.device import Device

#: A graph repeats a call for about this long, so that starting the graph does not count.
_GRAPH_SECONDS, _MOST_CALLS_A_GRAPH = 2e-4, 10


def stored(dtype: str) -> str:
    """The dtype of the arrays, for a real one or "tf32"."""
    return "float32" if dtype == "tf32" else dtype


@dataclass(frozen=True)
class Gpu:
    """The current GPU."""

    device = "cuda"

    def describe(self) -> dict[str, Any]:
        """The card and the libraries. This raises if there is no card."""
        import torch

        from convgen.bench.cuda import describe_gpu
        from convgen.compiler.toolchain import nvcc

        return describe_gpu() | {"CUDA": torch.version.cuda, "built for": nvcc.present_archs()}

    @property
    def conv_class(self) -> type[conv.Conv]:
        """The class of layers whose kernels are checked."""
        return _conv_class(OnDemand)

    def suited(self, spec: Spec) -> Spec:
        """`spec`, to be built for this machine."""
        from convgen.compiler.toolchain import nvcc

        return replace(spec, archs=nvcc.present_archs())

    def ours(self, tensor: Any) -> Any:
        """A tensor as those layers take it."""
        return tensor

    def label(self, name: str) -> AbstractContextManager[Any]:
        """A context whose launches a profiler files under `name`."""
        import torch

        context: AbstractContextManager[Any] = torch.cuda.nvtx.range(name)
        return context

    def seconds(self, calls: Mapping[str, Timed]) -> dict[str, float]:
        """Each call's median time on the GPU alone: they take turns, as replays of graphs."""
        import torch

        from convgen.bench.cuda import event_clock

        pool, replays, counts = torch.cuda.graph_pool_handle(), [], []
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            for call in calls.values():
                call()
                count = min(int(_GRAPH_SECONDS / event_clock(call, 1)) * 4 + 1, _MOST_CALLS_A_GRAPH)
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool)
                for _ in range(count):
                    call()
                graph.capture_end()
                replays.append(graph.replay)
                counts.append(count)
            times = race(replays, 0, stopwatch=event_clock)
        return {name: time / n for name, time, n in zip(calls, times, counts, strict=True)}


@dataclass(frozen=True)
class Emulator(Gpu):
    """The emulator, with PyTorch on the host as the other side. Its times mean nothing."""

    device = "cpu"

    def describe(self) -> dict[str, Any]:
        """That there is no card."""
        return {"GPU": "none: this is the emulator"}

    @property
    def conv_class(self) -> type[conv.Conv]:
        """Layers that run emulated libraries on NumPy arrays."""
        return _conv_class(_Emulated)

    def suited(self, spec: Spec) -> Spec:
        """`spec`, to be emulated."""
        return replace(spec, archs=("sm_80",), emulate=True)

    def ours(self, tensor: Any) -> Any:
        """A NumPy view."""
        import torch

        bits = getattr(torch, f"int{8 * tensor.element_size()}")
        return tensor.detach().view(bits).numpy().view(dtype_named(tensors.dtype_name(tensor)))

    def label(self, name: str) -> AbstractContextManager[Any]:
        """No profiler looks into the emulator."""
        return nullcontext()

    def seconds(self, calls: Mapping[str, Timed]) -> dict[str, float]:
        """By the wall clock."""
        return dict(zip(calls, race(list(calls.values()), 0), strict=True))


class _Emulated(OnDemand):
    def _for_machine(self, spec: Spec) -> Spec:
        return Emulator().suited(spec)

    def device(self, values: Mapping[str, Any], workspace: Any) -> Device:
        return gpu.device(values, workspace, emulate=True)


@cache
def _conv_class(source: Callable[[], OnDemand]) -> type[conv.Conv]:
    return type("Conv", (conv.Conv,), {"_source": source()})


@cache
def _capture_stream() -> Any:
    """One for the process, since cuDNN and cuBLAS keep memory for each stream that they meet."""
    import torch

    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
