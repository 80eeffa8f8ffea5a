"""Layer files, drawn layers, and the work that a layer stands for."""

import json

import numpy as np
import pytest
from support import Case, Reference

import convgen
from convgen.bench import checks, passes
from convgen.bench.layers import STANDARD, our_layers, select
from convgen.bench.random_layers import draw_layers
from convgen.layer_files.layer import Layer, family_of
from convgen.layer_files.reader import read_layers

FAMILIES = ("dense-3", "dense", "transposed", "thin", "depthwise")
LAYER = {"name": "größe", "input": [2, 4, 9, 9], "weight": [6, 4, 3, 3], "stride": 2}


@pytest.fixture
def read(tmp_path):
    def from_content(content):
        path = tmp_path / "layers.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_layers(path)

    return from_content


def test_the_standard_layers_state_the_families_that_would_be_inferred():
    layers = read_layers(STANDARD)
    assert {layer.family for layer in layers} == set(FAMILIES)
    assert [family_of(layer) for layer in layers] == [layer.family for layer in layers]


def test_missing_keys_take_defaults(read):
    (layer,) = read([{"input": [2, 4, 9], "weight": [6, 4, 3], "groups": None}])
    assert (layer.name, layer.family, layer.groups, layer.transposed) == ("layer-1", "thin", 1, 0)
    assert (layer.stride, layer.padding, layer.dilation) == ((1,), (0,), (1,))
    assert layer.output == (2, 6, 7)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
def test_files_read_the_same_however_they_were_saved(read, encoding, newline):
    text = json.dumps([LAYER], indent=1, ensure_ascii=False).replace("\n", newline) + newline
    assert read(text.encode(encoding)) == read([LAYER])


@pytest.mark.parametrize(
    "content",
    [LAYER, {"layers": [LAYER]}, *([LAYER | {"stride": s}] for s in (2.0, "2", [2], [2, 2]))],
)
def test_other_spellings_mean_the_same(read, content):
    assert read(content) == read([LAYER])


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", "line 1.*ends there"),
        (b"// mine\n[]", "found '// mine'.*no comments"),
        (b'[{"input": [1, 2, 3],\n}]', "line [12]"),
        (b'[{"stride": 1, "stride": 2}]', "'stride' twice"),
        (b"\x81\x8d\xff", "cannot read"),
        (json.dumps([LAYER], ensure_ascii=False).encode("cp1252"), "as UTF-8 or UTF-16"),
        (b"[" * 100_000, "cannot read|not JSON"),
        ([], "list of layers"),
        ([3], "layer 1: expected an object"),
        ([LAYER, {"input": [1, 2, 3]}], "layer 2: 'weight' is missing"),
        ([LAYER | {"strides": 2}], r"\(größe\): unknown key 'strides'"),
        ([LAYER | {"input": [2, 4, 9]}], "as many axes"),
        ([LAYER | {"input": [0, 4, 9, 9]}], "positive"),
        ([LAYER | {"stride": 1.5}], "whole numbers, got 1.5"),
        ([LAYER | {"stride": True}], "whole numbers, got true"),
        ([LAYER | {"stride": 0}], "stride"),
        ([LAYER | {"padding": [1, 1, 1]}], "one integer or 2"),
        ([LAYER | {"padding": [1, 0, 1, 0]}], r"\[\[2, 0\], \[2, 0\]\]"),
        ([LAYER | {"padding": [[1, 0, 1], 0]}], "pair"),
        ([LAYER | {"padding": "wide"}], "'wide' must be one of"),
        ([LAYER | {"padding_mode": "wrap"}], "'wrap' must be one of"),
        ([LAYER | {"padding": 1, "padding_mode": "mean"}], "mean.*symmetric"),
        ([LAYER | {"padding": 1, "mode": "reflect"}], "unknown key 'mode'.*padding_mode"),
        ({"layers": [LAYER], "padding": 1}, "'padding'.*in the layer"),
        ([LAYER | {"output_size": 7}], r"must be \(4, 4\)"),
        ([LAYER | {"groups": 3}], "groups"),
        ([LAYER | {"transposed": "no"}], "true or false"),
        ([LAYER | {"output_padding": 1}], "transposed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_file_is_named(read, content, text):
    with pytest.raises(ValueError, match=text):
        read(content)


def test_an_unrelated_key_is_ignored_with_a_note(read, capsys):
    assert read([LAYER | {"remarks": "slow", "name": " größe\0"}] * 2) == read([LAYER] * 2)
    assert capsys.readouterr().err.count("'remarks'") == 1


@pytest.mark.parametrize(
    ("keys", "padding", "output"),
    [
        ({"padding": "same"}, (1, 1), (5, 5)),
        ({"padding": " SAME ", "input": [2, 4, 8, 9]}, ((0, 1), 1), (4, 5)),
        ({"padding": "Same-Lower", "input": [2, 4, 8, 9]}, ((1, 0), 1), (4, 5)),
        ({"padding": "VALID"}, (0, 0), (4, 4)),
        ({"Padding": "Full"}, (2, 2), (6, 6)),
        ({"padding": "causal"}, ((2, 0), (2, 0)), (5, 5)),
        ({"padding": [[4, "0"], 1.0]}, ((4, 0), 1), (6, 5)),
        ({"padding": [[1, 1], [0, 0]]}, (1, 0), (5, 4)),
        ({"padding": "same", "weight": [4, 6, 3, 3], "transposed": True}, ((0, 1),) * 2, (18, 18)),
        ({"output_size": [20, 19], "weight": [4, 6, 3, 3], "transposed": True}, (0, 0), (20, 19)),
    ],
)
def test_every_padding_that_conv_takes(read, keys, padding, output):
    (layer,) = read([LAYER | keys])
    assert (layer.padding, layer.output) == (padding, (2, 6, *output))


@pytest.mark.parametrize("key", ["padding_mode", "paddingMode", "Padding mode"])
def test_a_padding_mode_reaches_conv(read, key):
    (layer,) = read([LAYER | {"padding": 1, key: "Reflect"}])
    assert convgen.Conv(**layer.arguments).padding_mode == "reflect"


@pytest.mark.parametrize(
    "keys",
    [
        {"time": 0.3, "date": "today", "duration": 4, "steps": 100, "height": 9, "bias": True},
        {"output": [2, 6, 5, 5], "output_shape": [5, 5], "out": "results.json"},
        {"kernel": "winograd", "group": "stem", "mode": "train", "type": "Conv2d", "nmae": "x"},
        {"padding_ms": 3, "scratchpad": 4096, "results": {"time": 2, "stride": 2}},
        {"kernel_size": 3, "kernel_shape": [3, 3], "in_channels": 4, "out_channels": 6, "batch": 2},
        {"pads": [1, 1, 1, 1], "pad_h": 1, "auto_pad": "NOTSET", "pad_value": 0, "causal": False},
        {"auto_pad": "SAME_UPPER", "border_mode": "constant", "rate": [1, 1], "strides": None},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_key_that_changes_nothing_is_ignored(read, keys):
    padded = LAYER | {"padding": 1}
    assert read([padded | keys]) == read({"layers": [padded], **keys}) == read([padded])


@pytest.mark.parametrize(
    ("key", "value", "ours"),
    [
        ("pads", [1, 1, 1, 1], "padding"),
        ("pads", "1,1", "padding"),
        ("padLeft", 2, "padding"),
        ("p", 1, "padding"),
        ("_padding", 1, "padding"),
        ("auto_pad", "SAME_UPPER", "padding"),
        ("pading", "same", "padding"),
        ("causal", True, "padding"),
        ("window_strides", [1, 1], "stride"),
        ("stirde", 1, "stride"),
        ("dilation_rate", 2, "dilation"),
        ("feature_group_count", 2, "groups"),
        ("deconv", True, "transposed"),
        ("op", "ConvTranspose", "transposed"),
        ("kernel_size", 5, "weight"),
        ("batch_size", 32, "input"),
        ("output", [2, 6, 5, 5], "output_size"),
    ],
)
def test_a_key_that_would_change_the_geometry_is_refused_wherever_it_is(read, key, value, ours):
    foreign = {key: value}
    for content in (
        [LAYER | foreign],
        [LAYER | {"attrs": foreign}],
        {"layers": [LAYER], **foreign},
    ):
        with pytest.raises(ValueError, match=f"unknown key '{key}'.*with \"{ours}\""):
            read(content)


def test_selection_by_name_part_pattern_and_family():
    def names(*filters):
        return [layer.name for layer in select(our_layers(), *filters)]

    assert names(["mobilenet-dw"], []) == ["mobilenet-dw"]
    assert names(["mobilenet"], ["depthwise"]) == ["mobilenet-dw", "mobilenet-dw-s2"]
    assert names(["unet*-up", "lenet"], []) == ["unet-up", "unet3d-up", "lenet"]
    with pytest.raises(ValueError, match="both"):
        names(["lenet"], ["dense"])


def test_drawn_layers_are_seeded_and_of_every_kind():
    layers = draw_layers(80, seed=1)
    assert layers[:20] == draw_layers(20, seed=1) != draw_layers(20, seed=2)
    assert {layer.family for layer in layers} == set(FAMILIES)
    assert {layer.dims for layer in layers} == {1, 2, 3}


def test_drawn_layers_are_as_untidy_as_real_ones():
    layers = draw_layers(200, seed=1)
    assert any(layer.input[0] == 1 and set(layer.output[2:]) == {1} for layer in layers)
    assert any(1 in layer.input[2:] and set(layer.input[2:]) != {1} for layer in layers)
    assert any(max(layer.weight[2:]) >= 128 for layer in layers)
    assert any(layer.stride[0] >= 16 for layer in layers)
    assert any(layer.input[1] >= 2048 for layer in layers)
    assert any(layer.groups in (3, 5, 7, 13) for layer in layers)


def test_the_cliffs_run_only_when_they_are_asked_for():
    assert our_layers(["dense"]) == read_layers(STANDARD)
    assert {layer.family for layer in our_layers(["cliffs"])} == {*FAMILIES, "cliffs"}


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
@pytest.mark.parametrize("transposed", [False, True])
def test_multiplications_leave_out_the_zeros_of_padding(read, transposed, mode):
    options = {"stride": 2, "dilation": 3, "groups": 2, "transposed": transposed}
    options |= {"padding": [(3, 1), 3], "padding_mode": mode}
    (layer,) = read([{"input": [2, 4, 9, 5], "weight": [4, 2, 3, 2], **options}])
    reference = Reference(Case(layer.input, layer.weight, **options))
    assert (
        layer.multiplications == reference.forward(*map(np.ones, (layer.input, layer.weight))).sum()
    )


@pytest.mark.parametrize("pass_name", ["backward", "forward"])
def test_the_fft_libraries_compute_the_same_pass(pass_name):
    from convgen.bench import peer, spectral

    padding = ((8, 0), (2, 3))
    layer = Layer("disc", "large", (2, 4, 20, 17), (6, 2, 9, 6), (1, 1), padding, (1, 1), (0, 0), 2)
    operands = passes.make_operands(layer, "first", "float32", pass_name)
    assert set(operands.weight.ravel()) == {0, 1}
    expected = passes.our_pass(convgen.Conv(**layer.arguments), pass_name, operands)()
    for run in (
        spectral.torch_pass(layer, pass_name, operands.map(peer.as_tensor)),
        spectral.scipy_pass(layer, pass_name, operands, 1),
    ):
        assert checks.largest_error(expected, run()) < 1e-5
