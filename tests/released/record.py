"""What a release promised, as data. Run under that release, this script writes `files/`.

git worktree add ../release b740fc9
PYTHONPATH=../release CONVGEN_ISA=avx2 python tests/released/record.py
"""

import importlib
import inspect
import io
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
import typer.main

import convgen
import convgen.cli
import convgen.torch
from convgen.layer_files.reader import read_layers

FILES = Path(__file__).with_name("files")
OPTIONS = {"stride": 2, "padding": "same", "transposed": True, "padding_mode": "reflect"}
LAYER_KEYS = "name family input weight stride padding dilation output_padding groups transposed"


def operands():
    """An input and a weight of small integers, whose sums are exact."""
    x, w = np.arange(20, dtype="float32") % 7, np.arange(12, dtype="float32") % 5
    return x.reshape(2, 2, 5), w.reshape(2, 2, 3)


def signatures():
    """The parameters of each public function, class and method, as (name, kind, default)."""
    found = {}
    for module in (convgen, convgen.grad, convgen.torch):
        for name in module.__all__:
            value = found[f"{module.__name__}.{name}"] = getattr(module, name)
            if value is convgen.Conv:
                found |= {f"Conv.{n}": getattr(value, n) for n in dir(value) if n[0] != "_"}
    return {
        name: [
            [parameter.name, parameter.kind.name, repr(parameter.default)]
            for parameter in (
                inspect.signature(value).parameters if callable(value) else {}
            ).values()
        ]
        for name, value in found.items()
    }


def flags():
    """The spellings of each command's flags."""
    commands = typer.main.get_command(convgen.cli.app).commands
    return {
        name: [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        for name, command in commands.items()
    }


def layers():
    """What is read from each layer file."""
    return {
        path.name: [
            [getattr(layer, key) for key in LAYER_KEYS.split()] for layer in read_layers(path)
        ]
        for path in sorted((FILES / "layers").iterdir())
    }


def build_module(out, *more):
    """Build the module `old`, and return its folder."""
    command = [sys.executable, "-m", "convgen", "build", "--dims", "1", "--name", "old", *more]
    subprocess.run([*command, "--out", out], check=True, cwd=out)
    return Path(out, "old")


def run_program(folder, out):
    """What `program.c` prints, compiled with the recorded header and run on a module's library."""
    paths = (f"-I{FILES}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lold")
    subprocess.run(["cc", FILES.with_name("program.c"), *paths], check=True, cwd=out)
    return subprocess.run([Path(out, "a.out")], check=True, capture_output=True, text=True).stdout


def _write_json(name, fields):
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    (FILES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _record_module():
    with tempfile.TemporaryDirectory() as out:
        folder = build_module(out, "--isa", "sse2")
        for name in ("old.h", "manifest.json"):
            shutil.copy(folder / name, FILES)
        (FILES / "printed.txt").write_text(run_program(folder, out))
        sys.path.insert(0, out)
        old = importlib.import_module("old")
        (FILES / "module.pickle").write_bytes(
            pickle.dumps((old.Conv(**OPTIONS), old.grad.conv1d_bias))
        )


def _record_saved_objects():
    x, w = operands()
    conv = convgen.Conv(**OPTIONS, algorithm="direct", threads=2)
    y = conv.forward(x, w)
    saved = (conv, convgen.grad.conv1d_input, y.tolist(), conv.backward(x, w, y, mask=(0, 0, 0)))
    (FILES / "conv.pickle").write_bytes(pickle.dumps(saved))

    layer = convgen.torch.Conv(2, 2, (3,), **OPTIONS)
    layer.load_state_dict({"weight": torch.from_numpy(w), "bias": torch.zeros(2)})
    torch.save(layer, FILES / "layer.pt")
    traced = io.BytesIO(torch.jit.trace(layer, torch.from_numpy(x)).save_to_buffer())
    with zipfile.ZipFile(traced) as whole, zipfile.ZipFile(FILES / "trace.pt", "w") as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # which holds this machine's paths
                kept.writestr(name, whole.read(name))

    torch.manual_seed(0)
    layer = convgen.torch.Conv(2, 3, (2,), transposed=True)
    torch.nn.utils.parametrizations.spectral_norm(layer).eval()
    torch.save((layer.state_dict(), layer.weight.detach()), FILES / "normalised.pt")


if __name__ == "__main__":
    for describe in (signatures, flags, layers):
        _write_json(f"{describe.__name__}.json", describe())
    _record_module()
    _record_saved_objects()
