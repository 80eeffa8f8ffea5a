"""`--isa portable`: plain C11, here and on a 32-bit Arm processor."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from support import Case, Reference, assert_close, random_case
from support.remote import Remote

import convgen
from convgen.compiler import modules
from convgen.compiler.emit.layers import KnownLayer
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc
from convgen.runtime.problem import resolve

STRICT = ["-std=c11", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]
FIELDS = ("batch", "in_channels", "out_channels", "groups", "input_size", "kernel_size", "stride")
FIELDS += ("dilation", "pad_before", "pad_after", "output_padding")

#: It reads each case's arrays, and writes how many results there are of each pass, then those.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "any/any.h"
#include "known/known.h"

static float x[1 << 16], w[1 << 16], g[1 << 16], result[1 << 16];
static char workspace[1 << 24];
static size_t get(float *array, size_t count) { return fread(array, 4, count, stdin); }
static void put(int status, size_t count)
{
    if (status) exit(status);
    fwrite(result, 4, count, stdout);
}

#define PASS(general, known, count, ...) do { \\
    any_plan plan = {.size = sizeof plan}; \\
    p.candidate = 0; \\
    general##_plan(&p, 1, &plan); \\
    result[0] = (float)plan.candidates + 1, put(0, 1); \\
    while (p.candidate++ < plan.candidates) \\
        put(general(&p, __VA_ARGS__, result, workspace, sizeof workspace, 1), count); \\
    put(known(__VA_ARGS__, result, workspace, 1), count); \\
} while (0)

int main(void)
{
%s
}
"""


def spelled(value):
    return "{" + ", ".join(map(str, value)) + "}" if isinstance(value, tuple) else value


def steps(name, problem, x, w, g):
    fields = ", ".join(f".{field} = {spelled(getattr(problem, field))}" for field in FIELDS)
    mode, general = problem.padding_mode.upper(), "any_" + "transposed_" * problem.transposed
    passes = (
        ("forward", g.size, "x, w, NULL"),
        ("grad_input", x.size, "w, g"),
        ("grad_weight", w.size, "x, g"),
    )
    calls = (f"PASS({general}{it}_f32, known_{name}_{it}_f32, {n}, {of});" for it, n, of in passes)
    return (
        f"{{ any_problem p = {{.size = sizeof p, .padding_mode = ANY_{mode}, {fields}}};\n"
        f"get(x, {x.size}), get(w, {w.size}), get(g, {g.size}); {' '.join(calls)} }}"
    )


def test_the_sources_are_plain_c11(tmp_path):
    spec = Spec("plain", 2, dtypes=("float64", "float16", "bfloat16"), isas=("portable",))
    folder = modules.build(spec, tmp_path, source_only=True)
    for path in folder.glob("src/**/*.[ch]"):
        assert not re.search(r"__attribute__|__builtin|__asm|__atomic", path.read_text()), path
    subprocess.run([*cc.find(), *STRICT, "-fsyntax-only", *folder.glob("src/*.c")], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dims", "dtype"), [(1, "float16"), (2, "float32"), (2, "bfloat16"), (3, "float64")]
)
def test_every_kernel_against_guard_pages(tmp_path, dims, dtype):
    with Remote(tmp_path, isas=("portable",)) as remote:
        for seed in range(40):
            remote.check_every_kernel(random_case(seed, dims, dtype=dtype), threads=1 + seed % 2)
    assert remote.targets == {"portable"}


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(shutil.which, ("arm-linux-gnueabihf-gcc", "qemu-arm"))),
    reason="needs arm-linux-gnueabihf-gcc and qemu-arm",
)
def test_both_kinds_of_module_on_32_bit_arm(tmp_path):
    drawn = (random_case(seed, 2, last=(False,) * 3) for seed in range(12))
    cases = {f"c{n}": case for n, case in enumerate(drawn) if len(case.input) == 4}
    cases["winograd"] = Case((2, 24, 12, 12), (24, 24, 3, 3), padding=1)
    problems = {
        name: resolve(
            convgen.Conv(**it.options)._layer, it.input, it.weight, output_size=it.output_size
        )
        for name, it in cases.items()
    }
    options = {"isas": ("portable",), "openmp": False}
    modules.build(Spec("any", 2, **options), tmp_path, source_only=True)
    layers = [KnownLayer(*it) for it in problems.items()]
    modules.build_layers(Spec("known", 2, **options), layers, tmp_path, source_only=True)
    arrays = {name: case.arrays()[:2] + case.arrays()[3:] for name, case in cases.items()}
    body = "\n".join(steps(name, problems[name], *arrays[name]) for name in cases)
    (tmp_path / "main.c").write_text(PROGRAM % body)
    sources = ["main.c", *tmp_path.glob("*/src/*.c")]
    compiler = ["arm-linux-gnueabihf-gcc", "-O2", "-static", *STRICT]
    subprocess.run([*compiler, *sources, "-lm"], cwd=tmp_path, check=True)

    given = b"".join(array.tobytes() for three in arrays.values() for array in three)
    output = subprocess.check_output(["qemu-arm", tmp_path / "a.out"], input=given)
    values = np.frombuffer(output, np.float32)
    for name, (x, w, g) in arrays.items():
        reference = Reference(cases[name])
        passes = (
            reference.forward(x, w, None),
            reference.grad_input(w, g),
            reference.grad_weight(x, g),
        )
        for exact in passes:
            end = 1 + int(values[0]) * exact.size
            assert values[0] >= 2
            for result in values[1:end].reshape(-1, *exact.shape):
                assert_close(result, exact, floor=1.0, what=name)
            values = values[end:]
    assert not values.size
