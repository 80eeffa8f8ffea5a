"""`convgen build --layers FILE --target cuda`, and that module as its user meets it."""

import importlib
import json
import sys

import numpy as np
import pytest
import stand_ins
import torch
from support import Case, Reference, assert_close, in_order
from typer.testing import CliRunner

from convgen.cli import app
from convgen.compiler.toolchain import nvcc

CASES = {
    "dense": Case((2, 32, 9, 8), (48, 32, 3, 3), stride=2, padding=1),
    "depthwise up": Case((2, 6, 11), (6, 1, 4), 2, 1, groups=6, transposed=True),
}


def build(folder, name, *flags):
    entries = [
        {"name": key, "input": case.input, "weight": case.weight, **case.options}
        for key, case in CASES.items()
    ]
    (file := folder / f"{name}.json").write_text(json.dumps(entries))
    flags = ("--layers", str(file), "--target", "cuda", "--out", str(folder), *flags)
    result = CliRunner().invoke(app, ["build", *flags])
    assert result.exit_code == 0, result.output
    return folder / name


def imported(folder):
    sys.path.insert(0, str(folder.parent))
    try:
        return importlib.import_module(folder.name)
    finally:
        sys.path.remove(str(folder.parent))


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return imported(build(tmp_path_factory.mktemp("cuda"), "known_emulated", "--emulate"))


def check(layers, up=np.asarray, down=np.asarray):
    for name, case in CASES.items():
        layer, reference, (x, w, b, g) = layers[name], Reference(case), case.arrays()
        exact = reference.grad_input(w, g), reference.grad_weight(x, g), reference.grad_bias(g)
        for last in (False, False, True):  # the second time takes the quick way
            xs, ws, gs = (up(in_order(array, last)) for array in (x, w, g))
            assert_close(down(layer.forward(xs, ws, up(b))), reference.forward(x, w, b))
            assert_close(down(layer.forward(xs, ws)), reference.forward(x, w))
            for result, expected in zip(layer.backward(xs, ws, gs), exact, strict=True):
                assert_close(down(result), expected)
        assert layer.grad_weight(xs, gs, out=ws, accumulate=True) is ws
        assert_close(down(ws), exact[1] + w)


def test_every_pass_in_the_emulator(module):
    check(module.layers)


def test_every_pass_on_tensors(module, monkeypatch):
    stand_ins.Devices().stand_in_for_torch(monkeypatch)
    gpu = sys.modules["known_emulated._runtime.gpu.layers"]
    real = gpu.device_of
    monkeypatch.setattr(gpu, "device_of", lambda named, *_: real(named, None, False))
    check(
        module.layers,
        lambda array: torch.from_numpy(array).as_subclass(stand_ins.Tensor),
        lambda tensor: tensor.as_subclass(torch.Tensor).numpy(),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("order", ["first", "last"])
def test_every_pass_on_a_gpu(tmp_path, order):
    folder = build(tmp_path, f"known_{order}", "--order", order, "--arch", *nvcc.present_archs())
    check(imported(folder).layers, lambda a: torch.from_numpy(a).cuda(), lambda t: t.cpu().numpy())


def test_an_operand_off_a_16_byte_boundary_is_copied(module):
    case, layer = CASES["dense"], module.layers["dense"]
    x, _, _, g = case.arrays()
    expected = layer.grad_weight(x, g)
    shifted = np.empty(g.size + 1, g.dtype)[1:].reshape(g.shape)
    shifted[...] = g
    assert np.array_equal(layer.grad_weight(x, shifted), expected)


def test_another_shape_is_refused_by_name(module):
    x, w, _, _ = CASES["dense"].arrays()
    with pytest.raises(ValueError, match=r"input has the shape \(1, 32, 9, 8\).*'dense'"):
        module.layers["dense"].forward(x[:1], w)


def test_a_pass_is_one_short_source_with_no_planner_and_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    source = build(tmp_path, "bare", "--grad", "input", "--source-only") / "src"
    units = list(source.glob("*.cu"))
    assert len(units) == len(CASES) and all(it.read_text().count("\n") < 250 for it in units)
    assert (
        not (source / "plan").exists() and "mma" not in (source / "kernels/device.cuh").read_text()
    )
