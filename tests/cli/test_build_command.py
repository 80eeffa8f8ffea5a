"""`convgen build`: its flags, its mistakes, and what it does to the folder that it writes in."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from convgen.cli import app, values
from convgen.compiler.toolchain import host

ROOT = Path(__file__).parents[2]
SMALL = "--dims 1 --grad bias --algorithm direct --isa sse2 --source-only"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(flags, *more, **environment):
    return CliRunner().invoke(app, ["build", *shlex.split(flags), *more], env=environment)


def built(flags, *more):
    result = build(flags, *more)
    assert result.exit_code == 0, result.output
    return result


def manifest(name="conv1d_cpu"):
    return json.loads(Path("generated", name, "manifest.json").read_text())


def tree(folder="."):
    files = (path for path in Path(folder).rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in files}


def assert_refused(result, *words):
    assert result.exit_code == 2, result.output or result.exception
    assert all(word in result.output for word in words), result.output


def test_defaults():
    built("--dims 3 --source-only")
    fields = manifest("conv3d_cpu")
    assert (fields["format"], fields["dtypes"], len(fields["variants"])) == (1, ["float32"], 8)
    assert fields["isas"] == [isa.name for isa in host.isas_of(host.architecture())]
    assert fields["kernel_size"] is fields["stride"] is fields["dilation"] is None


@pytest.mark.parametrize(
    "flags",
    ["--grad bias --grad input", "--grad input bias", "--grad=input bias", "--grad bias,input"],
)
def test_spellings_of_a_list(flags):
    built(f"--dims 1 {flags} --transposed --isa sse2 --algorithm direct --source-only")
    assert manifest()["variants"] == [
        {"grad": "input", "transposed": True},
        {"grad": "bias", "transposed": True},
    ]


@pytest.mark.parametrize("text", ["3,5", "3x5", "3X5", "(3, 5)", "[3,5]", " 3 5 ", "(3, 5,)"])
def test_spellings_of_per_axis_values(text):
    assert values.per_axis(text, 2, "--stride") == (3, 5)


@pytest.mark.parametrize("flag", ["--stride 3 5", "--stride 3, 5", "--stride=3 5"])
def test_per_axis_values_need_no_quotes(flag):
    built(f"--dims 2 {flag} --grad bias --isa sse2 --source-only")
    assert manifest("conv2d_cpu")["stride"] == [3, 5]


def test_examples_in_docstrings():
    assert doctest.testmod(values) == (0, 2)


@pytest.mark.parametrize(
    "flags",
    [
        "--dims 2 --name Mine --dtype complex64 float16 --grad weight --no-transposed --isa neon",
        "--dims 2 --name Mine --kernel-size 3x5 --stride 2 --dilation 1,2 --no-openmp --transposed",
        "--dims 1 --name Mine --target cuda --arch 8.6 sm_75 sm_90a --emulate --grad bias",
    ],
)
def test_a_module_records_the_command_that_makes_it(flags):
    built(f"{flags} --source-only")
    first = tree()
    recorded = Path("generated/Mine/Makefile").read_text().split("convgen build")[1].splitlines()[0]
    built(f"{recorded} --source-only")
    assert tree() == first


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("", "--dims"),
        ("--dims 0", "--dims"),
        ("--dims 7", "--dims"),
        ("--dims two", "--dims"),
        ("--dims 2 --frobnicate", "--frobnicate"),
        ("--dims 2 stray", "stray"),
        ("--dims 2 --target tpu", "tpu"),
        ("--dims 2 --dtype int8", "int8"),
        ("--dims 2 --dtype ''", "--dtype"),
        ("--dims 2 --grad double", "double"),
        ("--dims 2 --algorithm tune", "tune"),
        ("--dims 2 --kernel-size 3x3x3", "--kernel-size"),
        ("--dims 2 --kernel-size 0", "--kernel-size"),
        ("--dims 2 --kernel-size 2000", "2^20"),
        ("--dims 2 --kernel-size '3);system(1'", "--kernel-size"),
        ("--dims 2 --stride -1", "--stride"),
        ("--dims 2 --stride 1.5", "--stride"),
        ("--dims 2 --stride ''", "--stride"),
        ("--dims 2 --dilation 2147483648", "--dilation"),
        ("--dims 2 --isa mmx", "mmx"),
        ("--dims 2 --isa avx2 neon", "--isa"),
        (f"--dims 2 --isa {'neon' if host.architecture() == 'x86_64' else 'avx2'}", "cross"),
        ("--dims 2 --arch sm_80", "--arch"),
        ("--dims 2 --emulate", "--emulate"),
        ("--dims 2 --target cuda --isa avx2", "--isa"),
        ("--dims 2 --target cuda --arch sm_60", "sm_60"),
        ("--dims 2 --target cuda --arch 'sm_80;id'", "--arch"),
        ("--dims 2 --target cuda --algorithm winograd", "winograd"),
        ("--dims 4 --algorithm winograd", "winograd"),
        ("--dims 2 --out ''", "--out"),
        (f"--dims 2 --out {os.devnull}/below", "--out"),
        (f"--dims 2 --out {'x' * 300} --source-only", "too long"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(flags, named):
    assert_refused(build(flags), named)
    assert not tree()


@pytest.mark.parametrize(
    "name",
    [
        *(
            "",
            ".",
            "..",
            "../up",
            "/tmp/abs",
            "a/b",
            "a b",
            "a-b",
            "a.b",
            "1st",
            "_hidden",
            "tail_",
        ),
        *("a;id", "$(id)", "a\nimport os", "a\n", 'a"', "a*/", "{{ 7 }}", "café", "x" * 65),
        *("class", "None", "os", "json", "numpy", "cffi", "convgen", "stdint", "gomp"),
    ],
)
def test_a_bad_name_is_refused(name):
    assert_refused(build(SMALL, "--name", name), "--name")
    assert not tree()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_no_name_makes_the_header_declare_what_the_sources_do(target):
    built(f"--dims 2 --name zz --target {target} --dtype float32 float16 --source-only")
    folder = Path("generated/zz")
    header = (folder / "zz.h").read_text()
    endings = set(re.findall(r"\b(?:zz|ZZ)(_\w+)", header))
    sources = "".join(path.read_text() for path in folder.glob("src/**/*") if path.is_file())
    code = re.sub(r'/\*.*?\*/|//[^\n]*|"[^"\n]*"', "", sources, flags=re.DOTALL)
    prefixes = {
        word.removesuffix(ending).lower()
        for word in set(re.findall(r"(?<![.>\w])[A-Za-z]\w+", code))
        for ending in endings
        if word.endswith(ending) and word not in header and not word.lower().startswith("zz")
    }
    assert prefixes
    for name in sorted(prefixes):
        assert_refused(build(SMALL, "--name", name), "--name")


def test_out_stays_text():
    out = "a b 'c' \"d\" $(touch e); [f] é\n#"
    last_line = built(SMALL, "--out", out).stdout.splitlines()[-1]
    assert os.listdir() == [out]
    built(SMALL)
    assert tree(out) == tree("generated")
    done = subprocess.run([sys.executable, "-c", last_line], capture_output=True, text=True)
    assert "ImportError" in done.stderr and "run make in" in done.stderr


@pytest.mark.parametrize(
    "theirs",
    [
        {"conv1d_cpu": "a file"},
        {"conv1d_cpu/__init__.py": "mine"},
        {"conv1d_cpu/manifest.json": '{"name": "conv1d_cpu", "files": ["manifest.json"]}'},
        {"conv1d_cpu/manifest.json": "[]"},
        {"conv1d_cpu/manifest.json": "{"},
    ],
)
def test_only_a_folder_that_convgen_wrote_is_replaced(theirs):
    for name, text in theirs.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    before = tree()
    assert_refused(build(SMALL, "--out", "."), "conv1d_cpu", "not a folder that convgen wrote")
    assert tree() == before


def test_a_link_is_not_replaced():
    built(SMALL)
    Path("conv1d_cpu").symlink_to("generated/conv1d_cpu")
    assert_refused(build(SMALL, "--out", "."), "conv1d_cpu")


def test_rebuilding_drops_our_old_files_and_keeps_the_users():
    built(SMALL.replace("bias", "input"))
    folder = Path("generated/conv1d_cpu")
    theirs = {"notes.txt": b"1", "src/mine.c": b"2", "data": False, "data/a": b"3", "empty": False}
    for name, content in theirs.items():
        (folder / name).write_bytes(content) if content else (folder / name).mkdir()
    (folder / "link").symlink_to("nowhere")
    (folder / "obj").mkdir()
    (folder / "obj/entry.c.o").touch()

    built(SMALL)
    built(SMALL, "--out", "fresh")
    assert os.readlink(folder / "link") == "nowhere"
    assert tree(folder) == tree("fresh/conv1d_cpu") | theirs | {"link": False}
    assert os.listdir("generated") == ["conv1d_cpu"]
    assert folder.stat().st_mode == Path("generated").stat().st_mode


def test_a_users_file_in_the_way_stops_the_build():
    built(SMALL.replace("bias", "input"), "--out", "other")
    built(SMALL)
    new_file = min(name for name in tree("other").keys() - tree("generated").keys() if ".c" in name)
    Path("generated", new_file).write_text("mine")
    before = tree()
    assert_refused(build(SMALL.replace("bias", "input")), new_file)
    assert tree() == before


def test_a_failed_compile_leaves_the_earlier_module():
    built(SMALL)
    before = tree()
    assert_refused(build("--dims 1 --grad bias --no-openmp", CC="false"), "$ false", "-c src/")
    assert tree() == before


def test_an_interrupted_swap_leaves_the_earlier_module(monkeypatch):
    built(SMALL)
    before = tree()
    rename = Path.rename

    def interrupted(source, target):
        if source.name == "new":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    assert build(SMALL, "--stride", "2").exit_code != 0
    assert tree() == before


def test_the_sample_is_current():
    recipe = subprocess.check_output(["make", "--dry-run", "sample"], cwd=ROOT, text=True)
    shutil.copytree(ROOT / "examples", "examples")
    built(recipe.split("convgen build")[1].splitlines()[0])
    fresh, checked_in = tree("generated/sample"), tree(ROOT / "generated/sample")
    by_products = ("obj", "libsample.so", "libsample.a")
    names = {name for name in (*fresh, *checked_in) if not name.startswith(by_products)}
    stale = sorted(name for name in names if fresh.get(name) != checked_in.get(name))
    assert not stale, "run `make sample`"


def test_doctor_reports_each_part():
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0
    expected = ("Compiler", "OpenMP", host.best_isa().name, os.environ["CONVGEN_CACHE_DIR"])
    assert all(word in result.output for word in expected)


@pytest.mark.parametrize(
    ("environment", "status", "advice"),
    [
        ({"CC": "false"}, 2, "Install gcc"),
        ({"CC": "'gcc"}, 2, "CC is"),
        ({"CONVGEN_ISA": "mmx"}, 2, "CONVGEN_ISA"),
        ({"CONVGEN_CACHE_DIR": f"{os.devnull}/cache"}, 0, "Set CONVGEN_CACHE_DIR"),
    ],
)
def test_doctor_says_how_to_mend(environment, status, advice):
    result = CliRunner().invoke(app, ["doctor"], env=environment)
    assert result.exit_code == status and advice in result.output


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "convgen", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("build", "formulas", "bench", "doctor", "cache"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"sympy", "jinja2", "torch", "numpy"}
