"""Building with nvcc, what its machine code looks like, and the module without a GPU."""

import ctypes.util
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import sass

from convgen.compiler import stages
from convgen.compiler.emit.rendering import Sources, Unit
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import nvcc
from convgen.compiler.toolchain.tools import ToolchainError

EXAMPLE = Path(__file__).parents[2] / "examples" / "cuda_module.py"
WHEELS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")


def python(*arguments, cwd, **variables):
    path = ("generated", str(Path(__file__).parent), os.environ.get("PYTHONPATH", "generated"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )


def build(folder, *flags, **variables):
    done = python("-m", "convgen", "build", "--target", "cuda", *flags, cwd=folder, **variables)
    assert done.returncode == 0, done.stderr
    return next((folder / "generated").iterdir())


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """A small part of the first command's module, built with NVIDIA's wheels."""
    flags = ("--dims", 3, "--grad", "forward", "--no-transposed", "--arch", "sm_80")
    return build(tmp_path_factory.mktemp("cuda"), *flags, NVCC=str(WHEELS / "bin" / "nvcc"))


def check_machine_code(kernels):
    """Tiles of 128 columns are held to the figures always, and narrower ones where they can be."""
    for kernel in kernels:
        name, size = kernel.name, len(kernel.main_loop)
        assert kernel.stack == 0 and not kernel.spills, name
        assert not any(opcode.startswith(("ATOM", "RED")) for opcode in kernel.opcodes), name
        if name.startswith(("dense", "depthwise")):
            assert size > 0 and not kernel.divisions, name
        if re.match("dense_128x(128|64)_.*(?<!wide)_f32", name):
            assert kernel.count("FFMA") >= 0.8 * size, name
        if re.match("dense_.*_b?f16", name) and (kernel.arch, name[-4:]) != ("sm_75", "bf16"):
            assert kernel.count("HMMA") > 0 and kernel.count("LDSM") > 0, name
            if "128x128" in name or ("safe" not in name and kernel.arch != "sm_75"):
                assert size <= 6.5 * kernel.count("HMMA"), name
            if "vector" in name:
                assert (kernel.count("LDGSTS") > 0) == (kernel.arch != "sm_75"), name


def test_the_float32_machine_code(module):
    kernels = sass.kernels(module / "libconv3d_cuda.so")
    assert sum(kernel.name.startswith("dense_128x128") for kernel in kernels) == 3
    check_machine_code(kernels)


def compile_unit(folder, unit, dtype, change=lambda text: text):
    spec = Spec("part", 3, "cuda", (dtype,), archs=("sm_80",))
    files = {path: change(text) for path, text in stages.render(spec).sources.files.items()}
    stages.compile_into({folder: stages.Rendered(spec, Sources(files, (Unit(unit),)))})
    return sass.kernels(folder / spec.library)


def test_the_tensor_core_machine_code(tmp_path):
    kernels = compile_unit(tmp_path, "src/dense_large_f16.cu", "float16")
    assert len(kernels) == 4
    check_machine_code(kernels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "seen"),
    [
        ("_body::THREADS, 1)", "_body::THREADS, 3)", "spills"),
        (
            "(entry + Core::DEPTH) % (2 * PAGE);",
            "(entry + Core::DEPTH) % unsigned(block.f.lanes + entry);",
            "divisions",
        ),
    ],
)
def test_the_reader_of_machine_code_sees_planted_faults(tmp_path, right, wrong, seen):
    unit = "src/dense_large_f32.cu"
    kernels = compile_unit(tmp_path, unit, "float32", lambda text: text.replace(right, wrong))
    assert all(getattr(kernel, seen) for kernel in kernels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dims", "dtype"), [(3, "float32"), (2, "float16"), (3, "bfloat16"), (1, "float64")]
)
def test_whole_modules_for_every_architecture(tmp_path, dims, dtype):
    library = build(tmp_path, "--dims", dims, "--dtype", dtype) / f"libconv{dims}d_cuda.so"
    kernels = sass.kernels(library)
    assert {kernel.arch for kernel in kernels} == {"sm_75", "sm_80", "sm_90"}
    assert sass.ptx_archs(library) == {"sm_90"}
    check_machine_code(kernels)


WITHOUT_A_GPU = """
import numpy as np
from conv3d_cuda import Conv

class Claimed:
    def __init__(self, *shape):
        self.host = np.zeros(shape, "float32")
    def __dlpack_device__(self):
        return 2, 0
    def __dlpack__(self, stream, **options):
        return self.host.__dlpack__(**options)

x, w, y = Claimed(1, 2, 4, 4, 4), Claimed(2, 2, 3, 3, 3), Claimed(1, 2, 2, 2, 2)
for call in (lambda: Conv().forward(x.host, w.host),
             lambda: Conv().forward(x, w, out=y, workspace=Claimed(9000))):
    try:
        call()
    except (TypeError, RuntimeError) as error:
        print(type(error).__name__, error)
"""


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="there is a driver")
def test_a_module_loads_without_a_driver_and_says_what_is_missing(module):
    done = python("-c", WITHOUT_A_GPU, cwd=module.parents[1])
    host, driver = done.stdout.splitlines()
    assert host.startswith("TypeError input is not on a GPU")
    assert driver.startswith("RuntimeError") and "found no NVIDIA driver for CUDA 13" in driver


def test_a_module_shows_only_its_own_symbols(module):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", module / "libconv3d_cuda.so"])
    names = [line.split()[-1] for line in listing.decode().splitlines()]
    assert "conv3d_cuda_forward_f32" in names
    assert [name for name in names if not name.startswith("conv3d_cuda_")] == []


@pytest.fixture
def no_system_toolkit(monkeypatch, tmp_path):
    for variable in ("NVCC", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(nvcc, "_SYSTEM_TOOLKIT", str(tmp_path))


def test_the_wheels_stand_in_for_a_toolkit_which_comes_first(
    no_system_toolkit, tmp_path, monkeypatch
):
    assert nvcc.find() == (str(WHEELS / "bin" / "nvcc"), f"-L{WHEELS.resolve() / 'lib'}")
    program = tmp_path / "toolkit" / "bin" / "nvcc"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    assert nvcc.find() == (str(program),)


def test_without_nvcc_the_error_says_how_to_get_one(no_system_toolkit, monkeypatch):
    monkeypatch.setattr(nvcc, "_WHEEL_TOOLKIT", "absent")
    with pytest.raises(ToolchainError, match=r"pip install '\.\[cuda\]'.*CUDA toolkit"):
        nvcc.toolchain(Spec("none", 3, "cuda"))


def test_source_only_needs_no_compiler_and_is_what_the_emulator_runs(tmp_path):
    folder = build(tmp_path, "--dims", 3, "--source-only", PATH=str(tmp_path), NVCC="absent")
    assert "code=compute_90" in (folder / "Makefile").read_text()
    spec = Spec("conv3d_cuda", 3, "cuda", emulate=True)
    for path, text in stages.render(spec).sources.files.items():
        if path.endswith((".cu", ".cuh")) or path.startswith(("src/plan/", "src/launch/")):
            differences = set(text.splitlines()) ^ set((folder / path).read_text().splitlines())
            assert all("TARGET[]" in line for line in differences), path


def run_example(folder, *flags, archs=()):
    build(folder, "--dims", 3, *flags, *(f"--arch={arch}" for arch in archs))
    done = python(EXAMPLE, *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    errors = [float(error) for error in re.findall(r"error (\S+)", done.stdout)]
    assert errors == sorted(errors, reverse=True) and errors[-1] < errors[0] / 2
    assert "grad_input: (2, 8, 9, 9, 9)" in done.stdout


@pytest.mark.slow
def test_the_example_runs_in_the_emulator(tmp_path):
    run_example(tmp_path, "--emulate")


@pytest.mark.gpu
def test_the_example_runs_on_a_gpu(tmp_path):
    run_example(tmp_path, archs=nvcc.present_archs())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "--tf32 needs --target cuda"), (["--target=cuda", "--dtype=float16"], "is for float32")],
)
def test_tf32_is_refused_where_it_would_do_nothing(tmp_path, flags, cause):
    done = python("-m", "convgen", "build", "--dims=1", "--tf32", *flags, cwd=tmp_path)
    assert done.returncode != 0 and cause in done.stderr and not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_tf32_module_rounds_and_promises_nothing_else(tmp_path):
    build(tmp_path, "--dims=1", "--grad=forward", "--no-transposed", "--emulate", "--tf32")
    program = """
import numpy as np
from conv1d_cuda import Conv
x, w = np.full((8, 64, 64), 1 + 2**-12, "float32"), np.ones((64, 64, 1), "float32")
print(Conv().forward(x, w).max())
Conv(tf32=False)
"""
    done = python("-c", program, cwd=tmp_path)
    assert done.stdout.split() == ["64.0"] and "was built with --tf32" in done.stderr
