"""The kernel cache under races, kills, damage, full disks and careless permissions."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import product

import pytest
import tiny_library
from tiny_library import ANSWER, answer, folder
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler import paths, stages
from convgen.compiler.on_demand import OnDemand
from convgen.compiler.plan.spec import GRADS, Spec, Variant
from convgen.compiler.toolchain import builder, cache, cache_folder, cc, keys, nvcc
from convgen.compiler.toolchain.tools import ToolchainError

NOBODY = 65534


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty cache, in which libraries are tiny."""
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CONVGEN_QUIET", raising=False)
    monkeypatch.setattr(stages, "render", tiny_library.render)
    return tmp_path / "cache"


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Sets CC to a script that runs some shell text, then the real compiler."""
    real = shlex.join(cc.find())

    def wrap(shell):
        script = tmp_path / "wrapped cc"
        script.write_text(f'#!/bin/sh\n{shell}\nexec {real} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("CC", str(script))
        return script

    return wrap


def start(*names):
    command = [sys.executable, tiny_library.__file__, *names]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes)


def contents(root):
    return {path.name for path in root.iterdir()} - {"convgen.locks"}


def key_of(spec):
    return keys.key(spec, stages.toolchain(spec))


def test_a_build_says_so_once_and_a_hit_starts_no_process(root, capsys, monkeypatch):
    first = stages.cached([Spec("one", 1), Spec("two", 1), Spec("one", 1)])
    assert capsys.readouterr().err.count("compiling") == 1
    assert contents(root) == {path.name for path in first}

    monkeypatch.delattr(subprocess, "Popen")
    assert [folder("one"), folder("two"), folder("one")] == first
    assert answer("two") == ANSWER
    assert capsys.readouterr().err == ""


@pytest.fixture
def remove_compilers(tmp_path, monkeypatch):
    """Leaves what a slim container has. A variable may still name the compiler there."""

    def remove(setting=""):
        monkeypatch.setenv("PATH", str(tmp_path))
        for variable in ("CC", "CXX", "NVCC"):
            monkeypatch.setenv(variable, setting)
        monkeypatch.setattr(nvcc, "_toolkits", lambda: ())

    return remove


@pytest.mark.parametrize("setting", ["", "gcc"])
def test_a_warm_cache_needs_no_compiler(remove_compilers, setting):
    entry = folder()
    remove_compilers(setting)
    assert (folder(), answer()) == (entry, ANSWER)
    for cold in (Spec("other", 1), Spec("tiny", 2), Spec("tiny", 1, isas=("neon",))):
        with pytest.raises(ToolchainError, match="Install gcc"):
            stages.cached([Spec("tiny", 1), cold])


@pytest.mark.parametrize("emulate", [False, True])
def test_nor_does_a_cuda_library(remove_compilers, emulate):
    spec = Spec("tiny", 1, "cuda", archs=("sm_80",), emulate=emulate)
    try:
        entries = stages.cached([spec])
    except ToolchainError as error:
        pytest.skip(str(error))
    remove_compilers()
    assert stages.cached([spec]) == entries
    assert stages.load([spec])[0].symbols.answer() == ANSWER
    with pytest.raises(ToolchainError):
        stages.cached([replace(spec, archs=("sm_90",))])


def test_without_a_compiler_only_sound_and_safe_entries_load(root, wrap_compiler, remove_compilers):
    first = folder()
    wrap_compiler("")
    second = folder()
    os.utime(first, (1, 1))
    remove_compilers()
    assert folder() == second != first
    flip_a_bit(second / "libtiny.so")
    assert folder() == first
    root.chmod(0o777)
    with pytest.raises(ToolchainError):
        folder()


def test_quiet_switch(capsys, monkeypatch):
    monkeypatch.setenv("CONVGEN_QUIET", "1")
    assert answer() == ANSWER
    assert capsys.readouterr().err == ""


def test_key_covers_every_field_of_the_description():
    base = Spec("tiny", 1, isas=("sse2",))
    changes = {
        "name": "other",
        "dims": 2,
        "target": "cuda",
        "dtypes": ("float64",),
        "variants": (Variant("input"),),
        "kernel_size": (3,),
        "stride": (3,),
        "dilation": (3,),
        "algorithm": "direct",
        "isas": ("avx2",),
        "archs": ("sm_80",),
        "openmp": False,
        "emulate": True,
        "tf32": True,
        "fft": False,
    }
    assert set(changes) == {field.name for field in fields(Spec)}
    specs = [base, *(replace(base, **{name: value}) for name, value in changes.items())]
    assert len({keys.key(spec, cc.toolchain(base)) for spec in specs}) == len(specs)


def test_key_covers_the_compiler_and_its_flags(wrap_compiler, monkeypatch):
    spec = Spec("tiny", 1)
    seen = [key_of(spec)]
    script = wrap_compiler("")
    seen.append(key_of(spec))
    wrap_compiler("# an upgrade")
    seen.append(key_of(spec))
    monkeypatch.setenv("CC", f"{shlex.quote(str(script))} -g")
    seen.append(key_of(spec))
    monkeypatch.setattr(cc, "FLAGS", (*cc.FLAGS, "-O1"))
    seen.append(key_of(spec))
    assert len(set(seen)) == len(seen)
    assert key_of(spec) == seen[-1]


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("templates/interface/public.h.j2", True),
        ("templates/cpu/new.h.j2", True),
        ("compiler/emit/cpu/__init__.py", True),
        ("compiler/emit/interface.py", True),
        ("compiler/symbolic/__init__.py", True),
        ("compiler/plan/isa.py", True),
        ("templates/cuda/new.cu.j2", False),
        ("cli/build.py", False),
    ],
)
def test_key_covers_the_generator(tmp_path, monkeypatch, file, matters):
    copy = tmp_path / "convgen"
    shutil.copytree(paths.PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(paths.templates(), copy / "templates", dirs_exist_ok=True)
    monkeypatch.setattr(paths, "PACKAGE", copy)
    monkeypatch.setattr(keys, "_generator_digest", keys._generator_digest.__wrapped__)
    before = key_of(Spec("tiny", 1))
    (copy / file).parent.mkdir(exist_ok=True)
    with (copy / file).open("a") as changed:
        changed.write("\n")
    assert (key_of(Spec("tiny", 1)) != before) == matters


def test_racing_processes_compile_once(root, wrap_compiler):
    wrap_compiler('case "$*" in *answer.c\\ *) sleep 1;; esac')
    racers = [start("tiny") for _ in range(4)]
    outputs = [racer.communicate(timeout=300) for racer in racers]
    assert [out for out, _ in outputs] == [f"{ANSWER}\n"] * 4
    assert sum(err.count("compiling") for _, err in outputs) == 1
    assert contents(root) == {folder().name}


def test_racing_threads(root):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, ["a", "b", "a", "b"])) == [ANSWER] * 4
    assert contents(root) == {folder("a").name, folder("b").name}


def test_a_race_without_locks_has_one_winner(root, monkeypatch):
    """Another process finishes the same entry while we compile, as where locks do not work."""
    monkeypatch.setattr(cache.Cache, "_lock", lambda *_: False)
    build = builder.build

    def lose(*args):
        monkeypatch.setattr(builder, "build", build)
        assert answer() == ANSWER
        build(*args)

    monkeypatch.setattr(builder, "build", lose)
    assert answer() == ANSWER
    assert contents(root) == {folder().name}


@pytest.fixture
def stuck_build(tmp_path, wrap_compiler):
    """A process that has written half its library, and will get no further."""
    hang = tmp_path / "hang"
    wrap_compiler(
        f'case "$*" in *libtiny.so*) if rm {shlex.quote(str(hang))} 2>/dev/null; '
        "then echo half > libtiny.so; sleep 600; fi;; esac"
    )
    hang.touch()
    process = start("tiny")
    while hang.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    yield process
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def test_a_killed_build_leaves_no_lock_and_no_litter(root, stuck_build, monkeypatch):
    stuck_build.kill()  # its compiler lives on
    stuck_build.wait()
    assert len(contents(root)) == 1
    monkeypatch.setattr(cache, "_PATIENCE", 0)
    assert answer() == ANSWER
    assert contents(root) == {folder().name}


def test_a_suspended_build_is_left_alone_and_not_awaited_for_ever(root, stuck_build, monkeypatch):
    draft = contents(root)
    monkeypatch.setattr(cache, "_PATIENCE", 0.1)
    assert answer() == ANSWER
    cache_folder.configured().clear()
    assert contents(root) == draft


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_build_can_build(monkeypatch):
    held, done, build = threading.Event(), threading.Event(), builder.build

    def hold(*arguments):
        if not held.is_set():
            held.set()
            done.wait()
        build(*arguments)

    monkeypatch.setattr(builder, "build", hold)
    holder = threading.Thread(target=answer)
    holder.start()
    held.wait()
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            os._exit(answer())
        finally:
            os._exit(1)
    done.set()
    holder.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == ANSWER


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def expose(path):
    path.chmod(0o777)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, os.remove, expose])
@pytest.mark.parametrize(
    "file", ["libtiny.so", "tiny.h", "_declarations.py", "manifest.json", "checksums.json"]
)
def test_a_damaged_entry_is_built_again(root, capsys, file, damage):
    damage(folder() / file)
    assert answer() == ANSWER
    assert capsys.readouterr().err.count("compiling") == 2
    assert contents(root) == {folder().name}


def test_a_failed_build_shows_its_command_and_leaves_nothing(root, wrap_compiler):
    wrap_compiler("echo 'internal compiler error' >&2; exit 4")
    with pytest.raises(ToolchainError, match=r"(?s)-c src/answer\.c.*internal compiler error"):
        folder()
    assert not contents(root)


def assert_falls_back(root, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [answer(), answer("second"), answer()] == [ANSWER] * 3
        spare = folder().parent
    assert len(caught) == 1
    assert reason in str(caught[0].message) and "CONVGEN_CACHE_DIR" in str(caught[0].message)
    assert spare != root and spare.stat().st_mode & 0o077 == 0


def test_a_disk_that_fills_under_the_compiler(root, wrap_compiler):
    wrap_compiler(
        f'case "$PWD $*" in {shlex.quote(str(root))}*libtiny.so*) echo half > libtiny.so; '
        "echo 'ld: final link failed: No space left on device' >&2; exit 1;; esac"
    )
    assert_falls_back(root, "No space left")
    assert not contents(root)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_disk_that_fills_under_the_sources(root, monkeypatch):
    write_files = builder.write_files

    def write_to_full_disk(folder, files):
        if root in folder.parents:
            (folder / "tiny.h").symlink_to("/dev/full")
        write_files(folder, files)

    monkeypatch.setattr(builder, "write_files", write_to_full_disk)
    assert_falls_back(root, "No space left")
    assert not contents(root)


def test_a_file_in_place_of_the_folder(root):
    root.write_text("mine")
    assert_falls_back(root, "exists")
    assert root.read_text() == "mine"


@pytest.mark.parametrize("mode", [0o777, 0o1777])
def test_nothing_is_loaded_from_a_folder_that_others_can_write(root, mode):
    assert folder().parent == root
    root.chmod(mode)
    assert_falls_back(root, "other users")


def test_nor_from_below_such_a_folder_unless_it_is_sticky(root):
    root.parent.chmod(0o1777)
    assert folder().parent == root
    root.parent.chmod(0o777)
    assert_falls_back(root, "other users")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize(("owner", "group"), [(NOBODY, 0), (0, NOBODY)])
def test_nor_from_the_folder_of_another_user_or_group(root, owner, group):
    assert folder().parent == root
    root.chmod(0o770)
    os.chown(root, owner, group)
    assert_falls_back(root, "other users")


def test_the_temporary_folder_goes_with_its_process(root, tmp_path, monkeypatch):
    root.touch()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    out, err = start("tiny").communicate(timeout=300)
    assert out == f"{ANSWER}\n" and "temporary folder" in err
    assert not contents(tmp_path / "tmp")


def test_a_careless_umask_exposes_nothing(root, capsys):
    previous = os.umask(0)
    try:
        assert folder().parent == folder().parent == root
    finally:
        os.umask(previous)
    assert capsys.readouterr().err.count("compiling") == 1


def test_odd_characters_in_the_path(root, monkeypatch):
    odd = root / "a b 'c' \"d\" $(e) é 日本"
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(odd))
    assert answer() == ANSWER
    assert folder().parent == odd


def test_the_size_bound_drops_the_least_recently_used(root, monkeypatch):
    first, second = folder("a"), folder("b")
    os.utime(first, (1, 1))
    os.utime(second, (2, 2))
    folder("a")
    size = cache_folder.configured().entries()[0].size
    monkeypatch.setenv("CONVGEN_CACHE_SIZE", str(2.5 * size / 2**20))
    assert {folder("c").name, first.name} == contents(root)
    monkeypatch.setenv("CONVGEN_CACHE_SIZE", "0")
    assert {folder("d").name} == contents(root)


@pytest.mark.parametrize("setting", ["lots", "-1", "nan", "inf"])
def test_a_bad_size_bound_is_named(monkeypatch, setting):
    monkeypatch.setenv("CONVGEN_CACHE_SIZE", setting)
    with pytest.raises(ValueError, match="CONVGEN_CACHE_SIZE"):
        folder()


@pytest.mark.parametrize("spelling", ["--clear", "clear"])
def test_the_command_shows_and_clears_only_our_entries(root, tmp_path, spelling):
    entry = folder()
    (root / "notes.txt").write_text("mine")
    (root / "my.kernels").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "data").write_text("mine")
    link = root / entry.name.replace("tiny", "link")
    link.symlink_to(tmp_path / "elsewhere")

    shown = CliRunner().invoke(app, ["cache"]).output
    assert str(root) in shown and "1 library" in shown and entry.stem in shown
    assert "Removed 1 library" in CliRunner().invoke(app, ["cache", spelling]).output
    assert contents(root) == {"notes.txt", "my.kernels", link.name}
    assert (tmp_path / "elsewhere" / "data").read_text() == "mine"


def test_the_command_makes_no_folder(root):
    assert "0 libraries" in CliRunner().invoke(app, ["cache", "--clear"]).output
    assert not root.exists()


def warm(flags):
    return CliRunner().invoke(app, ["cache", "--warm", *flags.split()])


@pytest.fixture
def no_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)


def test_after_warming_no_pass_needs_a_compiler(no_jax, remove_compilers):
    assert "ready in" in warm("--dims 2 5 --dtype complex64 bfloat16").output
    remove_compilers()
    source = OnDemand()
    for dims, dtype, transposed in product((2, 5), ("float32", "bfloat16"), (False, True)):
        assert len(source.libraries("cpu", dims, dtype, transposed, GRADS)) == len(GRADS)
    with pytest.raises(ToolchainError):
        source.libraries("cpu", 1, "float32", False, GRADS)


def test_warming_takes_every_rank_and_dtype_by_default(no_jax, monkeypatch):
    asked = []
    monkeypatch.setattr(stages, "cached", lambda specs: asked.extend(specs) or [])
    assert warm("").exit_code == 0
    assert len({(spec.dims, spec.dtypes) for spec in asked}) == 6 * 4


def test_warming_that_would_not_last_fails(root, no_jax, monkeypatch):
    monkeypatch.setenv("CONVGEN_CACHE_SIZE", "0")
    assert "CONVGEN_CACHE_SIZE" in warm("--dims 1 2 --dtype float32").output
    root.chmod(0o777)
    refused = warm("--dims 1")
    assert refused.exit_code == 2 and "other users" in refused.output


@pytest.mark.parametrize(
    "flags", ["--warm --dims 7", "--warm --dtype int8", "--dims 2", "warm --clear"]
)
def test_a_mistake_in_warming_builds_nothing(root, flags):
    result = CliRunner().invoke(app, ["cache", *flags.split()])
    assert result.exit_code == 2 and "Error: --" in result.output and not root.exists()
