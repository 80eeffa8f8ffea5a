"""libFuzzer drives the C entry points and the CPU kernels behind them, under ASan and UBSan.

`CONVGEN_FUZZ_SECONDS` lengthens each run.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from convgen.compiler.emit.cpu import kernels
from convgen.compiler.emit.interface import interface
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain.host import best_isa

FLAGS = ["-g", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-I."]


def build_fuzzer(folder, dims):
    spec = Spec("conv", dims, isas=(best_isa().name,), openmp=False)
    sources = kernels(spec) + interface(spec)
    for path, text in sources.files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    objects = [f"{number}.o" for number in range(len(sources.units))]
    for unit, output in zip(sources.units, objects, strict=True):
        # Tracing comparisons helps to get past the checks, but only slows the kernels' loops.
        tracing = [] if unit.path == "src/entry.c" else ["-fno-sanitize-coverage=trace-cmp"]
        command = ["clang", *FLAGS, *tracing, *unit.flags, "-c", unit.path, "-o", output]
        subprocess.run(command, cwd=folder, check=True)
    harness = Path(__file__).with_name("fuzz_entry.c")
    subprocess.run(
        ["clang", *FLAGS, harness, *objects, "-lm", "-o", "fuzz"], cwd=folder, check=True
    )
    return folder / "fuzz"


def has_libfuzzer():
    if not shutil.which("clang"):
        return False
    probe = ["clang", *FLAGS, "-x", "c", "-", "-o", os.devnull]
    source = b"int LLVMFuzzerTestOneInput(void) { return 0; }"
    return subprocess.run(probe, input=source, capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_any_problem_gives_a_status_or_a_right_answer(tmp_path, dims):
    if not has_libfuzzer():
        pytest.skip("needs clang with libFuzzer (Debian: clang and libclang-rt-dev)")
    seconds = int(os.environ.get("CONVGEN_FUZZ_SECONDS", 30))
    options = ["-seed=1", "-max_len=128", "-len_control=0", "-timeout=30"]
    # A child inherits its parent's peak memory, which tests of huge arrays raise past the limit.
    options += ["-rss_limit_mb=0", "-malloc_limit_mb=2048"]
    command = [build_fuzzer(tmp_path, dims), *options, f"-max_total_time={seconds}"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-4000:]
