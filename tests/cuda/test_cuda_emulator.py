"""The emulator itself: each of its checks can fail, and its tensor cores agree with CuTe."""

import ctypes
import json
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cuda_support import Libraries
from support import Case, check_case

from convgen.compiler import stages
from convgen.compiler.emit.cuda import emulator
from convgen.compiler.emit.rendering import Sources, Unit
from convgen.compiler.plan.spec import Spec, Variant
from convgen.compiler.toolchain import builder, nvcc
from convgen.runtime import conv
from convgen.runtime.library import Library

HERE = Path(__file__).parent

#: Each bug of planted.cu, and the words that must report it.
BUGS = {
    "none": "",
    "read past the end": "out of bounds: a read",
    "read before the start": "out of bounds: a read",
    "write past the end": "out of bounds: a write",
    "write to an operand": "only to be read",
    "shared overflow": "out of bounds: 4 bytes at byte 512",
    "misaligned vector": "misaligned: 16 bytes",
    "misaligned scalar": "misaligned: 4 bytes",
    "missing barrier": "unwritten: byte 252 of shared memory",
    "missing second barrier": "race: another thread wrote byte 124 of shared memory",
    "two writers in a block": "race: another thread wrote byte 0 of shared memory",
    "two writers in a grid": "race: another thread wrote byte 0 of a global array",
    "missing wait": "before its asynchronous copy was waited for",
    "wait for too little": "before its asynchronous copy was waited for",
    "missing barrier after a wait": "race: another thread read byte 128 of shared memory",
    "unwritten shared": "unwritten: byte 20 of shared memory",
    "left from the last block": "unwritten: byte 252 of shared memory",
    "unwritten result": "unwritten: byte 0 of a global array",
    "barrier in a branch": "unwritten: byte 224 of shared memory",
    "two barriers": "divergent barrier: threads 0 and 32",
    "early exit": "divergent barrier: threads 0 and 32",
    "half a warp in ldmatrix": "divergent barrier: threads 0 and 16",
    "bank conflict": "",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, spec = tmp_path_factory.mktemp("planted"), Spec("planted", 1, "cuda", emulate=True)
    program = {"src/planted.cu": (HERE / "planted.cu").read_text()}
    sources = Sources(stages.render(spec).sources.files | program, (Unit("src/planted.cu"),))
    stages.compile_into({folder: stages.Rendered(spec, sources + emulator(spec))})
    loaded = ctypes.CDLL(str(folder / spec.library))
    loaded.header = (folder / "planted.h").read_text()
    for name in ("run_with_bug", "launch_directly", "last_failure", "run_mma", "run_ldmatrix"):
        getattr(loaded, name).restype = ctypes.c_char_p
    return loaded


def run_with_bug(planted, bug):
    # Apart, so that one array's neighbour is not the other.
    source, _, result = np.arange(3 * 128, dtype="float32").reshape(3, 128)
    report = planted.run_with_bug(list(BUGS).index(bug), source.ctypes, result.ctypes)
    return report.decode(), source, result


def test_the_kernel_without_a_bug_runs(planted):
    report, source, result = run_with_bug(planted, "none")
    assert report == ""
    assert np.array_equal(result.reshape(2, 64), 2 * source.reshape(2, 64)[:, ::-1])


@pytest.mark.parametrize("bug", [bug for bug, words in BUGS.items() if words])
def test_a_planted_bug_is_reported(planted, bug):
    assert BUGS[bug] in run_with_bug(planted, bug)[0]


@pytest.mark.parametrize(("bug", "conflicts"), [("none", 0), ("bank conflict", 4)])
def test_bank_conflicts_are_counted(planted, bug, conflicts):
    before, after = np.zeros((2, 2), np.int64)
    planted.planted_emulator_counts(before.ctypes)
    run_with_bug(planted, bug)
    planted.planted_emulator_counts(after.ctypes)
    assert list(after - before) == [4, conflicts]  # one store in each of four warps


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ((1024, 2, 48 * 1024, False, False), None),
        ((32, 1, 99 * 1024, True, False), None),
        ((1056, 1, 0, False, False), "a block of (1056, 1, 1)"),
        ((32, 65536, 0, False, False), "a grid of (1, 65536, 1)"),
        ((32, 0, 0, False, False), "a grid of (1, 0, 1)"),
        ((32, 1, 48 * 1024 + 1, False, False), "has not been allowed 49153 bytes"),
        ((32, 1, 100 * 1024, True, False), "may have 101376 bytes"),
        ((32, 1, 0, False, True), "4100 bytes of parameters"),
    ],
)
def test_launch_limits(planted, launch, words):
    report = planted.launch_directly(*launch).decode()
    assert words in report if words else report == ""


@pytest.mark.parametrize(
    ("scenario", "status", "launched_on", "words"),
    [
        ("other device", "ok", 1, ""),
        ("no driver", "no_driver", 0, "found no NVIDIA driver for CUDA 13"),
        ("old GPU", "bad_processor", 0, "idle: "),
        ("failure", "launch_failed", 0, "idle: "),
        ("host operand", "bad_pointer", -1, "an operand is not in a GPU's memory"),
        ("mixed devices", "bad_pointer", -1, "an operand is on GPU 1, and the result on GPU 0"),
    ],
)
def test_the_launcher_follows_its_arrays_and_names_failures(
    planted, scenario, status, launched_on, words
):
    devices = np.zeros(2, np.intc)
    returned = planted.launch_in_scenario(scenario.encode(), devices.ctypes)
    assert re.search(rf"PLANTED_{status.upper()} = {returned}\b", planted.header)
    assert list(devices) == [launched_on, 0]
    assert words in planted.last_failure().decode()


def test_half_types_round_as_numpy_does(planted):
    every = np.arange(2**16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        exact = [every.view(kind).astype("float32") for kind in ("float16", "bfloat16")]
        ties = [row[:-1] / 2 + row[1:] / 2 for row in exact]
        values = np.concatenate([*exact, *ties, *(np.nextafter(row, 0) for row in ties)])
        values = np.append(values, np.float32([65519.99, 65520]))
        (halves, bfloats), widened = np.empty((2, values.size), np.uint16), np.empty_like(values)
        planted.convert(values.size, values.ctypes, halves.ctypes, bfloats.ctypes, widened.ctypes)
        for bits, kind in ((halves, np.float16), (bfloats, ml_dtypes.bfloat16)):
            got, expected = bits.view(kind).astype("float32"), values.astype(kind).astype("float32")
            assert np.array_equal(got, expected, equal_nan=True)
    assert np.array_equal(widened, halves.view("float16").astype("float32"), equal_nan=True)


def test_64_bit_indices_divide_exactly(planted):
    """The kernels multiply instead, and no emulated problem has so many rows or terms."""
    rng = np.random.default_rng(0)
    edges = [2**bits + step for bits in range(1, 64) for step in (-1, 0, 1)][:-2]
    values = np.append(edges, rng.integers(2**62, 2**63, 315) >> np.arange(315) % 63)
    numbers, bases = (grid.ravel() for grid in np.meshgrid(values, values))
    multiples = numbers - numbers % bases
    numbers = np.concatenate([numbers, multiples, np.maximum(multiples - 1, 0)])
    bases = np.tile(bases, 3)
    expected = np.divmod(numbers, bases)
    planted.divide(numbers.size, numbers.ctypes, bases.ctypes)
    assert np.array_equal((numbers, bases), expected)


@pytest.fixture(scope="module")
def cute(tmp_path_factory):
    """CuTe's layouts: for each lane and register slot, an element's column-major index."""
    include = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    program = tmp_path_factory.mktemp("cute") / "layouts"
    source = HERE / "cute_layouts.cpp"
    subprocess.run(
        [*nvcc.find(), "-std=c++17", "-w", "-I", include, source, "-o", program], check=True
    )
    return {k: np.array(v) for k, v in json.loads(subprocess.check_output([program])).items()}


@pytest.mark.parametrize(
    ("kind", "name"), list(enumerate(["k8 float16", "k16 float16", "k16 bfloat16", "k8 float32"]))
)
def test_mma_takes_its_fragments_as_cute_lays_them_out(planted, cute, kind, name):
    depth, dtype = name[1:].split()
    a, b = (np.random.default_rng(n).integers(-9, 10, (n, int(depth))) for n in (16, 8))
    lanes_a, lanes_b, lanes_c = (
        np.zeros((32, 16), "uint8").view(dtype),
        np.zeros((32, 8), "uint8").view(dtype),
        np.zeros((32, 4), "f"),
    )
    for lanes, matrix, layout in ((lanes_a, a, cute[f"{name} a"]), (lanes_b, b, cute[f"{name} b"])):
        lanes[:, : layout.shape[1]] = matrix.ravel("F")[layout]
    assert planted.run_mma(kind, lanes_a.ctypes, lanes_b.ctypes, lanes_c.ctypes) == b""
    assert np.array_equal(lanes_c, (a @ b.T).ravel("F")[cute[f"{name} c"]])


@pytest.mark.parametrize(("eighths", "gained"), [(3, 0), (4, 8), (7, 8), (-3, 0), (-4, -8)])
def test_mma_cuts_each_product_off_below_the_sum(planted, eighths, gained):
    """1.5 plus 16 products of so many eighths of its last bit. On sm_80 half of a bit counts."""
    a, b = np.full((32, 8), eighths * 2.0**-13, "float16"), np.full((32, 4), 2.0**-13, "float16")
    c = np.full((32, 4), 1.5, "float32")
    assert planted.run_mma(1, a.ctypes, b.ctypes, c.ctypes) == b""
    assert (c == 1.5 + gained * 2.0**-23).all()


@pytest.mark.parametrize("name", ["plain", "transposed"])
def test_ldmatrix_deals_its_elements_as_cute_says(planted, cute, name):
    lines, loaded = cute[f"{name} source"].astype(np.uint16), np.zeros((32, 8), np.uint16)
    assert planted.run_ldmatrix(name == "transposed", lines.ctypes, loaded.ctypes) == b""
    assert np.array_equal(loaded, cute[f"{name} destination"])


def conv_on(folder):
    class Built(Libraries):
        def libraries(self, target, dims, dtype, transposed, grads, tf32):
            return dict.fromkeys(grads, Library(folder))

    return type("Conv", (conv.Conv,), {"_source": Built("sm_80", emulate=True)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong", "words"),
    [
        ("pipeline.cuh", "any_in_block(product.factor", "(product.factor", "race|unwritten"),
        ("pipeline.cuh", "wait_for_copies<STAGES - 2>();", "", "race"),
        ("pipeline.cuh", "wait_for_copies<0>();", "", "race"),
        ("pipeline.cuh", "if (i < product.rows && ", "if (", "out of bounds|race"),
        ("pipeline.cuh", "product.turn_page(first);", "", "unwritten"),
        ("operand.cuh", "(guard & misses) == 0", "guard < TERM_OUTSIDE<Index>", "out of bounds"),
        ("mma.cuh", "twist * RUN", "twist * 4", "misaligned"),
        ("mma.cuh", "load<false>(b[j]", "load<true>(b[j]", "error"),
    ],
)
def test_a_bug_planted_in_the_real_kernels_is_caught(tmp_path, file, right, wrong, words):
    spec = Spec("mutant", 1, "cuda", ("float16",), (Variant("forward"),), emulate=True)
    sources, path = stages.render(spec).sources, f"src/kernels/{file}"
    assert sources.files[path].count(right) == 1
    sources += Sources({path: sources.files[path].replace(right, wrong)})
    stages.compile_into({tmp_path: stages.Rendered(spec, sources)})
    case = Case((2, 96, 70), (40, 96, 3), padding=1, dtype="float16", last=(True,) * 3)
    with pytest.raises((RuntimeError, AssertionError), match=words):
        check_case(conv_on(tmp_path), case, ["forward"], candidate=1)


@pytest.mark.slow
def test_limits_that_only_huge_problems_reach(tmp_path):
    """With the limits lowered: per-sample gradients in rounds, and grids that continue along z."""
    spec = Spec("lowered", 2, "cuda", emulate=True)
    sources = stages.render(spec).sources
    for file, limit, lower in (
        ("plan/plan", str(128 << 20), "2000"),
        ("launch/queue", "INT32_MAX", "5"),
        ("plan/survey", "if (!s.wide) s.tiling", "if (false) s.tiling"),  # none that huge is staged
    ):
        path = f"src/{file}.h"
        assert sources.files[path].count(limit) == 1
        sources += Sources({path: sources.files[path].replace(limit, lower)})
    stages.compile_into({tmp_path: stages.Rendered(spec, sources)})
    for groups in (1, 24):
        for last in (False, True):
            shapes = ((5, 24, 13, 13), (24, 24 // groups, 3, 3))
            check_case(conv_on(tmp_path), Case(*shapes, groups=groups, last=(last,) * 3))


@pytest.mark.slow
def test_the_emulator_builds_with_clang_and_without_warnings(tmp_path, monkeypatch):
    spec = Spec("strict", 2, "cuda", ("float16",), emulate=True)
    for program in ("g++", "clang++"):
        monkeypatch.setenv("CXX", f"{program} -Wall -Wextra -Werror")
        stages.compile_into({tmp_path / program: stages.render(spec)})
        for groups in (1, 24):
            case = Case((2, 24, 9, 9), (24, 24 // groups, 3, 3), 2, 1, 1, groups, dtype="float16")
            check_case(conv_on(tmp_path / program), case)


ON_ARM = r"""
#include <stdio.h>
#include "../arm.h"

/* Half-precision ones: each sum is its number of terms. */
int main(void)
{
    static uint16_t x[16 * 200], w[40 * 16 * 3], y[40 * 198], workspace[1 << 16];
    for (int i = 0; i < 16 * 200; i++) x[i] = w[i % (40 * 16 * 3)] = 0x3c00;
    const arm_problem problem = {
        .size = sizeof problem, .batch = 1, .in_channels = 16, .out_channels = 40, .groups = 1,
        .input_size = {200}, .kernel_size = {3}, .stride = {1}, .dilation = {1}, .candidate = 1,
    };
    const int status = arm_forward_f16(&problem, x, w, NULL, y, workspace, sizeof workspace, NULL);
    int right = 0;
    for (int i = 0; i < 40 * 198; i++) right += y[i] == 0x5200;
    printf("%d %d %s", status, right, arm_failure_text());
}
"""


@pytest.mark.slow
def test_the_emulator_runs_on_aarch64(tmp_path, monkeypatch):
    needed = ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-g++", "qemu-aarch64")
    if not all(map(shutil.which, needed)):
        pytest.skip(f"needs {', '.join(needed)}")
    monkeypatch.setenv("CC", needed[0])
    monkeypatch.setenv("CXX", needed[1])
    spec = Spec("arm", 1, "cuda", ("float16",), (Variant("forward"),), emulate=True)
    stages.compile_into({tmp_path: stages.render(spec)})
    builder.write_files(tmp_path, {"src/main.c": ON_ARM})
    subprocess.run([needed[0], "src/main.c", "./libarm.so", "-o", "main"], cwd=tmp_path, check=True)
    command = [needed[2], "-L", "/usr/aarch64-linux-gnu", "./main"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"0 {40 * 198} "
