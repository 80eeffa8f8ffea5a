"""No kernel touches a byte outside its arrays, or writes to an operand."""

import shutil
from dataclasses import replace

import pytest
from support import Case, check_case, random_case
from support.remote import Crashed, Remote

from convgen.compiler.plan import isa as instruction_sets
from convgen.compiler.toolchain import host

SANITIZED = "gcc -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
PLAIN = Case((2, 3, 5, 5), (4, 3, 3, 3))
ISAS = tuple(isa.name for isa in host.runnable_isas())
#: The channels of a group and the groups, for the stencil and the grouped kernels.
SIDE_BY_SIDE = ((1, 33), (1, 47), (1, 64), (4, 5), (4, 12), (4, 9), (8, 3), (8, 6), (8, 5))

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def random_cases(dims, dtype, count):
    """Most are small, and every fourth has channels for several tiles. The last few are for the
    kernels that such cases seldom reach."""
    for seed in range(count):
        yield random_case(seed, dims, dtype=dtype, channels=70 if seed % 4 == 3 else 20)
    for seed, (size, groups) in enumerate(SIDE_BY_SIDE):
        drawn = random_case(seed, dims, dtype=dtype, last=(seed % 3 > 0,) * 3)
        image, weight = drawn.input[-dims:], (groups * size, size, *drawn.weight[2:])
        yield replace(drawn, input=(2, groups * size, *image), weight=weight, groups=groups)
    # Channels that do not fill their last vector, which is read and written where it lies.
    yield Case((2, 27, *(9,) * dims), (21, 27, *(1,) * dims), dtype=dtype, last=(True,) * 3)
    # A weight so heavy that tasks share their Winograd points.
    ones = (1,) * (dims - 1)
    yield Case((5, 150, *ones, 12), (530, 150, *ones, 3), dtype=dtype)


@pytest.mark.parametrize("guard_end", [True, False], ids=["end", "start"])
@pytest.mark.parametrize(("dims", "dtype"), [(1, "float32"), (2, "float32"), (3, "float32")])
def test_arrays_against_a_guard_page(tmp_path, dims, dtype, guard_end):
    with Remote(tmp_path) as remote:
        remote.guard_end = guard_end
        for case in random_cases(dims, dtype, 24):
            remote.check_every_kernel(case, threads=1)
    assert remote.kernels >= {"dense", "planar", "depthwise", "stencil", "grouped", "winograd"}


def test_the_guard_page_catches_one_element_too_many(tmp_path):
    with Remote(tmp_path) as remote, pytest.raises(Crashed, match="status -"):
        remote.missing_bytes = 4
        check_case(remote.Conv, PLAIN, ["forward"])


@pytest.mark.slow
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_guard_pages_for_every_build(tmp_path, isa, dtype):
    with Remote(tmp_path, isas=(isa,)) as remote:
        for index, case in enumerate(random_cases(2, dtype, 60)):
            remote.guard_end = index % 3 > 0
            remote.check_every_kernel(case, threads=1 + index % 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_tiles_of_avx512_on_any_processor(tmp_path, monkeypatch, dtype):
    """The compiler splits each vector, so all but the instructions themselves is the same."""
    best, widest = host.best_isa(), instruction_sets.ISAS["avx512"]
    monkeypatch.setitem(host._NUMPY_NAMES, "split", set())
    split = replace(widest, name="split", architecture=best.architecture, features=best.features)
    monkeypatch.setitem(instruction_sets.ISAS, split.name, split)
    with Remote(tmp_path, isas=(split.name,)) as remote:
        for index, case in enumerate(random_cases(2, dtype, 100)):
            remote.check_every_kernel(case, threads=1 + index % 2)
    assert remote.targets == {split.name}


@pytest.mark.slow
@needs_gcc
@pytest.mark.parametrize(
    ("dims", "dtype", "isa"),
    [
        (1, "float64", ISAS[-1]),
        (2, "float32", ISAS[0]),
        (3, "float16", ISAS[len(ISAS) // 2]),
        (4, "bfloat16", ISAS[0]),
    ],
)
def test_random_cases_under_sanitizers(tmp_path, dims, dtype, isa):
    with Remote(tmp_path, SANITIZED, isas=(isa,)) as remote:
        for index, case in enumerate(random_cases(dims, dtype, 100)):
            remote.guard_end = index % 2 == 0
            remote.check_every_kernel(case, threads=1 + index % 3)


@pytest.mark.slow
@needs_gcc
def test_the_sanitizer_catches_one_element_too_many(tmp_path):
    with Remote(tmp_path, SANITIZED, isas=ISAS[-1:]) as remote:
        remote.guard_end, remote.missing_bytes = False, 8
        with pytest.raises(Crashed, match=r"AddressSanitizer: (?!SEGV)"):
            check_case(remote.Conv, Case((2, 3, 5), (4, 3, 3), dtype="float64"), ["forward"])
