"""gcc and clang, compilers that lack something, and no compiler at all."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import random_case
from support.remote import Remote
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler import stages
from convgen.compiler.plan.spec import ALL_VARIANTS, Spec, Variant
from convgen.compiler.toolchain import builder, cc, host
from convgen.compiler.toolchain.tools import ToolchainError

STRICT = "-Wall -Wextra -Werror"
ISAS = tuple(isa.name for isa in host.isas_of(host.architecture()))
COMPILERS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}"))
    for name in ("gcc", "clang")
]

#: Between them these take each branch of the templates.
SPECS = [
    Spec("everything", 3, isas=ISAS),
    Spec("halves", 1, dtypes=("float16", "bfloat16"), isas=ISAS[:1]),
    Spec("fixed", 2, "cpu", ("float64",), ALL_VARIANTS, (3, 3), (2, 1), (1, 1), isas=ISAS[-1:]),
    Spec("serial", 6, dtypes=("float16",), isas=ISAS[-1:], openmp=False),
    Spec("direct", 2, algorithm="direct", variants=(Variant("input", True),), isas=ISAS[-2:][:1]),
    Spec("winograd", 2, algorithm="winograd", variants=(Variant("weight"),), isas=ISAS[:1]),
    Spec("bias", 1, variants=(Variant("bias"),), isas=ISAS[:1]),
]

FIRST_CALL = """
import numpy as np, convgen
x, w = np.ones((1, 1, 5), "float32"), np.ones((1, 1, 3), "float32")
print(convgen.Conv().forward(x, w).ravel())
"""


def python(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
@pytest.mark.parametrize("name", COMPILERS)
def test_the_front_end_has_no_warning(tmp_path, monkeypatch, name, spec):
    monkeypatch.setenv("CC", f"{name} {STRICT}")
    rendered = stages.render_for_host([spec])[0]
    builder.write_files(tmp_path, rendered.sources.files)
    toolchain = stages.toolchain(rendered.spec)

    def check(unit):
        command = toolchain.compile_command(unit.path, (*unit.flags, "-fsyntax-only"), os.devnull)
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    with ThreadPoolExecutor(2) as pool:
        assert "".join(pool.map(check, rendered.sources.units)) == ""


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
@pytest.mark.parametrize("name", COMPILERS)
def test_the_optimiser_has_no_warning(monkeypatch, name, spec):
    monkeypatch.setenv("CC", f"{name} {STRICT}")
    assert stages.load([spec])[0].status_text(0)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.filterwarnings("ignore:clang has no OpenMP")
def test_clang_passes_the_random_cases(tmp_path):
    with Remote(tmp_path, f"clang {STRICT}") as remote:
        for seed in range(30):
            remote.check_every_kernel(random_case(seed, 2), threads=1 + seed % 2)


def test_a_warm_start_runs_no_process_and_imports_no_generator():
    assert python(FIRST_CALL).stdout == "[3. 3. 3.]\n"
    watched = f"""
import sys
events = ("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "os.exec")
sys.addaudithook(lambda event, arguments: event in events and print(event, arguments))
{FIRST_CALL}
heavy = {{"sympy", "jinja2", "rich", "typer", "torch", "pycparser"}}
print(sorted(heavy & set(sys.modules)))
"""
    done = python(watched)
    assert (done.stdout, done.stderr) == ("[3. 3. 3.]\n[]\n", "")


@pytest.fixture
def without_openmp(tmp_path):
    """A compiler that refuses OpenMP. It does not optimise either, which is quicker."""
    script = tmp_path / "plain-cc"
    script.write_text(
        '#!/bin/sh\ncase "$*" in *-fopenmp*) echo "unsupported option" >&2; exit 1;; esac\n'
        f'exec {shlex.join(cc.find())} "$@" -O0\n'
    )
    script.chmod(0o755)
    return str(script)


def test_without_openmp_the_code_is_serial_and_says_so_once(tmp_path, without_openmp):
    for _ in ("cold", "warm"):
        done = python(FIRST_CALL * 2, CC=without_openmp, CONVGEN_CACHE_DIR=str(tmp_path / "cache"))
        assert done.stdout == "[3. 3. 3.]\n" * 2, done.stderr
        assert done.stderr.count("has no OpenMP") == 1


def test_without_openmp_a_module_is_serial(tmp_path, without_openmp):
    flags = ["--dims", "1", "--grad", "bias", "--isa", ISAS[-1], "--out", str(tmp_path)]
    result = CliRunner().invoke(app, ["build", *flags], env={"CC": without_openmp})
    assert result.exit_code == 0, result.output
    assert result.output.count("has no OpenMP") == 1
    assert "-fopenmp" not in (tmp_path / "conv1d_cpu" / "Makefile").read_text()

    result = CliRunner().invoke(app, ["doctor"], env={"CC": without_openmp})
    assert result.exit_code == 0 and "libomp-dev" in result.output


@pytest.mark.parametrize("setting", ["", "no-such-compiler"])
def test_without_a_compiler_the_message_says_what_to_install(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", setting)
    with pytest.raises(ToolchainError, match=f"{setting}.*apt install build-essential"):
        stages.load([Spec("any", 1)])
    build = ["build", "--dims", "1", "--out", str(tmp_path / "out")]
    for command in (build, ["doctor"]):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 2 and "apt install build-essential" in result.output
    assert not (tmp_path / "out").exists()
    assert CliRunner().invoke(app, [*build, "--source-only"]).exit_code == 0


def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.raises(ToolchainError, match="WSL"):
        stages.load([Spec("any", 1)])
    for command in (["build", "--dims", "1"], ["doctor"]):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 2 and "WSL" in result.output


def test_a_relative_compiler_survives_the_change_of_folder(tmp_path, monkeypatch, without_openmp):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "./plain-cc -g")
    assert cc.find() == (without_openmp, "-g")
    assert cc.works(cc.find()) and not cc.has_openmp(cc.find())
