"""Saved states of networks. Run under the release, this script writes `files/states/`.

git worktree add ../release 4cb1174
PYTHONPATH=../release python tests/released/record_states.py
"""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

STATES = Path(__file__).with_name("files") / "states"
X = np.sin(np.arange(24, dtype=np.float32)).reshape(4, 2, 3)

_PORTS = "(float[4, 2, 3] x) => (float[4, 2, 3] y)"
_HEAD = f'<ir_version: 10, opset_import: ["": 17, "my": 1]> net {_PORTS}'
_CONV = "float[2, 2, 1] w = {1, 2, -1, 0.5}, float[2] b = {0.1, -0.2}"
_NORM = "float[2] s = {2, 3}, float[2] t = {1, -1}, float[2] m = {0.3, 0.4}, float[2] v = {2, 5}"
_MATRIX = "float[3, 3] {1, 2, 3, -4, 5, 6, 7, 8, -9}"

MODELS = {
    "plain": f"""{_HEAD} <{_CONV}, {_NORM}> {{
        h = Conv(x, w, b)
        y, new_m, new_v = BatchNormalization<training_mode = 1>(h, s, t, m, v)
    }}""",
    "scalars": f"""{_HEAD} <float gate = {{0.5}}, {_CONV}, float[1] by = {{4}}> {{
        h = Conv(x, w, b)  g = Mul(h, gate)  y = Div(g, by)
    }}""",
    "masks": f"""{_HEAD} <{_CONV}, float[3] mask = {{1, 0, 1}}, float[3] mean = {{1, 2, 3}}> {{
        c = Sub(x, mean)  h = Conv(c, w, b)  y = Mul(h, mask)
    }}""",
    "frozen_norm": f"""{_HEAD} <{_NORM}, {_CONV}> {{
        h = Conv(x, w, b)  y = BatchNormalization(h, s, t, m, v)
    }}""",
    "constants": f"""{_HEAD} {{ fc = Constant<value = {_MATRIX}>()  y = MatMul(x, fc) }}""",
    "mixed": f"""{_HEAD}
    <float gate = {{0.5}}, {_NORM}, bool c = {{1}}, float[3] last = {{1, 2, 3}}> {{
        fc = Constant<value = {_MATRIX}>()
        h = MatMul(x, fc)  n = BatchNormalization(h, s, t, m, v)  g = Mul(n, gate)
        i = If(c) <
            then_branch = a () => (float[4, 2, 3] z)
                <float[1] slope = {{0.2}}> {{ z = PRelu(g, slope) }},
            else_branch = b () => (float[4, 2, 3] z) {{ z = Neg(g) }}
        >
        l = my.Shift(i)  y = Mul(l, last)
    }}
    <domain: "my", opset_import: ["": 17]>
    Shift<k: float = 0.5>(x) => (y) {{ a = Abs(x)  y = LeakyRelu<alpha: float = @k>(a) }}""",
}


def write_model(name, folder):
    onnx.save(onnx.parser.parse_model(MODELS[name]), path := Path(folder, f"{name}.onnx"))
    return path


def step(net):
    net.backward(np.cos(net.forward(X)))
    net.step(0.01, "adamw")


def record(folder):
    """Each network's state after two steps, its weights and outputs then, and one step later."""
    sys.path.insert(0, folder)
    for name in MODELS:
        flags = "--model", write_model(name, folder), "--out", folder, "--isa", "avx2"
        subprocess.run([sys.executable, "-m", "convgen", "build", *flags], cwd=folder, check=True)
        importlib.invalidate_caches()
        net = importlib.import_module(name).Network()
        step(net), step(net)
        net.save(STATES / f"{name}.state")
        found = {key: it.copy() for key, it in (*net.parameters.items(), *net.statistics.items())}
        found["output"] = net.forward(X, training=False)
        step(net)
        # In training, where a bias before a normalisation cancels. AdamW moves that by mere noise.
        np.savez(STATES / f"{name}.npz", **found, later=net.forward(X))


if __name__ == "__main__":
    STATES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        record(scratch)
