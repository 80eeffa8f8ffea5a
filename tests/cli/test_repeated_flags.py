"""No command drops the value of a repeated flag in silence."""

import json

import pytest
import typer
from typer.testing import CliRunner

from convgen.cli import app

COMMANDS = typer.main.get_command(app).commands
SINGLE_VALUED = [
    (name, option.opts[0])
    for name, command in COMMANDS.items()
    for option in command.params
    if option.opts[0].startswith("--") and not (option.multiple or option.is_flag)
]
REQUIRED = {"build": ["--dims"], "formulas": ["--dims"], "export": ["--model", "--state", "--out"]}
CHOICES = {
    "--order": ("first", "last"),
    "--pass": ("input", "weight"),
    "--target": ("cpu", "cuda"),
    "--dtype": ("float32", "float64"),
    "--data": ("normal", "relu"),
    "--algorithm": ("auto", "direct"),
    "--statistic": ("median", "min"),
    "--tests": (".", ".."),
}


def run(line):
    return CliRunner().invoke(app, line.split())


@pytest.mark.parametrize(("name", "flag"), SINGLE_VALUED)
def test_two_values_are_refused_or_warned_of(name, flag, capsys):
    first, second = CHOICES.get(flag, ("3", "5"))
    needed = [f"{other}=2" for other in REQUIRED.get(name, ()) if other != flag]
    try:
        COMMANDS[name].make_context(name, [*needed, flag, first, f"{flag}={second}"])
        said = capsys.readouterr().err
    except Exception as refusal:
        said = str(refusal)
    assert f"{flag} {first}" in said and f"{flag} {second}" in said


@pytest.mark.parametrize("command", ["build --source-only", "formulas --input-size 9"])
@pytest.mark.parametrize("flag", ["--kernel-size", "--stride", "--dilation"])
def test_a_per_axis_flag_is_given_once(command, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(f"{command} --dims 2 {flag} 3 {flag} 5")
    assert result.exit_code == 2 and f"{flag} 3x5" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_last_of_another_flag_counts():
    wanted = "formulas --dims 1 --format json --input-size 9 --kernel-size 3"
    result = run(f"{wanted.replace('1', '2 --dims 1')} --transposed --no-transposed")
    assert json.loads(result.stdout) == json.loads(run(wanted).stdout)
    assert result.stderr.splitlines() == [
        "Warning: --dims 1 overrides --dims 2",
        "Warning: --no-transposed overrides --transposed",
    ]


def test_the_same_value_twice_is_no_mistake():
    result = run("formulas --dims 2 --dims=2 --input-size 9 --kernel-size 3 5 --kernel-size 3 5")
    assert (result.exit_code, result.stderr) == (0, "")
