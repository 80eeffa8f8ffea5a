"""What macOS needs, as far as Linux can tell: the commands, and which libomp is loaded."""

import importlib.util
import subprocess
from types import SimpleNamespace

import pytest

from convgen.compiler import stages
from convgen.compiler.emit.build_files import build_files
from convgen.compiler.emit.rendering import Sources, Unit
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc
from convgen.runtime import library

SPEC = Spec("m", 1)


def compiler(folder, name, says):
    (folder / name).write_text(f"#!/bin/sh\necho {says}\n")
    (folder / name).chmod(0o755)
    return folder / name


@pytest.mark.parametrize(
    ("name", "says"),
    [("clang", "Apple clang arm64-apple-darwin24"), ("gcc-15", "aarch64-apple-darwin24")],
)
def test_make_and_the_builder_agree_on_flags_that_the_compiler_takes(
    tmp_path, monkeypatch, name, says
):
    sources = Sources({"a.c": ""}, (Unit("a.c"),))
    files = build_files(SPEC, sources, stages.toolchain(SPEC, generic=True), "")
    (tmp_path / "Makefile").write_text(files["Makefile"])
    (tmp_path / "a.c").touch()
    monkeypatch.setenv("CC", str(compiler(tmp_path, name, says)))
    made = subprocess.check_output(["make", "--dry-run", "libm.so"], cwd=tmp_path, text=True)
    compiles, links = (line.split() for line in made.splitlines() if " -o " in line)

    monkeypatch.setattr(cc.platform, "system", lambda: "Darwin")
    tools = cc.toolchain(SPEC)
    assert compiles == tools.compile_command("a.c", (), "obj/a.c.o")
    assert sorted(links) == sorted(tools.link_command(["obj/a.c.o"], "libm.so"))
    assert "-Wl,-install_name,@rpath/libm.so" in links and "-lomp" not in links
    assert ("-fopenmp" in links) == (name != "clang")
    assert (compiles[compiles.index("-fopenmp") - 1] == "-Xpreprocessor") == (name == "clang")


@pytest.mark.parametrize("has_torch", [True, False])
def test_pytorchs_libomp_is_preferred_to_homebrews(tmp_path, monkeypatch, has_torch):
    for home in ("torch", "brew"):
        (tmp_path / home / "lib").mkdir(parents=True)
        (tmp_path / home / "lib" / "libomp.dylib").touch()
    torch = SimpleNamespace(submodule_search_locations=[tmp_path / "torch"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: torch if has_torch else None)
    monkeypatch.setattr(library, "HOMEBREW_LIBOMP", (tmp_path / "brew",))
    monkeypatch.setattr(library.ctypes, "CDLL", lambda path, mode: path)
    assert library._libomp() == f"{tmp_path}/{'torch' if has_torch else 'brew'}/lib/libomp.dylib"
