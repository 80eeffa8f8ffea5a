"""C programs train a network's module: here, on Windows under Wine, and on aarch64 under qemu."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from app_support import as_tensors, built, tagger, tagger_inputs, tagger_weights, torch_tagger
from network_support import disturbed, export, program
from small_networks import head, normed
from torch import nn
from torch.nn import functional
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import host
from convgen.network.module import state as files

HERE = Path(__file__).parent
MINGW = "x86_64-w64-mingw32-gcc"


class System(NamedTuple):
    compiler: str
    isas: tuple[str, ...]
    emulator: tuple[str, ...] = ()


SYSTEMS = {
    "native": System("cc", (host.best_isa().name,)),
    "windows": System(MINGW, ("avx512", "avx2", "sse2"), ("wine",)),
    "windows-avx2": System(MINGW, ("avx2",), ("wine",)),
    "aarch64": System("aarch64-linux-gnu-gcc", ("neon",), ("qemu-aarch64",)),
}


@pytest.fixture(
    params=[pytest.param(it, marks=[pytest.mark.slow] * (it != "native")) for it in SYSTEMS]
)
def system(request, monkeypatch, tmp_path_factory):
    found = SYSTEMS[request.param]
    if not all(map(shutil.which, (found.compiler, *found.emulator))):
        pytest.skip(f"needs {found.compiler} and {found.emulator[0]}")
    if found.emulator:
        monkeypatch.setenv("CC", found.compiler)
    monkeypatch.setenv("WINEPREFIX", str(tmp_path_factory.getbasetemp() / "wine"))
    monkeypatch.setenv("WINEDEBUG", "-all")
    monkeypatch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml=")  # or it offers to download them
    return found


def run(system, source, module, *arguments, flags=()):
    """Link a program with a module, run it beside that, and return its words."""
    flags = [*flags, "-O2", "-Wall", "-Werror", "-pthread", *["-static"] * bool(system.emulator)]
    sources = [source, module / f"lib{module.name}.a"]
    command = [system.compiler, f"-I{module}", *sources, "-o", "program.exe", *flags, "-lm"]
    subprocess.run(command, cwd=module.parent, check=True)
    command = [*system.emulator, "./program.exe", *arguments]
    done = subprocess.run(command, cwd=module.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_an_app_trains_and_survives_its_slips(system, tmp_path):
    network, inputs, weights = (
        tagger(input_grad=False),
        tagger_inputs(),
        as_tensors(tagger_weights()),
    )
    module = built(network, tmp_path, "app", isa=system.isas)
    (tmp_path / "inputs").write_bytes(b"".join(it.tobytes() for it in inputs))
    paths = "app/initial.state", "inputs", "out.state"
    losses = run(system, HERE / "app.c", module, *paths, flags=["-fopenmp"])

    trained = [it for it in weights.values() if it.requires_grad]
    optimiser = torch.optim.SGD(trained, 10, 0.9)
    assert len(losses) == 5
    for found in losses:
        optimiser.zero_grad()
        (loss := torch_tagger(weights, inputs)[0]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.01)
        optimiser.step()
        assert float(found) == pytest.approx(loss.item(), 1e-5)
    for name, array in files.read(network.state, (tmp_path / "out.state").read_bytes()).items():
        np.testing.assert_allclose(array, weights[name].detach(), rtol=1e-4, atol=1e-5)
    assert not list(tmp_path.glob("*draft*"))


def test_a_module_without_openmp_runs_on_the_callers_threads(system, tmp_path):
    """Its layers are large enough to be shared, and one of them to be fused with its loops."""
    torch.manual_seed(0)
    layers = normed(3, 32, 3), nn.Tanh(), nn.AvgPool2d(2), normed(32, 32, 3, groups=32), nn.SiLU()
    model = disturbed(nn.Sequential(*layers, normed(32, 32, 1), head(32)))
    index = torch.arange(8 * 3 * 48 * 48).reshape(8, 3, 48, 48)
    x = index % 1009 * 37 % 101 / 64 - 1
    network = program(export(model, [x], tmp_path / "net.onnx"), input_grad=False)
    module = built(network, tmp_path, "net", isa=system.isas, openmp=False)
    (teams,) = run(system, HERE / "team.c", module, "net/initial.state", "out.state")
    assert int(teams) > 20

    optimiser = torch.optim.SGD(model.double().parameters(), 0.1, 0.9)
    for _ in range(2):
        optimiser.zero_grad()
        functional.cross_entropy(model(x.double()), torch.zeros(8, dtype=int)).backward()
        optimiser.step()
    found = files.read(network.state, (tmp_path / "out.state").read_bytes())
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(found[name], weight.detach(), atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["windows-avx2", "aarch64"], indirect=True)
def test_a_module_for_another_system_is_not_offered_for_import(system, tmp_path):
    path = export(nn.PReLU(), [torch.zeros(2, 3)], tmp_path / "net.onnx")
    flags = "--model", str(path), "--out", str(tmp_path), "--isa", *system.isas
    said = CliRunner().invoke(app, ["build", *flags]).output
    assert "link libnet.a" in said
    assert "import" not in said.replace(str(tmp_path), "")


@pytest.mark.slow
@pytest.mark.parametrize("system", ["windows"], indirect=True)
@pytest.mark.parametrize("tool", ["make", "cmake"])
def test_a_general_module_is_built_for_windows_from_its_sources(system, tool, tmp_path):
    flags = ["--dims", "2", "--grad", "input", "--no-transposed", "--isa", "avx2", "--source-only"]
    result = CliRunner().invoke(app, ["build", *flags, "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    (module,) = tmp_path.iterdir()
    jobs = f"-j{os.cpu_count()}"
    commands = {
        "make": [["make", jobs, f"AR={MINGW}-ar"]],
        "cmake": [["cmake", "-DCMAKE_SYSTEM_NAME=Windows", "."], ["cmake", "--build", ".", jobs]],
    }
    for command in commands[tool]:
        done = subprocess.run(command, cwd=module, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    assert run(system, HERE.parents[1] / "examples/call_from_c.c", module, flags=["-fopenmp"])
