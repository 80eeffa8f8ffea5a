"""What worked at the last release still does. `record.py` made the files under that release."""

import importlib
import json
import pickle
import shutil
import sys

import pytest
import record
import torch
from record import FILES, OPTIONS, operands

import convgen
import convgen.torch
from convgen.compiler.toolchain import host


def then_and_now(describe):
    """Each recorded entry's name, its value then, and its value now."""
    now = json.loads(json.dumps(describe()))
    then = json.loads((FILES / f"{describe.__name__}.json").read_text())
    assert then and not then.keys() - now.keys()
    return [(name, value, now[name]) for name, value in then.items()]


def unpickled(name):
    return pickle.loads((FILES / name).read_bytes())


def test_calls_keep_their_meaning():
    for name, then, now in then_and_now(record.signatures):
        by_place = [parameter for parameter in then if parameter[1] != "KEYWORD_ONLY"]
        assert now[: len(by_place)] == by_place, name
        added = [parameter for parameter in now if parameter not in then]
        assert len(now) == len(then) + len(added), name
        assert not any("empty" in default for *_, default in added), name


def test_commands_keep_their_flags():
    for name, then, now in then_and_now(record.flags):
        assert set(then) <= set(now), name


def test_layer_files_give_the_same_layers():
    for name, then, now in then_and_now(record.layers):
        assert then == now, name


def test_pickles_load():
    conv, function, output, gradients = unpickled("conv.pickle")
    assert repr(conv) == repr(convgen.Conv(**OPTIONS, algorithm="direct", threads=2))
    assert conv.forward(*operands()).tolist() == output
    assert function is convgen.grad.conv1d_input
    assert gradients._asdict() == {"input": None, "weight": None, "bias": None}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("file", ["layer.pt", "trace.pt"])
def test_saved_torch_modules_run_and_train(file):
    path = FILES / file
    layer = torch.jit.load(path) if file == "trace.pt" else torch.load(path, weights_only=False)
    (x, w), (conv, _, output, _) = operands(), unpickled("conv.pickle")
    y = layer(torch.from_numpy(x))
    y.backward(y.detach())
    assert y.tolist() == output
    assert layer.weight.grad.tolist() == conv.grad_weight(x, w.shape, y.detach().numpy()).tolist()


def test_a_checkpoint_that_was_normalised_over_the_first_axis_loads_with_that_axis():
    state, weight = torch.load(FILES / "normalised.pt")
    layer = convgen.torch.Conv(2, 3, (2,), transposed=True)
    torch.nn.utils.parametrizations.spectral_norm(layer, dim=0).eval().load_state_dict(state)
    torch.testing.assert_close(layer.weight, weight)


@pytest.fixture(scope="module")
def manifest():
    return json.loads((FILES / "manifest.json").read_text())


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory, manifest):
    """Today's module, built over a folder that has the released one's files and a user's."""
    folder = tmp_path_factory.mktemp("rebuilt") / "old"
    for name in (*manifest["files"], "src/mine.c"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("earlier")
    shutil.copy(FILES / "manifest.json", folder)
    return record.build_module(folder.parent, "--isa", host.runnable_isas()[-1].name)


def test_a_released_module_is_replaced_whole(rebuilt):
    files = [path for path in rebuilt.rglob("*") if path.is_file()]
    assert [path.name for path in files if path.read_bytes() == b"earlier"] == ["mine.c"]


def test_the_manifest_keeps_its_fields(rebuilt, manifest):
    now = json.loads((rebuilt / "manifest.json").read_text())
    assert now | manifest == now | {name: manifest[name] for name in ("files", "isas")}


def test_a_program_with_the_released_header(rebuilt, tmp_path):
    assert record.run_program(rebuilt, tmp_path) == (FILES / "printed.txt").read_text()


def test_a_modules_pickles_load(rebuilt, monkeypatch):
    monkeypatch.syspath_prepend(rebuilt.parent)
    conv, function = unpickled("module.pickle")
    assert conv.forward(*operands()).tolist() == unpickled("conv.pickle")[2]
    assert function is importlib.import_module("old.grad").conv1d_bias
    for name in [name for name in sys.modules if name.partition(".")[0] == "old"]:
        del sys.modules[name]
