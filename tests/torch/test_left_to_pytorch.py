"""What the switch leaves to PyTorch by choice: the caller's, or its own under "auto"."""

import pytest
import torch
from torch import nn

import convgen.torch
from convgen.runtime import plans
from convgen.torch import _setting

pytestmark = pytest.mark.filterwarnings("error")
PASSES = ("forward", "grad_input", "grad_weight", "grad_bias")


def step(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y, (x, *layer.parameters()), torch.ones_like(y).cumsum(-1))


def sides():
    """The passes that our kernels ran, and those that were left."""
    report = convgen.torch.report(clear=True)
    assert not report.fallbacks
    assert str(report).count("left to PyTorch") == sum(bool(entry.left) for entry in report)
    return tuple({e.operation for e in report if getattr(e, side)} for side in ("kernel", "left"))


@pytest.mark.parametrize(
    "options, ours",
    [
        ({"passes": "forward"}, PASSES[:1]),
        ({"passes": "backward"}, PASSES[1:]),
        ({"passes": ["input"]}, PASSES[1:2]),
        ({"passes": ("forward", "weight")}, ("forward", *PASSES[2:])),
        ({"dtypes": torch.float32}, PASSES),
        ({"dtypes": ["float64", torch.bfloat16]}, ()),
        ({"dtypes": "float32", "passes": "input"}, PASSES[1:2]),
    ],
)
def test_the_switch_takes_only_what_is_enabled(options, ours, agree):
    layer, x = nn.Conv2d(20, 24, 3), torch.randn(2, 20, 9, 9)
    expected = step(layer, x)
    with convgen.torch.enabled(**options):
        found = step(layer, x)
    assert sides() == (set(ours), set(PASSES) - set(ours))
    agree(found, expected)
    for name, mine, theirs in zip(PASSES, found, expected, strict=True):
        assert name in ours or torch.equal(mine, theirs)


def test_a_block_restores_the_narrowed_setting():
    layer, x = nn.Conv2d(2, 2, 3), torch.randn(1, 2, 5, 5)
    convgen.torch.enable(passes="forward")
    with convgen.torch.enabled():
        step(layer, x)
        assert sides() == (set(PASSES), set())
    step(layer, x)
    assert sides() == ({"forward"}, set(PASSES[1:]))


@pytest.mark.parametrize(
    "options", [{"passes": "wieght"}, {"passes": []}, {"dtypes": torch.int32}, {"dtypes": 32}]
)
def test_a_wrong_narrowing_names_what_would_work(options):
    for call in (convgen.torch.enable, convgen.torch.enabled):
        with pytest.raises(
            ValueError, match=r"(passes|dtypes)=.* one or more of (forward|float32)"
        ):
            call(**options)
    assert not convgen.torch.is_enabled()


@pytest.mark.parametrize(
    "algorithm, groups, left", [("auto", 1, 1), ("auto", 32, 0), ("direct", 1, 0)]
)
def test_auto_leaves_dense_bfloat16_to_better_instructions(monkeypatch, algorithm, groups, left):
    monkeypatch.setattr(_setting, "_has_unused_bfloat16", lambda: True)
    monkeypatch.setattr(plans, "slot", plans.slots(16))
    layer = nn.Conv2d(32, 32, 3, groups=groups, dtype=torch.bfloat16)
    with convgen.torch.enabled(algorithm):
        step(layer, torch.randn(1, 32, 5, 5, dtype=torch.bfloat16))
    assert sides()[left] == set(PASSES)


@pytest.mark.parametrize(
    "kind, order, left",
    [
        (nn.Conv2d, torch.channels_last, {"forward"}),
        (nn.ConvTranspose2d, torch.channels_last, {"grad_input"}),
        (nn.Conv2d, torch.contiguous_format, set()),
    ],
)
def test_auto_leaves_one_pass_of_large_strided_depthwise_kernels(
    monkeypatch, agree, kind, order, left
):
    monkeypatch.setattr(_setting, "_has_onednn_on_x86", lambda: True)
    monkeypatch.setattr(plans, "slot", plans.slots(16))
    layer = kind(16, 16, 11, stride=2, groups=16).to(memory_format=order)
    x = torch.randn(1, 16, 13, 13).contiguous(memory_format=order)
    expected = step(layer, x)
    with convgen.torch.enabled():
        agree(step(layer, x), expected)
    assert sides() == (set(PASSES) - left, left)
