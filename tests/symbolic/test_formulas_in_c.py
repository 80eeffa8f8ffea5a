"""`convgen formulas --format c` is short, compiles cleanly, and agrees with the kernels."""

import ctypes
import re
import subprocess
from itertools import product

import numpy as np
import pytest
from typer.testing import CliRunner

import convgen
from convgen.cli import app
from convgen.compiler.toolchain import cc

GRADS = ("forward", "input", "weight", "bias", "double")


def printed(*flags):
    result = CliRunner().invoke(app, ["formulas", "--format", "c", *map(str, flags)])
    assert result.exit_code == 0, result.output
    return result.stdout


def compiled(text, folder):
    (folder / "a.c").write_text(text)
    flags = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC")
    subprocess.run([*cc.find(), *flags, "a.c", "-o", "a.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "a.so"))


@pytest.mark.parametrize("numbers", [False, True], ids=["symbols", "numbers"])
@pytest.mark.parametrize("transposed", [False, True])
def test_every_pass_agrees_with_the_kernels(tmp_path, transposed, numbers):
    options = {"stride": (3, 1), "padding": [(2, 0), (1, 3)], "dilation": (2, 2)}
    conv = convgen.Conv(**options, groups=2, transposed=transposed, algorithm="direct")
    random = np.random.default_rng(0)
    shapes = (2, 4, 9, 5), (4, 3, 3, 2) if transposed else (6, 2, 3, 2), (6,)
    x, w, b, ggx, ggw, ggb = (random.standard_normal(it, np.float32) for it in shapes * 2)
    y = conv.forward(x, w, b)
    g = random.standard_normal(y.shape, np.float32)
    expected = [y, *conv.backward(x, w, g), *conv.double_backward(x, w, g, ggx, ggw, ggb)]

    flags = ["--dims", 2, *["--transposed"] * transposed]
    if numbers:
        flags += ["--input-size=9x5", "--kernel-size=3x2"]
        flags += [f"--{name}={value}" for name, value in options.items()]
    text = "".join(printed(*flags, "--grad", grad) for grad in GRADS)
    library = compiled(text, tmp_path)
    values = convgen.formulas(2, transposed).evaluate((9, 5), (3, 2), **options)
    given = {name: np.array(row, ctypes.c_long) for name, row in values.items()}
    given |= {"N": 2, "Q": 2, "C": 3 if transposed else 2, "M": 2 if transposed else 3}
    given |= {"input": x, "weight": w, "bias": b, "grad_output": g}
    given |= {"gg_input": ggx, "gg_weight": ggw, "gg_bias": ggb}
    signatures = re.findall(r"void (\w+)(.*?)\n\{", text, re.DOTALL)
    for (name, signature), exact in zip(signatures, expected, strict=True):
        result = np.full_like(exact, np.nan)
        arguments = map(
            (given | {name: result}).get, re.findall(r"(?:long|float) (\w+)", signature)
        )
        library[name](*(ctypes.c_long(a) if np.isscalar(a) else a.ctypes for a in arguments))
        np.testing.assert_allclose(result, exact, atol=1e-4, err_msg=name)


def test_a_function_is_short_even_with_six_axes(tmp_path):
    for grad, flags in product(GRADS[:4], ([], ["--transposed", "--padding=same"])):
        assert printed("--dims", 6, "--grad", grad, *flags).count("\n") < 60
    compiled(printed("--dims", 6) + printed("--dims", 1, "--grad", "weight"), tmp_path)


def test_a_formula_stands_above_the_line_that_uses_it():
    lines = [line.strip() for line in printed("--dims", 1).splitlines()]
    at = lines.index("const long o = (i + pad_before[0] - dilation[0]*k) / stride[0];")
    assert lines[at - 1].endswith("o = (i + pad_before - dilation*k)/stride */")
