"""The PyTorch switch on CUDA tensors: on a GPU, and with CPU tensors and the emulator for one."""

import copy
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from cuda_support import Libraries, require_gpu
from stand_ins import Devices
from torch import nn
from torch.func import functional_call, grad, vmap

import convgen.torch
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.runtime import plans
from convgen.torch import _gpu, _overrides, _plans, _race, _switch, _verdicts, enabled, report

on_a_gpu = pytest.mark.parametrize(
    "card", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
in_the_emulator = pytest.mark.parametrize("card", ["cpu"], indirect=True)
timed = _race._seconds


def stand_in(monkeypatch, card):
    """Register the GPU's overrides for CPU tensors, and let the emulator be the library."""
    Devices().stand_in_for_torch(monkeypatch)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda ordinal: card.name)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: card.capturing)
    emulated = Libraries("sm_80", emulate=False)

    def libraries(self, target, dims, dtype, transposed, grads, tf32=False):
        card.asked.add((target, tf32))
        return emulated.libraries(target, dims, dtype, transposed, grads)

    monkeypatch.setattr(type(convgen.Conv._source), "libraries", libraries)
    monkeypatch.setattr(_switch._switch, "_cpu", SimpleNamespace(set=lambda setting: None))
    registration = _switch._Registration("CPU", _overrides.GpuOverrides)
    monkeypatch.setattr(_switch._switch, "_cuda", registration)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request, monkeypatch, tmp_path):
    """A card whose races find the `speeds` in turn, then the last one for ever."""
    card = SimpleNamespace(device=request.param, name="A", capturing=False, asked=set())
    card.speeds, card.races, card.file = [2.0], 0, tmp_path / _verdicts.FILE
    require_gpu() if card.device == "cuda" else stand_in(monkeypatch, card)

    def seconds(device, *sides):
        card.races += 1
        return 1, card.speeds.pop(0) if len(card.speeds) > 1 else card.speeds[0]

    def restart():
        """Forget all that a new process would not know."""
        monkeypatch.setattr(plans, "slot", plans.slots(100))
        monkeypatch.setattr(_gpu, "_outcomes", Counter())
        monkeypatch.setattr(_plans, "_unbuildable", {})
        report(clear=True)

    recalled, card.restart = _verdicts.recalled, restart
    monkeypatch.setattr(_race, "_seconds", seconds)
    monkeypatch.setattr(_verdicts, "recalled", lambda _, *rest: recalled(tmp_path, *rest))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    restart()
    torch.manual_seed(0)
    return card


def small(card, size=6):
    layer = nn.Conv2d(4, 4, 3, padding=1, groups=4, device=card.device)
    return layer, torch.randn(2, 4, size, 5, device=card.device, requires_grad=True)


def step(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


def assert_same(ours, theirs):
    for mine, stock in zip(ours, theirs, strict=True):
        torch.testing.assert_close(mine, stock, rtol=0, atol=1e-4 * stock.abs().max().item())


def outcomes():
    return {e.operation: e.left or e.fallback or "ours" for e in report(clear=True)}


ALL_OURS = dict.fromkeys(("forward", "grad_input", "grad_weight", "grad_bias"), "ours")


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_winners_run_with_pytorch_s_values_and_strides(card, order):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.Conv2d(4, 4, 5, padding=2, groups=4, bias=False),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
    ).to(card.device, memory_format=order)
    x = torch.randn(2, 3, 7, 6, device=card.device).to(memory_format=order).requires_grad_()
    with enabled(cuda=True):
        first, second = step(model, x), step(model, x)
    assert all(entry.kernel and entry.calls == 2 for entry in report()) and len(report()) == 11
    assert card.races == 9
    assert_same(first, step(model, x))
    assert all(map(torch.equal, first, second))
    assert first[0].stride() == model(x).stride()


def test_only_on_request(card):
    with enabled(cuda=True), enabled():
        step(*small(card))
    assert not report() and not card.races


def test_each_pass_goes_to_its_own_winner(card):
    card.speeds, (layer, x) = [1.04, 3, 0.5], small(card)
    with enabled(cuda=True):
        assert_same(step(layer, x), step(copy.deepcopy(layer), x))
        found = step(layer, x)
    lost = "in a race ours had {} times its speed"
    assert not report().fallbacks and "left to PyTorch: in a race" in repr(report())
    assert outcomes() == {
        "forward": lost.format(1),
        "grad_input": "ours",
        **dict.fromkeys(("grad_weight", "grad_bias"), lost.format(0.5)),
    }
    assert_same(found, step(layer, x))


def test_excluded_passes_and_a_lone_bias_are_not_raced(card):
    layer, x = small(card)
    layer.weight.requires_grad_(False)
    with enabled(passes="backward", cuda=True):
        layer(x).sum().backward()
    assert [name for name, who in outcomes().items() if who == "ours"] == ["grad_input"]
    assert card.races == 1 and (layer.bias.grad == 60).all()


def test_a_race_leaves_the_caller_s_tensors_and_random_numbers_alone(card):
    layer, x = small(card)
    x = x.detach().fill_(torch.nan)  # on which no two results would agree
    generator = torch.cuda if card.device == "cuda" else torch
    state, weight = generator.get_rng_state(), layer.weight.clone()
    with enabled(cuda=True):
        layer(x)
    assert outcomes() == {"forward": "ours"}
    assert torch.equal(generator.get_rng_state(), state) and torch.equal(layer.weight, weight)


FAULTS = {
    "one value": lambda y: y.view(-1)[7].add_(0.01),
    "a NaN": lambda y: y.view(-1)[7].fill_(torch.nan),
    "strides": lambda y: y.set_(y.contiguous(memory_format=torch.channels_last)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_kernel_that_disagrees_never_runs_for_the_model(card, monkeypatch, fault):
    run, calls, (layer, x) = plans.CallPlan.run, [], small(card)

    def faulty(*arguments):
        calls.append(results := run(*arguments))
        FAULTS[fault](results[0])
        return results

    monkeypatch.setattr(plans.CallPlan, "run", faulty)
    for _ in range(2):
        card.restart()
        with enabled(cuda=True), pytest.warns(RuntimeWarning, match="its result on this GPU"):
            y = layer(x)
        assert len(report().fallbacks) == len(calls) == 1 and torch.equal(y, layer(x))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, ToolchainError])
def test_a_race_that_cannot_be_run_falls_back_and_is_not_remembered(card, monkeypatch, error):
    def fail(*arguments, **options):
        raise error("none left")

    where = (_race, "_random") if error is torch.OutOfMemoryError else (_plans, "_build")
    monkeypatch.setattr(*where, fail)
    layer, x = small(card)
    with enabled(cuda=True), pytest.warns(RuntimeWarning, match="none left"):
        found = step(layer, x)
    assert_same(found, step(layer, x))
    assert not card.file.exists()


def test_mistakes_get_pytorch_s_errors(card):
    layer, x = small(card)
    for wrong in (x[:, :3], x.double(), *([x.cpu()] if card.device == "cuda" else [])):
        with pytest.raises(RuntimeError) as stock:
            layer(wrong)
        with enabled(cuda=True), pytest.raises(RuntimeError) as ours:
            layer(wrong)
        assert str(ours.value) == str(stock.value)
    assert not report()


@in_the_emulator
def test_verdicts_are_remembered_for_the_card_and_the_settings(card, monkeypatch):
    def races():
        card.restart()
        card.races = 0
        with enabled(cuda=True):
            step(*small(card))
        return card.races

    assert races() == 3
    card.speeds = [0.5]
    assert races() == 0 and outcomes() == ALL_OURS
    card.name = "B"
    assert races() == 3 and "ours" not in outcomes().values()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    assert races() == 3


def test_the_first_verdict_holds_and_a_damaged_one_does_not(tmp_path):
    def after_a_rival():
        _verdicts.recalled(tmp_path, "race", lambda: _race.Verdict(3))
        return _race.Verdict(1)

    assert _verdicts.recalled(tmp_path, "race", after_a_rival).speed == 3
    file = tmp_path / _verdicts.FILE
    assert not file.stat().st_mode & 0o022
    file.write_bytes(file.read_bytes()[:37])
    for speed in (4, 5):
        assert _verdicts.recalled(tmp_path, "race", lambda: _race.Verdict(speed)).speed == 4  # noqa: B023
    assert _verdicts.recalled(tmp_path / "gone", "race", lambda: _race.Verdict(6)).speed == 6


@pytest.mark.parametrize(("speeds", "races"), [([0.5], 8), ([2, 0.5], 12)])
def test_a_pass_that_only_loses_is_not_raced_at_every_size(card, speeds, races):
    card.speeds = list(speeds)
    with enabled(cuda=True):
        for size in range(1, 13):
            layer, x = small(card, size)
            layer(x)
    assert card.races == races


def test_the_clock_waits_for_the_gpu():
    queued = []

    def synchronize():
        while queued:
            time.sleep(queued.pop())

    gpu = SimpleNamespace(synchronize=synchronize)
    slow, quick = timed(gpu, lambda: queued.append(0.05), lambda: queued.append(0))
    assert quick < 0.05 <= slow


@in_the_emulator
def test_nothing_is_raced_or_loaded_during_a_capture(card):
    (layer, x), (_, other) = small(card), small(card, 7)
    with enabled(cuda=True):
        step(layer, x)
        card.capturing = True
        card.asked.clear()
        step(layer, x)
        assert outcomes() == ALL_OURS
        step(layer, other)
        assert set(outcomes().values()) == {_gpu._CAPTURING} and not card.asked
        card.capturing = False
        step(layer, other)
    assert outcomes() == ALL_OURS and card.races == 6


@on_a_gpu
def test_a_real_capture(card):
    (layer, x), (_, other), graph = small(card), small(card, 7), torch.cuda.CUDAGraph()
    with torch.no_grad():
        layer(other)
        with enabled(cuda=True):
            layer(x)
            with torch.cuda.graph(graph):
                found = layer(x), layer(other)
        x.normal_(), other.normal_()
        graph.replay()
        assert_same(found, (layer(x), layer(other)))
    assert {(entry.calls, entry.left) for entry in report()} == {(2, None), (1, _gpu._CAPTURING)}


@in_the_emulator
def test_tf32_follows_pytorch(card, monkeypatch):
    def asked():
        card.asked.clear()
        with enabled(cuda=True):
            step(*small(card))
        return card.asked

    assert asked() == {("cuda", False)}
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert asked() == {("cuda", False)}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert asked() == {("cuda", True)}
        card.restart()
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        assert asked() == {("cuda", False)}
        torch.backends.cudnn.conv.fp32_precision = "tf32"


def test_a_grouped_double_backward_is_made_of_raced_passes(card):
    def penalty():
        (slope,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, layer.weight))

    layer, x = small(card)
    with enabled(cuda=True):
        found = penalty()
    assert len({entry.layer for entry in report()}) == 1  # PyTorch would run each group apart
    assert outcomes() == dict.fromkeys(("forward", "grad_input", "grad_weight"), "ours")
    assert_same(found, penalty())


def test_per_sample_gradients_are_one_raced_pass(card):
    layer, x = small(card)
    parameters = {name: value.detach() for name, value in layer.named_parameters()}
    samples = vmap(grad(lambda p, x: functional_call(layer, p, x[None]).sin().sum()), (None, 0))
    with enabled(cuda=True):
        found = samples(parameters, x.detach())
    assert [e.calls for e in report() if e.operation == "grad_weight" and e.kernel] == [1]
    assert_same(found.values(), samples(parameters, x.detach()).values())


@on_a_gpu
def test_opacus_s_sampler_is_raced(card):
    layer, x = small(card)
    y = layer(x)
    with enabled(cuda=True):
        found = convgen.torch.grad_sampler(layer, [x], y.cos())[layer.weight]
    assert outcomes() == {"grad_weight": "ours"}
    assert_same([found.sum(0)], torch.autograd.grad(y.sin().sum(), layer.weight))


@on_a_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_real_races_find_no_fault_and_a_winner(card, monkeypatch, dtype):
    monkeypatch.setattr(_race, "_seconds", timed)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 13, padding=6, groups=64)).cuda()
    x = torch.randn(32, 64, 58, 58, device="cuda", requires_grad=True)
    with enabled(cuda=True), torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        step(model, x)
    assert len(report()) == 8 and not report().fallbacks, report()
    assert any(entry.kernel for entry in report()), report()


#: A build of PyTorch for the CPU lacks the backward kernel that one for CUDA has under that key.
REGISTERING = """
import torch, convgen.torch
operators = ("_convolution", "convolution_backward", "_convolution_double_backward")
tables = lambda: [torch._C._dispatch_dump(f"aten::{name}") for name in operators]
if not torch.backends.cuda.is_built():
    stock = torch._C._dispatch_library("IMPL", "aten", "")
    stock.impl("convolution_backward", torch._C.DispatchKey.CUDA, print, False)
before = tables()
with convgen.torch.enabled():
    for_cpu = tables()
    with convgen.torch.enabled(cuda=True):
        assert all(a.count("CUDA") == b.count("CUDA") + 1 for a, b in zip(tables(), for_cpu))
    assert tables() == for_cpu
assert tables() == before
"""


@pytest.mark.parametrize("where", ["anywhere", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_cuda_kernels_are_registered_quietly_and_removed(where):
    command = [sys.executable, "-W", "error::UserWarning", "-c", REGISTERING]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
