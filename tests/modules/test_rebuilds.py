"""A module that is rebuilt and imported again runs its new library, in the same process."""

import importlib
import json
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from convgen.cli import app


def build(folder, name, *flags):
    flags = ("--name", name, "--out", str(folder), "--grad", "bias", "--isa", "portable", *flags)
    result = CliRunner().invoke(app, ["build", *flags])
    assert result.exit_code == 0, result.output


def forget(name):
    for key in [key for key in sys.modules if key.partition(".")[0] == name]:
        del sys.modules[key]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    forget("again")


def test_known_layers(folder):
    layers = []
    for length in (5, 7):
        file = folder / "layers.json"
        file.write_text(json.dumps([{"name": "a", "input": [1, 1, length], "weight": [1, 1, 1]}]))
        build(folder, "again", "--layers", str(file))
        forget("again")
        layers.append(importlib.import_module("again").layers["a"])
    sums = [layer.grad_bias(np.ones(layer.output_shape, "float32")).item() for layer in layers]
    assert sums == [5, 7]


def test_a_general_module_that_is_reloaded(folder):
    build(folder, "again", "--dims", "1", "--no-transposed")
    module = importlib.import_module("again")
    assert module.grad.conv1d_bias(np.ones((1, 1, 5), "float32")).item() == 5
    build(folder, "again", "--dims", "1", "--no-transposed", "--dtype", "float64")
    assert importlib.reload(module).grad.conv1d_bias(np.ones((1, 1, 7))).item() == 7
