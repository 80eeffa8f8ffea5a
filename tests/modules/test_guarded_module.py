"""The guard is in the emitted C, so a module has it, in each instruction set."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
from support import Case, Reference, forced, plan_of
from support.rough import OPERANDS, check_promises, rough_operands, run_pass

from convgen.compiler.toolchain import host

CASE = Case((3, 72, 300), (64, 72, 3), padding=1)


@pytest.mark.parametrize(
    "isa",
    [
        pytest.param(isa.name, marks=[pytest.mark.slow] * (n > 0))
        for n, isa in enumerate(host.runnable_isas()[1:])
    ],
)
def test_a_module_keeps_the_promises_on_rough_data(isa, tmp_path, monkeypatch):
    flags = f"--name guarded_{isa} --dims 1 --dtype float32 --no-transposed --isa {isa}"
    subprocess.run(
        [sys.executable, "-m", "convgen", "build", *flags.split()], cwd=tmp_path, check=True
    )
    monkeypatch.syspath_prepend(tmp_path / "generated")
    layer = importlib.import_module(f"guarded_{isa}").Conv
    planned, direct = layer(padding=1), layer(padding=1, algorithm="direct")
    shapes = (CASE.input, CASE.weight, Reference(CASE).output_shape)
    rng = np.random.default_rng(0)
    for grad in ("forward", "input", "weight"):
        each = (forced(planned, n + 1) for n in range(plan_of(planned, CASE, grad).candidates))
        auto = next(conv for conv in each if plan_of(conv, CASE, grad).algorithm == "winograd")
        for _ in range(25):
            operands, large = rough_operands(rng, [shapes[n] for n in OPERANDS[grad]], CASE.dtype)
            results = (run_pass(conv, CASE, grad, *operands) for conv in (auto, direct))
            check_promises(*results, CASE, grad, operands, large, grad)
