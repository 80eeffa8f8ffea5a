"""Which GPU architectures are compiled for."""

import ctypes
import subprocess

import pytest

from convgen.compiler import on_demand, stages
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import gpus, nvcc

DRIVER = """
static const int capabilities[] = {%s};
int cuInit(unsigned flags) { return capabilities[0] ? 0 : 100; }
int cuDeviceGetCount(int *count) { return *count = sizeof capabilities / sizeof(int), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    *value = attribute == 75 ? capabilities[device] / 10 : capabilities[device] %% 10;
    return attribute != 75 && attribute != 76;
}
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the process a driver with GPUs of these capabilities, and an nvcc that ends at 100."""

    def equip(*capabilities):
        source, library = DRIVER % ", ".join(map(str, capabilities)), tmp_path / "driver.so"
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        driver = ctypes.CDLL(str(library))
        monkeypatch.setattr(gpus.ctypes, "CDLL", lambda name: driver)

    program = tmp_path / "nvcc"
    program.write_text("#!/bin/sh\necho sm_75; echo sm_90; echo sm_100\n")
    program.chmod(0o755)
    monkeypatch.setenv("NVCC", str(program))
    nvcc.present_archs.cache_clear()
    yield equip
    nvcc.present_archs.cache_clear()


@pytest.mark.parametrize(
    ("capabilities", "archs"),
    [
        ((90, 90), ("sm_90",)),
        ((100, 86), ("sm_86", "sm_100")),
        ((120,), ("sm_100",)),
        ((70,), ("sm_75",)),
    ],
)
def test_on_demand_builds_are_for_the_present_gpus(machine, monkeypatch, capabilities, archs):
    machine(*capabilities)
    monkeypatch.setattr(stages, "load", lambda specs: specs)
    built = on_demand.OnDemand().libraries("cuda", 2, "float32", False, ["input", "weight"])
    assert [spec.archs for spec in built.values()] == [archs, archs]


def test_a_driver_without_a_gpu_is_reported_before_any_build(machine):
    machine(0)
    with pytest.raises(RuntimeError, match="finds no usable GPU"):
        on_demand.OnDemand().libraries("cuda", 2, "float32", False, ["input"])


def test_a_suffix_stays_on_the_machine_code_and_off_the_ptx():
    archs = tuple(map(gpus.named, ("9.0a", "sm80")))
    tool = nvcc.toolchain(Spec("m", 2, "cuda", archs=archs), generic=True).compilers[".cu"]
    assert [flag.removeprefix("-gencode=arch=") for flag in tool.flags if "gencode" in flag] == [
        "compute_80,code=sm_80",
        "compute_90a,code=sm_90a",
        "compute_90,code=compute_90",
    ]
