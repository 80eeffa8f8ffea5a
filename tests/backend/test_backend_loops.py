"""The training loops that people write, through the backend and eagerly.

Most share one small classifier, and so its library.
"""

import copy
import gc
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from backend_support import agree, assert_close, assert_whole, classifier, compiled, parts
from torch import nn
from torch.utils.checkpoint import checkpoint

import convgen.torch
from convgen.runtime import workspace
from convgen.torch._backend import arenas


@pytest.fixture
def images():
    return torch.randn(4, 3, 10, 10)


def test_a_classifier_compiles_whole_and_is_found_by_name(images):
    model = classifier()
    ours = torch.compile(model, backend="convgen")
    for calls in range(3):
        assert not parts(), calls
        ours(images).sum().backward()
    assert_whole()
    assert not convgen.torch.is_enabled()


def test_two_views_of_one_batch(images):
    def step(model, inputs):
        first, second = model(inputs[0]), model(inputs[0].flip(3))
        F.mse_loss(first, second).backward()
        return first, second

    agree(classifier(), images, step=step)
    assert_whole()


def test_accumulation_clipping_and_an_average_of_the_weights(images):
    def train(wrap):
        torch.manual_seed(0)
        model = classifier()
        average, run = torch.optim.swa_utils.AveragedModel(model), wrap(model)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
        for _ in range(4):
            for scale in (1, 2):
                F.cross_entropy(run(images * scale), torch.arange(4)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimiser.step()
            optimiser.zero_grad()
            average.update_parameters(model)
            model[0].weight.data.mul_(0.9)  # which its version does not show
        return model.state_dict(), average.state_dict()

    assert_close(train(compiled), train(lambda model: model), 1e-4)
    assert_whole()


def test_a_graph_is_kept_only_on_request(images):
    def step(model, inputs):
        output = model(*inputs)
        output[0].sum().backward(retain_graph=True)
        output[1].sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            output.sum().backward()
        return output

    agree(classifier(), images, step=step)


def test_a_weight_that_changed_before_the_backward_pass_is_an_error(images):
    agree(model := classifier(), images)
    output = compiled(model)(images)
    with torch.no_grad():
        model[-1].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_saved_activations_go_with_their_graph(images):
    ours, blocks = compiled(classifier()), []

    def pack(tensor):
        if tensor.dtype == torch.uint8:
            blocks.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    gc.disable()
    try:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            *_, kept, dropped = (ours(images) for _ in range(4))
        assert [block() is not None for block in blocks] == [True, True]
        del dropped
        kept.sum().backward()
        assert [block() for block in blocks] == [None, None]
    finally:
        gc.enable()


def test_a_large_arena_is_kept_until_its_graphs_go(images, monkeypatch):
    monkeypatch.setattr(workspace, "KEPT_BYTES", 0)
    agree(classifier(), images)
    arena = weakref.ref(arenas._shared[None].array)
    agree(classifier(), images)
    assert arena() is arenas._shared[None].array
    torch.compiler.reset()
    gc.collect()
    assert arena() is None


@pytest.mark.parametrize("reentrant", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_checkpoints_round_a_compiled_model(images, reentrant):
    """Some passes are outstanding when the third call comes, and are recomputed after it."""

    def step(model, inputs):
        given = inputs[0].requires_grad_(reentrant)
        outputs = [checkpoint(model, given * n, use_reentrant=reentrant) for n in (1, 2, 3)]
        torch.stack(outputs).square().sum().backward()
        return outputs

    agree(classifier(), images, step=step, tolerance=1e-4)
    assert parts()


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = classifier()

    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=False)


def test_a_checkpoint_inside_repeats_its_random_draws(images):
    agree(Checkpointed(), images)
    assert parts()


@pytest.mark.slow
def test_a_short_last_batch_and_evaluation_between_steps(images):
    def step(model, inputs):
        outputs = [model.train()(batch) for batch in (inputs[0], inputs[0][:3])]
        sum(output.square().sum() for output in outputs).backward()
        with torch.no_grad():
            outputs.append(model.eval()(inputs[0]))
        with torch.inference_mode():
            outputs.append(model(inputs[0]))
        return outputs

    agree(classifier(), images, step=step, steps=5, tolerance=1e-4)
    assert_whole()
    assert len(parts()) >= 3


def critic(wrap=lambda layer: layer):
    layers = [wrap(nn.Conv2d(3, 8, 3, 2)), nn.LeakyReLU(0.2), wrap(nn.Conv2d(8, 4, 3)), nn.Tanh()]
    return nn.Sequential(*layers, nn.Dropout(), nn.Flatten(), wrap(nn.Linear(16, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_critic_with_spectral_norm(images, norm):
    def step(model, inputs):
        real, fake = model(inputs[0]), model(inputs[0].cos())
        (F.softplus(-real) + F.softplus(fake)).mean().backward()
        return real, fake

    agree(critic(norm), images, step=step)
    assert_whole()


def penalised(every):
    calls = {}

    def step(model, inputs):
        calls[model] = calls.get(model, 0) + 1
        loss = (scores := model(inputs[0])).mean()
        if calls[model] % every == 0:
            (slope,) = torch.autograd.grad(scores.sum(), inputs[0], create_graph=True)
            loss = loss + (slope.flatten(1).norm(dim=1) - 1).square().mean()
        loss.backward()
        return loss

    return step


def test_a_gradient_penalty_now_and_then(images):
    agree(classifier(), images.requires_grad_(), step=penalised(4), steps=5, tolerance=1e-4)
    assert parts()[0].calls == 3


@pytest.mark.slow
def test_a_gradient_penalty_with_spectral_norm(images):
    agree(critic(nn.utils.spectral_norm), images.requires_grad_(), step=penalised(4))
    assert parts()


def test_a_gradient_penalty_at_every_step_runs_on_the_general_kernels(images):
    agree(critic(), images.requires_grad_(), step=penalised(1))
    assert not parts()
    ran = {entry.operation for entry in convgen.torch.report() if entry.kernel}
    assert ran >= {"forward", "grad_input", "grad_weight"}


@pytest.mark.slow
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_autocast_is_no_less_accurate_than_pytorchs(order):
    model = classifier().to(memory_format=order)
    model[-2].p, images = 0.0, torch.randn(16, 3, 18, 18)

    def results(model, images, wrap=lambda model: model, casts=True):
        run = wrap(model := copy.deepcopy(model))
        for _ in range(3):
            model.zero_grad()
            with torch.autocast("cpu", enabled=casts):
                output = run(images)
            output.float().square().sum().backward()
        return [output, *(parameter.grad for parameter in model.parameters())]

    exact = results(copy.deepcopy(model).double(), images.double(), casts=False)
    ours, theirs = results(model, images, compiled), results(model, images)
    assert_whole()
    assert [(it.dtype, it.stride()) for it in ours] == [(it.dtype, it.stride()) for it in theirs]
    errors = [
        sum((it - true).norm() / true.norm() for it, true in zip(side, exact, strict=True))
        for side in (ours, theirs)
    ]
    assert errors[0] <= errors[1] * 1.1


def test_dense_bfloat16_layers_are_left_to_matrix_instructions(monkeypatch):
    monkeypatch.setattr("convgen.torch._setting._has_unused_bfloat16", lambda: True)
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 16))
    with torch.autocast("cpu", cache_enabled=False):
        agree(model, torch.randn(2, 16, 4, 4), tolerance=1e-6)
    left = {it.operation for it in convgen.torch.report() if it.left and "oneDNN" in it.left}
    assert left >= {"conv2d", "linear", "forward"}


DISTRIBUTED = """
import copy, sys, torch, convgen.torch
from torch.nn.parallel import DistributedDataParallel
from backend_support import assert_close, classifier, parts

class Model(torch.nn.Module):
    # Its weights fill several buckets of 1 MiB, at which Dynamo cuts the graph.
    def __init__(self):
        super().__init__()
        self.body = classifier()
        sizes = [(5, 600), (600, 600), (600, 600), (600, 2)]
        self.head = torch.nn.ModuleList(torch.nn.Linear(*it) for it in sizes)

    def forward(self, x):
        x = self.body(x)
        for layer in self.head:
            x = layer(x).tanh().mul(2).add(0.1)
        return x

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
model, seen = Model(), []
for wrap in (lambda it: torch.compile(it, backend="convgen"), lambda it: it):
    own = copy.deepcopy(model)
    run = wrap(DistributedDataParallel(own, bucket_cap_mb=float(sys.argv[1])))
    optimiser = torch.optim.SGD(own.parameters(), 0.001)
    torch.manual_seed(torch.distributed.get_rank())
    for batch in (4, 4, 4, 4, 3, 4, 4, 4):
        optimiser.zero_grad()
        run(torch.randn(batch, 3, 10, 10)).square().mean().backward()
        optimiser.step()
    seen.append((own.state_dict(), [it.grad for it in own.parameters()]))
assert_close(*seen, 1e-4)
print(convgen.torch.report())
assert len(parts()) >= int(sys.argv[2]) and not convgen.torch.report().fallbacks
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("bucket", "least_parts"), [("25", "1"), ("1", "3")])
def test_distributed_data_parallel_under_torchrun(tmp_path, request, bucket, least_parts):
    script = tmp_path / "train.py"
    script.write_text(f"import sys; sys.path.append({str(request.path.parent)!r})" + DISTRIBUTED)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    subprocess.run([*launcher, *options, script, bucket, least_parts], check=True, timeout=600)
