"""Measuring one layer on a GPU, beside cuDNN."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

import convgen
from convgen.bench import checks, passes, peer
from convgen.bench.layers import BenchError, Layer
from convgen.bench.passes import Operands, Run, our_pass
from convgen.bench.results import Result, Settings
from convgen.bench.timing import Call, race


@dataclass(frozen=True)
class _WithTf32:
    """A pass during which cuDNN may round its operands to TF32."""

    run: Run

    def __call__(self) -> tuple[Any, ...]:
        return self.run()


def _event_clock(call: Call, repeats: int) -> float:
    """The stopwatch for calls that queue their work on the current stream.

    cuDNN tries its algorithms and keeps the best, as it would for a training script.
    """
    start, end = _event(), _event()
    tf32 = isinstance(call, _WithTf32)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
        start.record()
        for _ in range(repeats):
            call()
        end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


class Bench:
    """Checks and times layers on the current GPU."""

    def __init__(self, settings: Settings) -> None:
        if not torch.cuda.is_available():
            raise BenchError(
                f"--target cuda needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none"
            )
        self._settings = settings

    def describe(self) -> dict[str, str]:
        """The GPU, and the other side's versions."""
        cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        return {
            "GPU": torch.cuda.get_device_name(),
            "PyTorch": f"{torch.__version__}, cuDNN {cudnn}, TF32 off",
        }

    def measure(self, layer: Layer, order: str) -> Result:
        """Check our results for a layer against the CPU's, then race them against the baseline."""
        settings, name = self._settings, self._settings.pass_name
        conv = convgen.Conv(**layer.arguments, algorithm=settings.algorithm)
        operands = passes.make_operands(layer, order, settings.dtype, name, settings.data)
        tensors = operands.map(lambda array: peer.as_tensor(array).cuda())
        ours = our_pass(conv, name, tensors)
        try:
            results = [result.cpu().double().numpy() for result in ours()]
        except ValueError as refusal:
            return Result(layer, order, failure=str(refusal))
        error = checks.error_of(results, layer, name, operands, settings.dtype)
        result = Result(layer, order, error=error)
        if error > (bound := checks.BOUNDS[settings.dtype]):
            return replace(result, failure=f"the error is above {bound:.0e}")
        sides = [ours, *self._baselines(conv, layer, order, tensors)]
        seconds, *others = race(sides, settings.seconds, settings.statistic, _event_clock)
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
