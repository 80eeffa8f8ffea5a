"""convgen works when installed from a wheel, from a git URL and as an editable checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from convgen.compiler.toolchain import cc, host

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")

USE = """
import numpy as np, convgen
g = np.ones((2, 1, 3), "float32")
print(Conv().grad_bias(g), convgen.Conv().grad_bias(g), convgen.__file__)
"""


def run(*command, cwd=None, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of its own, so that changes not yet committed here are tested too."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("convgen", "templates"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init", cwd=copy)
    run(*git, "add", ".", cwd=copy)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Copy", cwd=copy)
    return copy


def empty_environment(folder):
    """A virtual environment with this one's packages, less the editable convgen."""
    venv.create(folder, symlinks=True)
    site = sysconfig.get_path("purelib", vars={"base": str(folder)})
    Path(site, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    "kind", ["wheel", *(pytest.param(n, marks=pytest.mark.slow) for n in ("git", "editable"))]
)
def test_build_and_the_facade_work(checkout, tmp_path, kind):
    bin = empty_environment(tmp_path / "venv")
    if kind == "wheel":
        run(*PIP, "wheel", *OFFLINE, checkout, cwd=tmp_path)
    source = {
        "wheel": list(tmp_path.glob("*.whl")),
        "git": [f"git+{checkout.as_uri()}"],
        "editable": ["--editable", checkout],
    }[kind]
    run(bin / "python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", *source)

    quick = tmp_path / "quick-cc"
    quick.write_text(f'#!/bin/sh\nexec {shlex.join(cc.find())} "$@" -O0\n')
    quick.chmod(0o755)
    flags = f"--dims 1 --grad bias --algorithm direct --isa {host.runnable_isas()[-1].name}"
    built = run(bin / "convgen", "build", *flags.split(), cwd=tmp_path, CC=str(quick))

    output = run(bin / "python", "-c", built.splitlines()[-1] + USE, cwd=tmp_path)
    home = checkout if kind == "editable" else tmp_path / "venv"
    assert output.startswith(f"[6.] [6.] {home}")
