"""Measuring one layer on a GPU, beside cuDNN."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

import convgen
from convgen.bench import checks, passes, peer
from convgen.bench.passes import Operands, Run, our_pass
from convgen.bench.results import Result, Settings
from convgen.bench.timing import Timed, race
from convgen.layer_files.layer import Layer


@dataclass(frozen=True)
class _WithTf32:
    """A pass during which cuDNN may round its operands to TF32."""

    run: Run

    def __call__(self) -> tuple[Any, ...]:
        return self.run()


def event_clock(call: Timed, repeats: int) -> float:
    """The stopwatch for calls that queue their work on the current stream."""
    start, end = _event(), _event()
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _tuned_clock(call: Timed, repeats: int) -> float:
    """cuDNN tries its algorithms and keeps the best, as it would for a training script."""
    tf32 = isinstance(call, _WithTf32)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
        return event_clock(call, repeats)


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def describe_gpu() -> dict[str, str]:
    """The current GPU and PyTorch's versions, by heading. This raises if there is no GPU."""
    if not torch.cuda.is_available():
        raise ValueError(f"this needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none")
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return {"GPU": torch.cuda.get_device_name(), "PyTorch": f"{torch.__version__}, cuDNN {cudnn}"}


class Bench:
    """Checks and times layers on the current GPU."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def describe(self) -> dict[str, str]:
        """The GPU, and the other side's versions."""
        return describe_gpu() | {"TF32": "off"}

    def measure(self, layer: Layer, order: str) -> Result:
        """Check our results for a layer against the CPU's, then race them against the baseline."""
        try:
            return self._measure(layer, order)
        except (ValueError, RuntimeError) as error:  # a full GPU too, which the next may not fill
            return Result(layer, order, failure=str(error))

    def _measure(self, layer: Layer, order: str) -> Result:
        settings, name = self._settings, self._settings.pass_name
        conv = convgen.Conv(**layer.arguments, algorithm=settings.algorithm)
        operands = passes.make_operands(layer, order, settings.dtype, name, settings.data)
        tensors = operands.map(lambda array: peer.as_tensor(array).cuda())
        ours = our_pass(conv, name, tensors)
        results = [result.cpu().double().numpy() for result in ours()]
        error = checks.error_of(results, layer, name, operands, settings.dtype)
        result = Result(layer, order, error=error)
        if error > (bound := checks.BOUNDS[settings.dtype]):
            return replace(result, failure=f"the error is above {bound:.0e}")
        sides = [ours, *self._baselines(conv, layer, order, tensors)]
        seconds, *others = race(sides, settings.seconds, settings.statistic, _tuned_clock)
        return replace(
            result,
            seconds=seconds,
            baseline_seconds=others[0] if others else None,
            others={"cuDNN TF32": others[1]} if len(others) > 1 else {},
        )

    def _baselines(self, conv: Any, layer: Layer, order: str, tensors: Operands) -> list[Run]:
        """The other side of the race, and then that side with TF32 if it makes a difference."""
        settings = self._settings
        if settings.against == "backward":
            return [our_pass(conv, "backward", tensors)]
        if not checks.pytorch_can_run(layer):
            return []
        theirs = peer.their_pass(layer, settings.pass_name, order, tensors)
        return [theirs, _WithTf32(theirs)] if settings.dtype == "float32" else [theirs]
