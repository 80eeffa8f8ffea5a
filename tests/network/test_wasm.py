"""`--target wasm`: in Node against the native module, and the example's page in a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import small_networks
import torch
from app_support import built, tagger, tagger_inputs
from network_support import disturbed, export, imported, program
from typer.testing import CliRunner

from convgen.cli import app
from convgen.network.module.build import Options

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

_PRELUDE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import {Network} from "./net.mjs";
const given = JSON.parse(fs.readFileSync(0)), found = {};
const floats = (values) => Float32Array.from(values);
const net = await Network.create();
"""
_REPLY = """
console.log(JSON.stringify(found, (_, value) => (ArrayBuffer.isView(value) ? [...value] : value)));
"""


def shipped(network, folder):
    """A folder with the two files that an app needs, and no others."""
    module = built(network, folder, "net", target="wasm")
    (app_folder := folder / "my app #1").mkdir()
    for name in ("net.mjs", "net.wasm"):
        shutil.copy(module / name, app_folder)
    return app_folder


def node(folder, script, **given):
    """What a script leaves in `found`."""
    (folder / "test.mjs").write_text(_PRELUDE + script + _REPLY)
    text = json.dumps(given, default=lambda array: array.ravel().tolist())
    done = subprocess.run(
        ["node", "test.mjs"], cwd=folder, input=text, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_close(found, wanted, tolerance=1e-5):
    assert found.keys() == wanted.keys()
    scale = max(np.abs(array).max() for array in wanted.values())
    for name, array in wanted.items():
        np.testing.assert_allclose(found[name], np.ravel(array), 0, tolerance * scale, err_msg=name)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wasm")
    return shipped(tagger(), folder), imported(built(tagger(), folder)).Network


@pytest.mark.parametrize("batch", [4, 3])
def test_training_and_its_state_agree_with_the_native_module(pair, batch):
    folder, net, inputs = pair[0], pair[1](), tagger_inputs(batch)
    net.step(0.1, "adamw")
    net.save(folder / "before.state")
    script = """
const state = fs.readFileSync("before.state"), wasm = fs.readFileSync("net.wasm");
const other = await Network.create({state, wasm});
const [tokens, mask, domain, targets] = given.inputs;
const inputs = [BigInt64Array.from(tokens, BigInt), mask, Int32Array.from(domain), floats(targets)];
found.outputs = other.forward(...inputs);
found.grad = other.backward();
other.backward(0.5, null, {accumulate: true});
found.gradients = structuredClone(other.gradients);
found.norm = other.step(0.1, "adamw", {betas: [0.8, 0.9], max_norm: 0.01});
found.evaluated = other.forward(inputs, {training: false});
fs.writeFileSync("after.state", other.save_bytes());
assert.notDeepEqual(other.parameters.conv, net.parameters.conv);
"""
    found = node(folder, script, inputs=inputs)
    assert_close(dict(enumerate(found["outputs"])), dict(enumerate(net.forward(*inputs))))
    assert found["grad"][:3] == [None] * 3
    assert_close({"targets": found["grad"][3]}, {"targets": net.backward()[3]})
    net.backward(0.5, None, accumulate=True)
    assert_close(found["gradients"], dict(net.gradients))
    assert found["norm"] == pytest.approx(net.step(0.1, "adamw", betas=(0.8, 0.9), max_norm=0.01))
    (resumed := pair[1]()).load(folder / "after.state")
    for each in (net, resumed):
        wanted = each.forward(*inputs, training=False)
        assert_close(dict(enumerate(found["evaluated"])), dict(enumerate(wanted)))


def test_the_losses_agree_with_the_native_module(pair):
    net, values, targets = pair[1](), tagger_inputs()[3], tagger_inputs(seed=2)[3]
    labels = np.arange(24).reshape(4, 6) % 5
    names = ["mean_squared_error", "mean_absolute_error"]
    names += ["binary_cross_entropy", "binary_cross_entropy_with_logits"]
    script = """
for (const name of given.names)
  found[name] = net[name](floats(given.values), floats(given.targets));
found.cross_entropy = net.cross_entropy(floats(given.values), given.labels);
"""
    found = node(pair[0], script, names=names, values=values, targets=targets, labels=labels)
    for name in (*names, "cross_entropy"):
        loss, grad = getattr(net, name)(values, labels if name == "cross_entropy" else targets)
        assert found[name][0] == pytest.approx(loss)
        assert_close({name: found[name][1]}, {name: grad})


def test_mistakes(pair):
    script = """
const [tokens, mask, domain] = given.inputs, targets = floats(given.inputs[3]);
const before = net.save_bytes(), changed = (value) => [value, ...tokens.slice(1)];
for (const [call, message] of [
  [() => net.backward(), /no forward pass/],
  [() => net.forward(tokens), /one for each input: "tokens", "mask"/],
  [() => net.forward(changed(11), mask, domain, targets), /out of its range/],
  [() => net.forward(changed(2n ** 32n), mask, domain, targets), /"tokens" holds 4294967296/],
  [() => net.forward(changed(0.5), mask, domain, targets), /"tokens" holds 0.5/],
  [() => net.forward(tokens, mask, domain, Float64Array.from(targets)), /give a Float32Array/],
  [() => net.forward(tokens.slice(6), mask, domain, targets), /"mask" has 24 numbers.* needs 18/],
  [() => net.step(0.1, {weightDecay: 1}), /no option weightDecay/],
  [() => net.step(NaN), /lr is NaN/],
  [() => net.step(0.1, "adam"), /adamw/],
  [() => net.cross_entropy(targets, Array(24).fill(5)), /label/],
  [() => net.cross_entropy(targets, Array(23).fill(0)), /120 numbers and labels 23/],
  [() => net.mean_squared_error(...Array(2).fill(new Float32Array(1e6))), /more than any output/],
  [() => net.load_bytes(before.subarray(0, 100)), /damaged/],
  [() => net.load_bytes(new Uint8Array(1e7)), /not a saved network/],
  [() => net.load_bytes("net.state"), /Uint8Array/],
  [() => { net.gradients.offsets[1] = NaN; net.step(0.1); }, /"offsets" is NaN/],
]) assert.throws(call, message);
assert.deepEqual(net.save_bytes(), before);
net.forward(tokens, mask, domain, targets);
net.forward(tokens, mask, domain, targets, {training: false});
assert.throws(() => net.backward(), /earlier forward pass/);
await assert.rejects(Network.create({seed: -1}), /seed is -1/);
"""
    node(pair[0], script, inputs=tagger_inputs())


@pytest.mark.parametrize(
    "options", [{"isa": ["sse2"]}, {"threads": 2}], ids=lambda options: next(iter(options))
)
def test_options_that_do_not_apply(options, tmp_path):
    with pytest.raises(ValueError, match="--target wasm"):
        Options("net", tmp_path, "wasm", **options)


@pytest.mark.slow
def test_make_builds_the_same_file_from_the_sources(pair, tmp_path):
    module = built(tagger(), tmp_path, "net", target="wasm", source_only=True)
    subprocess.run(["make", f"CC={sys.executable} -m ziglang cc"], cwd=module, check=True)
    assert (module / "net.wasm").read_bytes() == (pair[0] / "net.wasm").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"), [("mobilenet", (3, 3, 24, 24)), ("resnet", (8, 3, 96, 96))]
)
def test_real_layers_agree_with_the_native_module(name, shape, tmp_path):
    torch.manual_seed(0)
    model, x = disturbed(getattr(small_networks, name)()), torch.randn(shape).numpy()
    network = program(export(model, [torch.tensor(x)], tmp_path / "net.onnx"))
    script = """
found.y = net.forward(floats(given.x));
found.x = net.backward(found.y);
Object.assign(found, {gradients: net.gradients, statistics: net.statistics});
"""
    found = node(shipped(network, tmp_path), script, x=x)
    net = imported(built(network, tmp_path)).Network()
    y = net.forward(x)
    assert_close({"y": found["y"]}, {"y": y})
    assert_close({"x": found["x"]}, {"x": net.backward(y)}, 1e-4)
    assert_close(found["gradients"], dict(net.gradients), 1e-4)
    assert_close(found["statistics"], dict(net.statistics))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_learns_the_digits(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "train_digits.py"], cwd=tmp_path, check=True)
    flags = ["--model", tmp_path / "generated/digits.onnx", "--input-shape", "32,1,8,8"]
    flags += ["--name", "digits_web", "--target", "wasm", "--out", tmp_path / "generated"]
    result = CliRunner().invoke(app, ["build", *map(str, flags)])
    assert "digits_web.mjs" in result.output, result.output
    shutil.copytree(EXAMPLES, tmp_path / "examples")

    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--dump-dom", f"--screenshot={tmp_path / 'page.png'}", "--window-size=800,800"]
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/examples/train_digits.html"
        command += ["--virtual-time-budget=100000", url]
        page = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
        server.shutdown()
    said = re.search(r'role="status">([^<]*)', page)[1]
    assert said.startswith("Epoch 20 of 20"), said
    assert float(re.search(r"([\d.]+)%", said)[1]) > 90
    heights = [float(it) for it in re.findall(r",([\d.]+)", re.search('points="(.*?)"', page)[1])]
    assert np.mean(heights[-10:]) > heights[0] + 50  # the loss has fallen tenfold
