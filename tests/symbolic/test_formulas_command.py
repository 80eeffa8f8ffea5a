"""`convgen formulas`, as a user types it."""

import json
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy
from support.reference import NUMPY_MODES
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.symbolic import fourier


def run(line):
    return CliRunner().invoke(app, ["formulas", *shlex.split(line)])


def shown(line):
    result = run(line)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--dims 1 --input-size 10 --kernel-size 3 --stride 2 --padding 1",
            {"output_size": [5], "output_padding": [1]},
        ),
        (
            "--dims 1 --transposed --input-size 5 --kernel-size 3 --stride 2 --padding 1"
            " --output-size 10",
            {"output_size": [10], "output_padding": [1]},
        ),
        (
            "--dims 2 --grad weight --input-size 10x12 --kernel-size '(3, 2)' --stride 3,4",
            {"output_size": [3, 3], "weight_crop": [1, 2]},
        ),
        (
            "--dims 2 --grad bias --input-size 8 --kernel-size 3 --padding '[(3, 0), 1]'",
            {"output_size": [9, 8], "pad_before": [3, 1], "pad_after": [0, 1]},
        ),
        (
            "--dims 2 --input-size 8 --kernel-size 3 --padding 2x0",
            {"pad_before": [2, 0], "pad_after": [2, 0]},
        ),
        (
            "--dims 1 --input-size 8 --kernel-size 3 --stride 2 --padding same_lower",
            {"output_size": [4], "pad_before": [1], "pad_after": [0]},
        ),
        (
            "--dims 1 --transposed --input-size 4 --kernel-size 1 --stride 3 --padding same",
            {"output_size": [12], "output_padding": [2]},
        ),
        (
            "--dims 1 --transposed --input-size 4 --kernel-size 2 --dilation 3 --output-padding 2",
            {"output_size": [9], "input_crop": [2]},
        ),
    ],
)
def test_values(line, expected):
    values = json.loads(shown(f"{line} --format json"))["values"]
    assert {name: values[name] for name in expected} == expected


def test_json_expressions_read_back():
    line = "--dims 1 --grad double --input-size 11 --kernel-size 3 --stride 3 --format json"
    data = json.loads(shown(line))
    numbers = {name: row[0] for name, row in data["values"].items()}
    for name in ("output_size", "output_padding", "weight_crop"):
        assert sympy.sympify(data["relations"][name]["expression"]).subs(numbers) == numbers[name]
    assert list(data["results"]) == ["double_input", "double_weight", "double_grad_output"]
    assert json.loads(shown("--dims 3 --format json"))["values"] == {}


def test_text_shows_the_steps_the_call_and_the_picture():
    text = shown("--dims 2 --input-size 9,6 --kernel-size 3 --stride 2 --draw --axis 1")
    for part in ("half-open interval", "F.conv_transpose2d(", "output_padding=(0, 1)", "left over"):
        assert part in text


def test_only_what_was_asked_for_is_shown():
    assert len(shown("--dims 2 --transposed --input-size 16 --kernel-size 3").splitlines()) < 80
    assert "_source" not in shown("--dims 1")
    assert "grad_input" not in shown("--dims 1 --winograd")
    mode = shown("--dims 1 --padding-mode Replicate")
    assert "if i > size - 1: size - 1" in mode and "reflect" not in mode


def test_a_padding_name_needs_no_numbers():
    assert "same_padding = Max(0," in shown("--dims 1 --padding same")


def test_latex_escapes_its_prose():
    body = shown("--dims 2 --grad double --winograd --padding same --format latex")
    prose = [line for line in body.splitlines() if line[:1].isalpha() and "=" not in line]
    assert prose
    assert not any("_" in line.replace(r"\_", "") for line in prose)
    assert body.count(r"\begin{") == body.count(r"\end{")
    assert r"\left\lfloor" in body


def test_winograd():
    text = shown("--dims 1 --winograd")
    assert "Winograd F(4, 3)" in text
    assert "y_3 = w_0*x_3 + w_1*x_4 + w_2*x_5" in text
    data = json.loads(shown("--dims 2 --tile 2 --kernel-size 3x5 --format json"))["winograd"]
    assert [(entry["outputs"], entry["taps"]) for entry in data] == [(2, 3), (2, 5)]


def test_fft():
    text = shown("--dims 1 --radix 3")
    assert "The FFT butterfly of radix 3" in text
    assert "y2 - y[2] = 0" in text
    assert "--radix is 17" in run("--dims 1 --radix 17").output


def test_the_printed_butterflies_are_the_fourier_transform():
    butterflies = json.loads(shown("--dims 2 --fft --format json"))["fft"]
    assert [fly["radix"] for fly in butterflies] == [2, 3, 4, 5, 6, 8, 16]
    for fly in butterflies:
        radix = fly["radix"]
        a, b = np.random.default_rng(radix).standard_normal((2, radix))
        values = {"I": 1j, "pi": np.pi, "cos": np.cos}
        values |= {f"a{j}": a[j] for j in range(radix)} | {f"b{j}": b[j] for j in range(radix)}
        for name, expression in fly["steps"].items():
            values[name] = eval(expression, values)
        outputs = [values[f"y{k}"] for k in range(radix)]
        np.testing.assert_allclose(outputs, radix * np.fft.ifft(a + 1j * b), atol=1e-13)
        assert fly["proof"] == ["0"] * radix


def test_the_proof_finds_a_wrong_butterfly():
    right = fourier.butterfly(5)
    last = replace(right.steps[-1], second=right.steps[-1].second * -1)
    assert any(fourier.residuals(replace(right, steps=(*right.steps[:-1], last))))


SIZES = "--input-size 8 --kernel-size 3"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "--dims"),
        ("--dims 0", "dims"),
        ("--dims 7", "dims"),
        ("--dims 2 --grad both", "grad"),
        ("--dims 2 --format yaml", "format"),
        ("--dims 2 --format c --fft", "--fft"),
        ("--dims 2 --padding-mode wrap", "circular"),
        ("--dims 2 --input-size 8", "--kernel-size"),
        ("--dims 2 --stride 2", "--input-size"),
        ("--dims 2 --draw", "--input-size"),
        ("--dims 2 --input-size 1,2,3 --kernel-size 1", "--input-size"),
        ("--dims 2 --input-size 2 --kernel-size 3", "kernel"),
        (f"--dims 2 {SIZES} --stride 0", "--stride"),
        (f"--dims 2 {SIZES} --dilation 2147483648", "--dilation"),
        (f"--dims 2 {SIZES} --output-size 7", "(6, 6)"),
        (f"--dims 2 {SIZES} --output-padding 1", "transposed"),
        (f"--dims 2 {SIZES} --transposed --output-size 11", "output_size"),
        (f"--dims 2 {SIZES} --draw --axis 2", "--axis"),
        (f"--dims 1 {SIZES} --padding '(3, 0)'", "[(3, 0)]"),
        (f"--dims 2 {SIZES} --padding '(3,0)' '(1,1)'", "[(2, 0), (1, 1)]"),
        (f"--dims 2 {SIZES} --padding -1", "padding"),
        (f"--dims 2 {SIZES} --padding ''", "padding"),
        (f"--dims 2 {SIZES} --padding 1.5,2", "padding"),
        (f"--dims 2 {SIZES} --padding '[(1,2,3),1]'", "padding"),
        (f"--dims 2 {SIZES} --padding '[((1,2),3),1]'", "padding"),
        (f"--dims 2 {SIZES} --padding '[(1,'", "padding"),
        (f"--dims 2 {SIZES} --padding '{{[],1}}'", "padding"),
        ("--dims 2 --padding wide", "same_lower"),
        ("--dims 2 --padding causal --transposed", "k - stride"),
        ("--dims 2 --winograd --kernel-size 31", "F(2, 31)"),
        ("--dims 2 --tile 99999 --kernel-size 1", "--tile"),
    ],
)
def test_a_mistake_exits_with_2_and_names_itself(line, named):
    result = run(line)
    assert result.exit_code == 2
    assert named in result.output


def test_the_tour_runs(capsys):
    tour = Path(__file__).parents[2] / "examples" / "formulas_tour.py"
    runpy.run_path(str(tour), run_name="__main__")
    assert "output_padding=1" in capsys.readouterr().out


def test_the_padding_modes_are_shown_and_are_numpy_s():
    assert "symmetric_source" in shown("--dims 1 --all")
    modes = json.loads(shown("--dims 1 --format json"))["padding_modes"]
    assert modes.keys() == NUMPY_MODES.keys()
    for mode, claim in modes.items():
        source = sympy.sympify(claim["expression"], {"size": sympy.Symbol("size")})
        found = [source.subs({"i": i, "size": 3}) for i in range(-8, 11)]
        assert found == np.pad(np.arange(3), 8, NUMPY_MODES[mode]).tolist()
