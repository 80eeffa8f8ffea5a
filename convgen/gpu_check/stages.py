"""The stages of a check, the most telling first."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

from convgen.bench.results import ORDERS
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cache_folder, host
from convgen.gpu_check import cases, known, profiles
from convgen.gpu_check.journal import Record
from convgen.gpu_check.machines import Emulator, Gpu, stored
from convgen.gpu_check.workers import Case, Child, Crew, run_cases, shortened
from convgen.layer_files.layer import Layer

Report = Callable[[Record], None]

#: Each process has a context on the GPU, which takes some hundred MiB there.
_MOST_PROCESSES = 12

_SANITIZERS = ("memcheck", "racecheck", "synccheck")

#: Children that work side by side would fight over the cores in their references.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Check:
    """What to check. `only` is searched for in the cases' names, and `tests` is their folder."""

    machine: Gpu
    dims: Sequence[int]
    dtypes: Sequence[str]
    layers: Sequence[Layer]
    only: re.Pattern[str]
    tests: Path | None

    def chosen(self, every: Iterable[Case]) -> list[Case]:
        """The cases that `only` admits."""
        return [case for case in every if self.only.search(case.name)]


def _processes(share: int = 1) -> int:
    return min(max(host.cores() // share, 1), _MOST_PROCESSES)


def _build(check: Check, seconds: float, report: Report) -> None:
    builds = [cases.Build(check.machine, *kind) for kind in product(check.dims, check.dtypes)]
    # Each build runs several compilers.
    run_cases([(Crew(_processes(4)), builds)], seconds, report)


def _launches(check: Check, prefix: str = "") -> list[Case]:
    from convgen.compiler.emit.cuda.catalogue import catalogue

    return check.chosen(
        cases.Launch(check.machine, dims, dtype, kernel.name, prefix)
        for dtype, dims in product(check.dtypes, check.dims)
        for unit in catalogue(
            Spec("all", dims, "cuda", tf32=dtype == "tf32"), stored(dtype)
        ).units.values()
        for kernel in unit
        if dtype != "tf32" or kernel.name.startswith("dense")  # the others are float32's
    )


def _kernels(check: Check, seconds: float, report: Report) -> None:
    run_cases([(Crew(_processes(2), environment=_ONE_THREAD), _launches(check))], seconds, report)


def _tests(check: Check, seconds: float, report: Report) -> None:
    if check.tests is None or not all(map(find_spec, ("pytest", "xdist"))):
        cause = "it needs --tests with convgen's tests, and pytest-xdist"
        return report({"case": "pytest", "status": "skipped", "cause": cause})
    marks = "not gpu and not slow" if isinstance(check.machine, Emulator) else "gpu"
    command = [
        *(sys.executable, "-m", "pytest", str(check.tests.absolute()), "-m", marks),
        *("-n", str(_processes()), "--max-worker-restart=1000", "--tb=short", "-qq"),
        *("-p", "convgen.gpu_check.pytest_plugin", f"--seconds-a-test={seconds / 2}"),
    ]
    cache = {"CONVGEN_TEST_CACHE_DIR": str(cache_folder.configured().root)}
    child, deadline = Child(command, _ONE_THREAD | cache), time.monotonic() + seconds
    try:
        with child.until(deadline):
            while (found := child.read())[0] is not None:
                report(found[0])
    except KeyboardInterrupt:
        child.expire()
        raise
    # Status 1 is for failed tests, which have been reported.
    if child.close(deadline)[0] not in (0, 1):
        status = "unfinished" if child.expired else "crashed"
        report({"case": "the other tests", "status": status, "cause": shortened(found[1])})


def _passes(
    check: Check, kind: Callable[..., cases.Profiled], layers: Sequence[Layer]
) -> list[Case]:
    # float16 stands for bfloat16, whose kernels are the same, and few cards are made for float64.
    dtypes = [dtype for dtype in check.dtypes if dtype not in ("bfloat16", "float64")]
    dtypes = dtypes or list(check.dtypes)
    return check.chosen(
        kind(check.machine, layer, order, dtype, grad)
        for dtype, layer, order, grad in product(dtypes, layers, ORDERS, cases.PRODUCTS)
        if layer.dims in check.dims and (dtype != "tf32" or layer.weight[1] > 1)
    )


def _timing(check: Check, seconds: float, report: Report) -> None:
    run_cases([(Crew(1), _passes(check, cases.Race, check.layers))], seconds, report)


def _known(check: Check, seconds: float, report: Report) -> None:
    last_of_each = {layer.family: layer for layer in check.layers if layer.dims in check.dims}
    layers = tuple(last_of_each.values())
    run_cases(
        [(Crew(1), _passes(check, partial(known.Race, layers=layers), layers))], seconds, report
    )


def _program(name: str, report: Report) -> str | None:
    if not (program := shutil.which(name)):
        report({"case": name, "status": "skipped", "cause": f"{name} is not on the PATH"})
    return program


def _sanitizer(check: Check, seconds: float, report: Report) -> None:
    if not (program := _program("compute-sanitizer", report)):
        return
    # Without PyTorch's allocator, each array is an allocation whose ends the sanitizer knows.
    environment = _ONE_THREAD | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    jobs = []
    for tool in _SANITIZERS:
        wrapper = [program, "--tool", tool, "--target-processes", "application-only"]
        # Only our kernels are watched, and a finding has indented lines.
        wrapper += ["--kernel-name", "kns=_cuda_", "--print-limit", "3", "--show-backtrace", "no"]
        wrapper += ["--error-exitcode", "1"]
        crew = Crew(_processes(4), wrapper, environment, alarm="=========     ")
        jobs.append((crew, _launches(check, f"{tool}/")))
    run_cases(jobs, seconds, report)


def _profile(check: Check, seconds: float, report: Report) -> None:
    if not (program := _program("ncu", report)):
        return
    first_of_each = {layer.family: layer for layer in reversed(check.layers)}
    passes = _passes(check, cases.Profiled, list(first_of_each.values()))
    records: list[Record] = []
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log.csv")).touch()
        # The profiler writes its figures only when the process ends.
        run_cases([(Crew(1, profiles.command(program, log)), passes)], seconds, records.append)
        text = log.read_text(errors="replace")
    figures = profiles.read(text, (case.name for case in passes))
    for record in records:
        if record["status"] == "passed" and not figures[record["case"]]:
            # Most drivers let only administrators read the counters.
            record |= {"status": "skipped", "cause": f"ncu gave no figures: {text[-300:]}"}
        report(record | figures[record["case"]])


class Stage(NamedTuple):
    """A stage, and the seconds that it gets."""

    run: Callable[[Check, float, Report], None]
    seconds: float


#: With `DESCRIBE_SECONDS` they take ten minutes at most.
STAGES = {
    "build": Stage(_build, 130),
    "kernels": Stage(_kernels, 30),
    "tests": Stage(_tests, 100),
    "timing": Stage(_timing, 110),
    "known": Stage(_known, 60),
    "sanitizer": Stage(_sanitizer, 70),
    "profile": Stage(_profile, 40),
}
DESCRIBE_SECONDS = 40


def describe(machine: Gpu) -> Record:
    """What the machine is. This raises if nothing could run on it."""
    records: list[Record] = []
    run_cases([(Crew(1), [cases.Describe(machine)])], 2 * DESCRIBE_SECONDS, records.append)
    [record] = records
    if record["status"] != "passed":
        cause = record["cause"].strip().splitlines()[-1].partition(": ")
        raise ValueError(f"{cause[2] or cause[0]}. --emulate runs without a GPU")
    return record
