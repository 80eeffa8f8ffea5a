"""A module for known layers whose plans name the FFT."""

import json

import numpy as np
import pytest
from known import imported
from support import Case
from typer.testing import CliRunner

import convgen
from convgen.cli import app
from convgen.compiler.toolchain import host

CASES = {
    "filter": Case((2, 1, 30_000), (3, 1, 2001), padding=1000),
    "reverb": Case((1, 1, 30_000), (1, 1, 3001), padding="causal"),
}


@pytest.mark.slow
def test_the_bits_are_those_of_the_general_library(tmp_path):
    entries = [
        {"name": name, "input": case.input, "weight": case.weight, "padding": case.padding}
        for name, case in CASES.items()
    ]
    (tmp_path / "long.json").write_text(json.dumps(entries))
    flags = ["--layers", tmp_path / "long.json", "--out", tmp_path, "--isa", host.best_isa().name]
    result = CliRunner().invoke(app, ["build", *map(str, flags)])
    assert result.exit_code == 0, result.output
    layers = imported(tmp_path / "long").layers
    for name, case in CASES.items():
        conv, (x, w, bias, g) = convgen.Conv(**case.options), case.arrays()
        assert {it.algorithm for it in conv.explain(x.shape, w.shape).passes.values()} >= {"fft"}
        x[..., 9000:20_000] = 0
        for spoiler in (1, np.nan):
            g[0, 0, 77] = spoiler
            results = (layers[name].forward(x, w, bias), *layers[name].backward(x, w, g))
            expected = (conv.forward(x, w, bias), *conv.backward(x, w, g))
            for ours, general in zip(results, expected, strict=True):
                np.testing.assert_array_equal(ours, general)
