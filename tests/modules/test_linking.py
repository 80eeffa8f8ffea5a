"""A module in a C or C++ project: its static library, and its target for CMake."""

import os
import shutil
import subprocess
import sys

import pytest

from convgen.compiler.toolchain import cc, host, nvcc

LEAN = "--dims 1 --grad input --no-transposed --algorithm direct"

#: Prints an input gradient from a module. A CUDA module without a GPU refuses instead.
CALL = """
#include "NAME.h"
static void call_NAME(void)
{
    static char workspace[1 << 20];
    float weight[3] = {1, 1, 1}, gradient[2] = {1, 1}, result[5] = {0};
    NAME_problem problem = {sizeof problem, 1, 1, 1, 1, {5}, {3}, {2}, {1}};
    int status = NAME_grad_input_f32(&problem, weight, gradient, result, workspace, 1 << 20, 0);
    printf("%s %g %g\\n", status ? "refused" : "ran", result[1], result[2]);
}
"""

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, name, flags):
    run(sys.executable, "-m", "convgen", "build", "--name", name, *flags.split(), cwd=folder)


def write_program(path, names):
    calls = "".join(f"call_{name}(); " for name in names)
    definitions = "".join(CALL.replace("NAME", name) for name in names)
    path.write_text(f"#include <stdio.h>\n{definitions}int main(void) {{ {calls}}}\n")


def with_cmake(folder, names, languages, *options, **environment):
    """What the program prints that a project of these languages makes of some modules."""
    main = "main.c" if "C" in languages.split() else "main.cpp"
    write_program(folder / main, names)
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.18)\nproject(app {languages})\n"
        + "".join(f"add_subdirectory(generated/{name})\n" for name in names)
        + f"add_executable(app {main})\ntarget_link_libraries(app PRIVATE {' '.join(names)})\n"
    )
    run("cmake", "-S.", "-Bbuild", *options, cwd=folder, **environment)
    run("cmake", "--build", "build", "--parallel", "2", cwd=folder, **environment)
    return run(folder / "build" / "app", cwd=folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with two modules that differ only in their names and in OpenMP."""
    folder = tmp_path_factory.mktemp("a project")
    for name, flags in (("threaded", ""), ("serial", "--no-openmp")):
        build(folder, name, f"{LEAN} --isa {host.best_isa().name} {flags}")
    return folder


def test_two_static_libraries_in_one_program(project):
    names = ("threaded", "serial")
    write_program(project / "static.c", names)
    paths = [f"-Igenerated/{name}" for name in names]
    paths += [f"generated/{name}/lib{name}.a" for name in names]
    run(*cc.find(), "static.c", *paths, "-fopenmp", "-lm", "-o", "static", cwd=project)
    assert run(project / "static", cwd=project) == "ran 1 2\n" * 2


@needs_cmake
@pytest.mark.slow
def test_two_targets_in_a_cxx_project(project):
    assert with_cmake(project, ("threaded", "serial"), "CXX") == "ran 1 2\n" * 2
    assert "GOMP_parallel" in run("nm", "build/generated/threaded/libthreaded.a", cwd=project)


@pytest.mark.slow
@needs_cmake
@pytest.mark.parametrize("flags", ["", "--target cuda --emulate"], ids=["cpu", "emulated"])
@pytest.mark.parametrize("shared", ["ON", "OFF"])
def test_sources_alone_in_a_c_project(tmp_path, flags, shared):
    build(tmp_path, "mine", f"{LEAN} --source-only {flags}")
    options = (f"-DBUILD_SHARED_LIBS={shared}", "-DCMAKE_BUILD_TYPE=Release")
    languages = "C CXX" if flags else "C"
    assert with_cmake(tmp_path, ("mine",), languages, *options) == "ran 1 2\n"


@pytest.mark.slow
@needs_cmake
def test_two_cuda_targets_link(tmp_path):
    names = ("first", "second")
    for name in names:
        build(tmp_path, name, f"{LEAN} --target cuda --arch sm_80 --source-only")
    program, *flags = nvcc.find()
    settings = {"CUDACXX": program, "LIBRARY_PATH": ":".join(flag[2:] for flag in flags)}
    assert with_cmake(tmp_path, names, "C CUDA", **settings) == "refused 0 0\n" * 2
