"""Every instruction set gives right answers, and a module picks one that its processor runs."""

import shutil

import pytest
from support import check_case, random_case
from support.remote import Remote

import convgen
from convgen.compiler.toolchain import host

STRICT = "-Wall -Wextra -Werror"
X86 = ("avx512", "avx2", "sse2")


def needs(*programs):
    found = host.architecture() == "x86_64" and all(map(shutil.which, programs))
    return pytest.mark.skipif(not found, reason=f"needs {' and '.join(programs)} on x86_64")


@pytest.mark.parametrize("isa", [isa.name for isa in host.runnable_isas()[1:]])
def test_older_instruction_sets(tmp_path, monkeypatch, isa):
    monkeypatch.setenv("CONVGEN_ISA", isa)
    with Remote(tmp_path) as remote:
        for seed in range(40):
            remote.check_every_kernel(random_case(seed, 2), threads=1 + seed % 2)
    assert remote.targets == {isa}


@pytest.mark.parametrize(
    "setting", ["avx1024", "neon" if host.architecture() == "x86_64" else "avx2"]
)
def test_an_instruction_set_that_cannot_run_here_is_refused(monkeypatch, setting):
    monkeypatch.setenv("CONVGEN_ISA", setting)
    with pytest.raises(
        ValueError, match=f"CONVGEN_ISA is '{setting}'.*{host.runnable_isas()[0].name}"
    ):
        host.best_isa()


@pytest.mark.slow
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize(
    ("dims", "dtype"), [(1, "float16"), (2, "float32"), (2, "bfloat16"), (3, "float64")]
)
def test_aarch64(tmp_path, dims, dtype):
    launcher = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
    with Remote(tmp_path, f"aarch64-linux-gnu-gcc {STRICT}", launcher, ("neon",)) as remote:
        for seed in range(30):
            remote.check_every_kernel(random_case(seed, dims, dtype=dtype), threads=1 + seed % 2)
    assert remote.targets == {"neon"}


@pytest.mark.slow
@needs("qemu-x86_64")
@pytest.mark.parametrize(
    ("processor", "isa"), [("Haswell", "avx2"), ("SandyBridge", "sse2"), ("qemu64", "sse2")]
)
def test_an_older_processor_gets_a_build_that_it_runs(tmp_path, processor, isa):
    with Remote(tmp_path, launcher=("qemu-x86_64", "-cpu", processor), isas=X86) as remote:
        remote.guard_end = False  # unlike a processor, qemu 7 reads a masked load's unused lanes
        for seed in range(5):
            remote.check_every_kernel(random_case(seed, 2), threads=1)
    assert remote.targets == {isa}


@pytest.mark.slow
@needs("qemu-x86_64")
def test_a_narrowed_build_refuses_an_older_processor(tmp_path):
    with Remote(tmp_path, launcher=("qemu-x86_64", "-cpu", "qemu64"), isas=("avx2",)) as remote:
        check_case(convgen.Conv, random_case(0, 2), ["forward"])
        with pytest.raises(RuntimeError, match="processor"):
            check_case(remote.Conv, random_case(0, 2), ["forward"])
