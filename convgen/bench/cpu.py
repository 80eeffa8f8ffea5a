"""Measuring one layer on the CPU."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import convgen
from convgen.bench import checks, machine, passes
from convgen.bench.passes import Operands, Run, our_pass
from convgen.bench.results import Result, Settings
from convgen.bench.timing import race
from convgen.compiler.toolchain import host
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.layer_files.layer import Layer
from convgen.runtime.kernel import KernelPlan

#: Tasks are counted for this many threads, to show how far a layer could scale.
_MANY_THREADS = 32


def describe(settings: Settings) -> dict[str, str]:
    """The processor, and PyTorch if it is there."""
    threads = f"{settings.threads} thread{'s' * (settings.threads > 1)}"
    if settings.threads > host.cores():
        threads += f" on only {host.cores()} cores, so the times mean little"
    found = {"processor": f"{machine.processor()}, {host.best_isa().name}, {threads}"}
    if find_spec("torch") is None:
        return found | {"PyTorch": "not installed"}
    import torch

    return found | {"PyTorch": f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"}


class Bench:
    """Checks and times layers, having measured the machine's limits."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if find_spec("torch"):
            # Before any kernel is loaded, so that both sides share one pool of threads.
            import torch

            torch.set_num_threads(settings.threads)
        self._limits = machine.measure_limits(settings.dtype, settings.threads)

    def describe(self) -> dict[str, str]:
        """The machine and its limits."""
        peak, bandwidth = self._limits.peak, self._limits.bandwidth
        found = describe(self._settings) | {
            "FMA peak": f"{peak / 1e9:.0f} GFLOP/s",
            "memory bandwidth": f"{bandwidth / 1e9:.1f} GB/s",
        }
        if self._settings.against == "one-thread":
            alone = machine.measure_limits(self._settings.dtype, 1)
            found["FMA peak"] += f", {peak / alone.peak:.2f}x one thread's"
            found["memory bandwidth"] += f", {bandwidth / alone.bandwidth:.2f}x one thread's"
        return found

    def measure(self, layer: Layer, order: str) -> Result:
        """Check our results for a layer, then race them against the baseline."""
        try:
            return self._measure(layer, order)
        except ToolchainError:
            raise
        except (RuntimeError, MemoryError) as error:  # PyTorch takes scratch for every thread
            return Result(layer, order, failure=machine.failure(error, self._settings.threads))

    def _measure(self, layer: Layer, order: str) -> Result:
        settings, name = self._settings, self._settings.pass_name
        conv = self._conv(layer, settings.threads)
        operands = passes.make_operands(layer, order, settings.dtype, name, settings.data)
        ours = our_pass(conv, name, operands)
        try:
            if settings.against == "specialised":
                from convgen.bench.specialised import specialised_pass

                ours = specialised_pass(layer, order, settings, operands)
            results = ours()
        except ValueError as refusal:
            return Result(layer, order, failure=str(refusal))
        plans = self._plans(conv, layer, order)
        error = checks.error_of(results, layer, name, operands, settings.dtype)
        del results
        kernels = tuple(dict.fromkeys(plan.kernel for plan in plans))
        result = Result(
            layer, order, error=error, kernels=kernels, tasks=tuple(p.tasks for p in plans)
        )
        if error > (bound := checks.BOUNDS[settings.dtype]):
            return replace(result, failure=f"the error is above {bound:.0e}")
        sides = [ours, *self._baseline(conv, layer, order, operands)]
        seconds, *baseline = race(sides, settings.seconds, settings.statistic)
        traffic = passes.traffic(layer, name, settings.dtype)
        return replace(
            result,
            seconds=seconds,
            baseline_seconds=baseline[0] if baseline else None,
            others={"SciPy": baseline[1]} if len(baseline) > 1 else {},
            peak_share=passes.operations(layer, name) / seconds / self._limits.peak,
            bandwidth_share=traffic / seconds / self._limits.bandwidth,
        )

    def _conv(self, layer: Layer, threads: int) -> Any:
        return convgen.Conv(**layer.arguments, algorithm=self._settings.algorithm, threads=threads)

    def _plans(self, conv: Any, layer: Layer, order: str) -> list[KernelPlan]:
        """The plans for many threads: their number changes the tasks, but never the kernel."""
        settings = self._settings
        grads = list(dict.fromkeys(passes.PARTS[settings.pass_name]))
        options = dict.fromkeys(("input_last", "weight_last", "output_last"), order == "last")
        if settings.pass_name == "per-sample":
            options |= {"per_sample": True, "weight_last": False}
        kernels = conv._kernels(grads, layer.input, layer.weight, settings.dtype, **options)
        return [kernel.plan(_MANY_THREADS) for kernel in kernels]

    def _baseline(self, conv: Any, layer: Layer, order: str, operands: Operands) -> list[Run]:
        """The other side of the race, if there is one. For large kernels SciPy follows it."""
        against, name = self._settings.against, self._settings.pass_name
        if against == "backward":
            return [our_pass(conv, "backward", operands)]
        if against == "one-thread":
            return [our_pass(self._conv(layer, 1), name, operands)]
        if against == "specialised":
            return [our_pass(conv, name, operands)]
        if checks.races_an_fft(layer, name):
            from convgen.bench import peer, spectral

            return [
                spectral.torch_pass(layer, name, operands.map(peer.as_tensor)),
                spectral.scipy_pass(layer, name, operands, self._settings.threads),
            ]
        if checks.pytorch_can_run(layer):
            from convgen.bench import peer

            return [peer.their_pass(layer, name, order, operands.map(peer.as_tensor))]
        return []
