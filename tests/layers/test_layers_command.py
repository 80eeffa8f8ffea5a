"""`convgen build --layers`, and the module as its user meets it."""

import json
import re
import subprocess

import numpy as np
import pytest
from known import imported
from support import Case, Reference, assert_close, in_order
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import cc, host

NAME = 'stem */ 1 "é" \\'
CASE = Case((2, 16, 9, 8), (32, 16, 3, 2), stride=2, padding=1, last=(True,) * 3)
ENTRY = {"name": NAME, "input": CASE.input, "weight": CASE.weight, "stride": 2, "padding": 1}

PROGRAM = """
#include <stdio.h>
#include "down_1.h"

static float w[32 * 16 * 6], g[2 * 32 * 5 * 5], x[2 * 16 * 9 * 8];
static char workspace[DOWN_1_STEM_1_E_GRAD_INPUT_F32_WORKSPACE(1)];

int main(void)
{
    w[0] = 2, g[(5 + 1) * 32] = 3;
    int status = down_1_stem_1_e_grad_input_f32(w, g, x, workspace, 1);
    status |= down_1_stem_1_e_add_grad_input_f32(w, g, x, workspace, 1);
    const int refused = down_1_stem_1_e_grad_input_f32(w, g, g, workspace, 1);
    printf("%d %g %s", status, x[(8 + 1) * 16], down_1_status_text(refused));
}
"""


def run(folder, entries, *flags, file="down-1.json"):
    (folder / file).write_text(json.dumps(entries))
    return CliRunner().invoke(
        app, ["build", "--layers", str(folder / file), "--out", str(folder), *flags]
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("layers")
    flags = ("--order", "last", "--grad", "input", "bias", "--isa", host.best_isa().name)
    result = run(out, [ENTRY], *flags)
    assert result.exit_code == 0, result.output
    assert "from down_1 import layers" in result.output
    return out / "down_1"


@pytest.fixture(scope="module")
def layer(folder):
    return imported(folder).layers[NAME]


def test_any_memory_order_is_taken_and_results_have_the_modules(layer):
    x, w, _, g = CASE.arrays()
    expected = layer.grad_input(w, g)
    assert_close(expected, Reference(CASE).grad_input(w, g), "float32")
    assert expected.strides == x.strides
    misaligned = np.ndarray(g.shape, g.dtype, np.empty(g.nbytes + 1, np.uint8), 1, g.strides)
    misaligned[...] = g
    for other in (in_order(g, False), np.flip(np.flip(g).copy()), misaligned):
        out = np.ones(x.shape, np.float32)
        assert layer.grad_input(w.copy("C"), other, out=out, accumulate=True) is out
        np.testing.assert_array_equal(out, expected + 1)
    gradients = layer.backward(x, w, g)
    np.testing.assert_array_equal(gradients.input, expected)
    assert gradients.weight is None
    assert_close(gradients.bias, Reference(CASE).grad_bias(g), "float32")


def test_mistakes_name_the_argument_and_what_the_module_was_built_for(layer):
    x, w, _, g = CASE.arrays()
    frozen = x.copy("K")
    frozen.flags.writeable = False
    inside = np.ndarray(g.shape, g.dtype, x.base, 0, g.strides)
    for message, call in {
        r"grad_output has the shape \(1, 32, 5, 5\).*\(2, 32, 5, 5\)": lambda: layer.grad_input(
            w, g[:1]
        ),
        "weight has the dtype float64.*float32": lambda: layer.grad_input(w.astype(float), g),
        "grad_output has the dtype .f4": lambda: layer.grad_bias(g.astype(g.dtype.newbyteorder())),
        "out has the shape": lambda: layer.grad_input(w, g, out=g.copy()),
        "out is read-only": lambda: layer.grad_input(w, g, out=frozen),
        "out overlaps grad_output": lambda: layer.grad_input(w, inside, out=x),
        "accumulate=True needs out": lambda: layer.grad_input(w, g, accumulate=True),
        "--grad forward": lambda: layer.forward(x, w),
        "threads=0": lambda: setattr(layer, "threads", 0),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="grad_output must be a NumPy array, not NoneType"):
        layer.grad_input(w, None)


def test_the_head_tells_the_formula_and_the_kernel(folder):
    for file in ("down_1.h", *folder.glob("src/data_*.c")):
        text = re.sub(r"\s*\n \*\s*", " ", (folder / file).read_text())
        assert "i_0 = k_0 + 2*o_0 - 1" in text
        assert "sum over m < 32, k_0 < 3, k_1 < 2 of grad_output[" in text
        assert re.search(r"dense.*channels fill vectors", text)


def test_it_holds_no_planner_and_no_other_kernel(folder):
    (source,) = folder.glob("src/data_*.c")
    text = source.read_text()
    assert sum(path.read_text().count("\n") for path in folder.rglob("*.py")) < 1100
    assert not re.search(r"_cost\(|_applies|choose|run_depthwise|run_planar|winograd_layout", text)
    assert text.count("\n") < 2700


def test_a_c_program_needs_no_flag_and_meets_no_warning(folder, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    sources = ["main.c", *map(str, folder.glob("src/*.c"))]
    strict = ("-Wall", "-Wextra", "-Werror")
    subprocess.run([*cc.find(), "-O2", *strict, f"-I{folder}", *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], text=True)
    assert printed.startswith("0 12 ") and "overlaps an operand" in printed


def test_a_workspace_for_several_threads_suits_a_call_that_gets_one(tmp_path):
    entry = {"name": "a", "input": [64, 6, 14, 14], "weight": [16, 6, 5, 5]}
    result = run(tmp_path, [entry], "--grad", "forward", "--isa", "avx512", "--source-only")
    assert result.exit_code == 0, result.output
    size = "DOWN_1_A_FORWARD_F32_WORKSPACE"
    checks = [f'_Static_assert({size}({n}) >= {size}(1), "{n}");' for n in (0, 2, 3, 100)]
    (tmp_path / "sizes.c").write_text("\n".join(['#include "down_1/down_1.h"', *checks]))
    subprocess.run([*cc.find(), "-c", "sizes.c"], cwd=tmp_path, check=True)


def test_a_stem_that_cannot_be_a_name_gets_a_prefix(tmp_path):
    flags = ("--grad", "bias", "--isa", "portable", "--source-only")
    result = run(tmp_path, [ENTRY], *flags, file="random.json")
    assert "from layers_random import layers" in result.output


@pytest.mark.parametrize(
    "names, flags, message",
    [
        (["a.b", "A-b"], [], "'a.b' and 'A-b' would both be"),
        (["a", "a"], [], "'a' and 'a' would both be"),
        (["a", "a add"], [], "would both be down_1_a_add_grad_input_f32"),
        (["a"], ["--dims", "2"], "--dims does not go with --layers"),
        (["a"], ["--stride", "2"], "--stride does not go with --layers"),
        (["a"], ["--order", "middle"], "choose from first, last"),
        (["a"], ["--dtype", "complex64"], "--layers takes float32"),
        ([], [], "must hold a list of layers"),
    ],
)
def test_refusals(tmp_path, names, flags, message):
    result = run(tmp_path, [ENTRY | {"name": name} for name in names], *flags)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not (tmp_path / "down_1").exists()
