"""The states that the release saved load, whatever trains now."""

import importlib

import numpy as np
import pytest
from record_states import MODELS, STATES, X, step, write_model
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import host
from convgen.network.frontends.onnx import lowering, model
from convgen.network.module import state


@pytest.mark.parametrize("name", MODELS)
def test_every_weight_is_read(name, tmp_path):
    source = model.read(write_model(name, tmp_path))
    recorded = dict(np.load(STATES / f"{name}.npz"))
    del recorded["output"], recorded["later"]
    named = [key for key in ("gate", "by", "mean") if key in source.stored]
    for train, freeze in ((["*"], []), (["*", *named], []), (["*"], ["*"])):
        layout = lowering.lower(source, (), train, freeze=freeze, input_grad=True).state
        found = state.read(layout, (STATES / f"{name}.state").read_bytes())
        assert found.keys() >= recorded.keys()
        for key, array in found.items():
            assert np.array_equal(array, recorded.get(key, source.stored[key])), key


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("mixed", ["--train", "*", "gate"]),
        pytest.param("plain", [], marks=pytest.mark.slow),
        pytest.param("scalars", ["--freeze", "gate", "by"], marks=pytest.mark.slow),
        pytest.param("masks", ["--freeze", "mask", "mean"], marks=pytest.mark.slow),
        pytest.param("frozen_norm", ["--freeze", "m"], marks=pytest.mark.slow),
        pytest.param("constants", [], marks=pytest.mark.slow),
    ],
)
def test_a_module_goes_on_from_it(name, flags, tmp_path, monkeypatch):
    flags = ["--model", write_model(name, tmp_path), "--out", tmp_path, *flags]
    flags += ["--name", f"released_{name}", "--isa", host.best_isa().name]
    result = CliRunner().invoke(app, ["build", *map(str, flags)])
    assert result.exit_code == 0, result.output
    monkeypatch.syspath_prepend(tmp_path)
    net = importlib.import_module(f"released_{name}").Network()
    step(net)  # which moves the weights that the file does not hold, too
    net.load(STATES / f"{name}.state")
    recorded = np.load(STATES / f"{name}.npz")
    np.testing.assert_allclose(net.forward(X, training=False), recorded["output"], 1e-5, 1e-6)
    if name in ("plain", "scalars", "frozen_norm"):  # the same tensors train, so AdamW resumes
        step(net)
        np.testing.assert_allclose(net.forward(X), recorded["later"], 1e-4, 1e-5)
