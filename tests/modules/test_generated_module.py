"""One real module, built as a user builds it, and then used in every way that is promised."""

import importlib
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import check_case, plan_of, random_case

from convgen.compiler.toolchain import cc, host

EXAMPLES = Path(__file__).parents[2] / "examples"

USE = """
import numpy as np
w, g = np.ones((1, 1, 2, 2), "float32"), np.ones((1, 1, 2, 2), "float32")
print(grad.conv2d_input((1, 1, 3, 3), w, g).ravel(), Conv().grad_bias(g))
"""
USED = "[1. 2. 1. 2. 4. 2. 1. 2. 1.] [4.]\n"


def run(*command, cwd=None, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build(flags, cwd, **environment):
    return run(sys.executable, "-m", "convgen", "build", *flags.split(), cwd=cwd, **environment)


def python(program, folder, without=()):
    """Run a program in `folder`, where there is no convgen, no generator and no compiler."""
    hidden = ("convgen", "sympy", "jinja2", "typer", "rich", "ml_dtypes", "torch", *without)
    program = f"import sys; sys.modules.update(dict.fromkeys({hidden}))\n{program}"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=folder, env={"PATH": ""}, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The default 2-D module, compiled with every warning an error, and what `build` printed."""
    folder = tmp_path_factory.mktemp("it's a project")
    strict = f"{shlex.join(cc.find())} -Wall -Wextra -Werror"
    return folder / "generated" / "conv2d_cpu", build("--dims 2", folder, CC=strict)


@pytest.fixture(scope="module")
def folder(built):
    return built[0]


@pytest.fixture(scope="module")
def module(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        yield importlib.import_module("conv2d_cpu")
    for name in [name for name in sys.modules if name.startswith("conv2d_cpu")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """A serial module with fixed geometry, from its sources alone by way of its Makefile."""
    out = tmp_path_factory.mktemp("narrow")
    flags = "--dims 1 --grad input --no-transposed --kernel-size 3 --stride 2 --algorithm direct"
    build(f"{flags} --isa {host.best_isa().name} --no-openmp --source-only --name narrow", out)
    assert "run make" in python("import narrow", out / "generated")
    run("make", "-j2", cwd=out / "generated" / "narrow")
    return out / "generated" / "narrow"


def test_progress_is_shown_and_the_last_line_imports_it(built, tmp_path):
    assert re.search(r"\[1/(\d+)\].*\[\1/\1\]", built[1].stderr, re.DOTALL)
    assert python(built[1].stdout.splitlines()[-1] + USE, tmp_path) == USED


def test_random_cases(module):
    for seed in range(30):
        check_case(module.Conv, random_case(seed, 2))


def test_it_picks_the_best_instruction_set(module):
    case = random_case(0, 2)
    assert (
        plan_of(module.Conv(**case.options), case, "input").target == host.runnable_isas()[0].name
    )


def test_its_layers_pickle(module):
    again = pickle.loads(pickle.dumps(module.Conv(stride=2)))
    assert type(again) is module.Conv and again.output_shape((1, 5, 5), (1, 1, 1, 1)) == (1, 3, 3)


def test_what_it_lacks_is_refused_by_name(module):
    with pytest.raises(ValueError, match="--dims 1"):
        module.Conv().forward(np.ones((1, 1, 3), "float32"), np.ones((1, 1, 3), "float32"))
    with pytest.raises(TypeError, match="--dtype float64 float32"):
        module.Conv().grad_bias(np.ones((1, 1, 3, 3)))
    with pytest.raises(ValueError, match="tune"):
        module.Conv(algorithm="tune")


def test_copied_renamed_and_beside_others(folder, narrow, tmp_path):
    for copy in ("first", "package/second"):
        shutil.copytree(folder, tmp_path / copy)
    shutil.copytree(narrow, tmp_path / "narrow")
    imports = ("import narrow; from first", "from package.second", "from first")
    program = "".join(f"{start} import Conv, grad{USE}" for start in imports)
    assert python(program, tmp_path) == USED * 3


@pytest.mark.parametrize("package", ["numpy", "cffi"])
def test_a_missing_package_is_named(folder, package):
    assert f"pip install {package}\n" in python("import conv2d_cpu", folder.parent, [package])


@pytest.mark.skipif(sys.platform != "linux", reason="edits an ELF file")
def test_a_missing_openmp_runtime_is_named(folder, tmp_path):
    library = shutil.copytree(folder, tmp_path / "copy_") / "libconv2d_cpu.so"
    library.write_bytes(re.sub(rb"(libg?omp\.so\.)\d", rb"\g<1>9", library.read_bytes()))
    assert "needs the OpenMP runtime" in python("import copy_", tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")
def test_symbols(folder, narrow):
    def symbols(library, which):
        listing = run("nm", "--dynamic", f"--{which}-only", library).stdout
        return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}

    declared = re.findall(
        r"(?m)^(?:int |const char \*)(\w+)\(", (folder / "conv2d_cpu.h").read_text()
    )
    assert symbols(folder / "libconv2d_cpu.so", "defined") == set(declared)
    allocators = {"malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign", "mmap"}
    assert not symbols(folder / "libconv2d_cpu.so", "undefined") & allocators
    assert not any("omp" in name.lower() for name in symbols(narrow / "libnarrow.so", "undefined"))


def test_fixed_geometry_runs_and_refuses_other_values(narrow):
    program = """
import numpy as np
from narrow import Conv
w, g = np.ones((1, 1, 3), "float32"), np.ones((1, 1, 2), "float32")
print(Conv(stride=2).grad_input((1, 1, 5), w, g).ravel())
Conv().grad_input((1, 1, 4), w, g)
"""
    output = python(program, narrow.parent)
    assert output.startswith("[1. 1. 2. 1. 1.]\n") and "stride=(2,) only" in output


def test_advice_for_a_missing_pass_keeps_the_others(narrow):
    program = """
import numpy as np
from narrow import Conv
Conv(transposed=True).grad_bias(np.ones((1, 1, 2), "float32"))
"""
    assert "with --grad input bias and without --no-transposed" in python(program, narrow.parent)


def test_the_makefile_follows_its_headers(narrow, tmp_path):
    copy = shutil.copytree(narrow, tmp_path / "narrow")
    run("make", "--question", cwd=copy)
    (copy / "narrow.h").touch()
    assert "src/entry.c" in run("make", "--dry-run", cwd=copy).stdout
    run("make", "clean", cwd=copy)
    assert not (copy / "libnarrow.so").exists()


def test_pip_installs_a_platform_wheel(folder, tmp_path):
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    before = set(folder.iterdir())
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", folder, cwd=tmp_path)
    assert {path.name for path in set(folder.iterdir()) - before} <= {"__pycache__"}
    (wheel,) = tmp_path.glob("*.whl")
    assert "none-any" not in wheel.name
    assert "conv2d_cpu/conv2d_cpu.h" in zipfile.ZipFile(wheel).namelist()
    run(*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel)
    assert python(f"from conv2d_cpu import Conv, grad{USE}", tmp_path / "site") == USED


@pytest.mark.slow
def test_pip_compiles_a_source_only_module(tmp_path):
    build(f"--dims 2 --isa {host.best_isa().name} --source-only", tmp_path)
    install = ("install", "--no-deps", "--target", "site", "generated/conv2d_cpu")
    run(sys.executable, "-m", "pip", *install, cwd=tmp_path)
    assert python(f"from conv2d_cpu import Conv, grad{USE}", tmp_path / "site") == USED


def test_the_c_example(folder, tmp_path):
    paths = (f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lconv2d_cpu")
    strict = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
    run(*cc.find(), *strict, EXAMPLES / "call_from_c.c", *paths, cwd=tmp_path)
    windows = np.array([1, 1, 2, 1, 2, 1])
    gradient = np.loadtxt(run(tmp_path / "a.out").stdout.splitlines()[1:])
    np.testing.assert_array_equal(gradient, np.outer(windows, windows))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_two_modules_in_one_cxx_program(folder, narrow, tmp_path):
    (tmp_path / "both.cpp").write_text(
        '#include "conv2d_cpu.h"\n#include "narrow.h"\n'
        "int main() { return !*conv2d_cpu_status_text(1) || !*narrow_status_text(1); }\n"
    )
    paths = [f"{flag}{path}" for path in (folder, narrow) for flag in ("-I", "-L", "-Wl,-rpath,")]
    run("c++", "-Wall", "-Werror", "both.cpp", *paths, "-lconv2d_cpu", "-lnarrow", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_signal_stops_a_long_pass(folder):
    program = """
import signal, numpy as np
from conv2d_cpu import Conv
x, w = np.ones((1, 256, 1, 16511), "float32"), np.ones((256, 256, 1, 128), "float32")
out = np.zeros((1, 256, 1, 16384), "float32")
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    Conv(algorithm="direct", threads=1).forward(x, w, out=out)
except KeyboardInterrupt:
    print("unfinished" if (out == 0).any() else "finished")
"""
    assert python(program, folder.parent) == "unfinished\n"
