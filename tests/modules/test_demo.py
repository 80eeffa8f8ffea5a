"""What `make demo` runs, and the C program that goes on from there."""

import re
import subprocess
import sys
from pathlib import Path

from convgen.compiler.toolchain import host

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_learns_the_digits_and_c_fine_tunes_it(tmp_path):
    said = run(tmp_path, sys.executable, EXAMPLES / "train_digits.py")
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", said)[1]) >= 97

    out = tmp_path / "generated"
    flags = ["--model", "digits.onnx", "--input-shape", "32,1,8,8", "--train", "block_*", "head_*"]
    flags += ["--name", "tuned", "--out", ".", "--isa", host.best_isa().name]
    assert "320 frozen" in run(out, sys.executable, "-m", "convgen", "build", *flags)
    sources = EXAMPLES / "fine_tune.c", "tuned/libtuned.a"
    run(out, "cc", "-O2", "-Wall", "-Werror", "-Ituned", *sources, "-fopenmp", "-lm")
    said = run(out, "./a.out", "digits.state", "digits.data", "mirrored.state")
    before, after = map(float, re.findall(r"([\d.]+)%", said))
    assert before < 60
    assert after > 90
    again = run(out, "./a.out", "mirrored.state", "digits.data", "mirrored.state")
    assert f"Before: {after}%" in again
