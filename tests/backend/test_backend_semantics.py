"""What eager PyTorch does with aliases, changes in place, stopped gradients and foreign operators.

The functions have no convolution, which keeps their libraries quick to build.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from backend_support import agree, assert_close, assert_whole, compiled, one_step, parts
from torch import nn

import convgen.torch
from convgen.torch._backend import dispatch


def tensors(count, *shape):
    return [torch.randn(shape or (4, 6), requires_grad=True) for _ in range(count)]


def chain(x):
    return (x * 2 + 1).tanh() * x


def test_stopped_gradients_and_writes_through_views():
    def function(a, b, frozen, unused, counter):
        with torch.no_grad():
            scale = (a.t() @ b).mean()
            counter += 1
        h = a * b.detach() * scale + frozen
        row = h[1]
        h[:, 2:4] = b[:, :2].exp()
        h.t()[0].mul_(3)
        blank = torch.zeros(4, 6)
        blank[2] = row
        mask = torch.ones(4, 6)
        mask[:, 1] = 0
        unused.sin()
        return blank * mask + h.view(2, 12).flip(0).reshape(4, 6), a.detach() + 1, b.floor()

    agree(function, *tensors(2), torch.randn(4, 6), *tensors(1), torch.tensor(0))
    assert_whole()


def test_slopes_at_corners():
    def function(x, y):
        plain = [x.abs(), x.clamp(-1, 1), x.clamp(min=0), x.relu(), F.relu6(x), F.hardtanh(x)]
        plain += [F.hardswish(x), F.hardsigmoid(x), F.leaky_relu(x), F.elu(x, 2), F.celu(x, 2)]
        plain += [F.threshold(x, 1, 5), F.logsigmoid(x), F.softplus(x, 1, 3), x.abs() ** 2.7]
        plain += [
            torch.maximum(x, y),
            torch.minimum(x, y),
            F.smooth_l1_loss(x, y, reduction="none"),
        ]
        pairs = torch.stack([x, y])
        ties = [pairs.amax(0), pairs.max(0)[0], pairs.min(0)[0], pairs.std(0), pairs.norm(dim=0)]
        chance = F.binary_cross_entropy((x * 40).sigmoid(), (y > 0).float(), reduction="none")
        return torch.stack([*plain, *ties, chance])

    x = torch.tensor([-3.0, -1, 0, 0, 1, 3, 6], requires_grad=True)
    agree(function, x, torch.tensor([-3.0, 0, 0, 1, 1, 2, 6], requires_grad=True))
    assert_whole()


def test_results_alias_as_in_pytorch_and_inputs_may_have_gaps():
    def function(x, y):
        h = chain(x) + y
        return h, h.t()[1:], x[0], h.detach()

    def step(function, inputs):
        h, view, row, detached = function(inputs[0][:, ::2], inputs[1].expand(4, 3))
        view.mul_(2)
        assert row.data_ptr() == inputs[0].data_ptr() and detached.data_ptr() == h.data_ptr()
        (h.sum() + row.sum()).backward()
        return h, view, row, detached

    agree(function, *tensors(1), *tensors(1, 3), step=step)
    assert parts()


def test_inputs_that_share_memory_with_one_that_is_written():
    def function(x, state, other):
        state.mul_(2)
        return chain(x) * other * state

    def step(function, inputs):
        x, state, other = inputs
        step.calls += 1
        return one_step(function, (x, state, state.view(4, 6) if step.calls > 6 else other))

    step.calls = 0
    agree(function, *tensors(1), torch.randn(4, 6), torch.randn(4, 6), step=step, steps=5)
    assert parts()


def test_an_input_may_change_if_pytorch_would_not_have_kept_it():
    def step(function, inputs):
        output = function(given := inputs[0] * 1)
        given.zero_()
        output.sum().backward()
        return output

    agree(lambda x: ((x + 1).sin() + 2).cos(), *tensors(1), step=step)
    assert_whole()


def test_a_returned_feature_has_its_whole_gradient_and_an_unused_result_none():
    def function(x, head, zeros):
        feature = chain(x)
        return feature, feature.sin() + 1, (feature * zeros).sqrt() * head

    def step(function, inputs):
        feature, scores, _ = function(*inputs)
        feature.retain_grad()
        (scores.sum() + feature.mean()).backward()
        return feature.grad

    agree(function, *tensors(2), torch.zeros(4, 6), step=step)
    assert_whole()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0]


def test_foreign_operators_split_the_graph():
    def function(x):
        x = torch.fft.irfft(torch.fft.rfft(chain(x)) * 2)
        x = Reversal.apply(chain(x))
        return chain(chain(x).double().float())

    agree(function, *tensors(1))
    assert len(parts()) == 4
    stayed = {entry.operation for entry in convgen.torch.report().fallbacks}
    assert stayed >= {"fft_rfft", "autograd_function_apply", "double"}
    output = compiled(function)(x := tensors(1)[0])
    with pytest.raises(RuntimeError, match="second derivative would be wrong"):
        torch.autograd.grad(output.sum(), x, create_graph=True)


@pytest.mark.slow
def test_changes_that_autograd_does_not_see():
    def function(x, weight):
        h = chain(x) * weight + 1
        with torch.no_grad():
            h.clamp_(-1, 1)
        h = chain(h) + 1
        h.data.mul_(2)
        return chain(h).unsqueeze_(0)

    agree(function, *tensors(2))
    assert parts()


def test_integers_and_truth_values():
    def function(a, b, x):
        whole = [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), -a * b, (x * 9).long()]
        truths = (a > 0) & (b < 3) | ~(x > 0)
        return torch.stack(whole), truths, truths.sum(), a.sum(), torch.where(truths, x, a / b)

    a, b = torch.tensor([7, -7, 7, -7, 0, 6]), torch.tensor([2, 2, -2, -2, 5, 3])
    agree(function, a, b, *tensors(1, 6))
    assert_whole()


def test_a_bad_index_gets_pytorchs_error_and_a_large_integer_its_result():
    def function(table, indices, count):
        rows = F.embedding(indices, table, padding_idx=1)
        return F.cross_entropy(chain(rows), indices, ignore_index=2), count * 3 + 1

    (table,), indices = tensors(1), torch.tensor([0, 1, 2, 3, 3])
    agree(function, table, indices, torch.tensor(5))
    assert_whole()
    agree(function, table, indices, torch.tensor(2**40 + 1))
    ours = compiled(function)
    assert ours(table, indices, torch.tensor(2**24 - 1))[1] == 3 * 2**24 - 2
    with pytest.raises(IndexError, match="index out of range"):
        ours(table, indices + 1, torch.tensor(5))


@pytest.mark.slow
def test_a_float_that_changes_leaves_the_rest_compiled():
    ours, (x,) = compiled(function := lambda x, weight: chain(x) * weight), tensors(1)
    for step in range(7):
        assert_close(ours(x, step + 0.5), function(x, step + 0.5))
    assert parts()


@pytest.mark.slow
def test_numbers_and_shapes_that_depend_on_data():
    def function(x):
        h = chain(x)
        return chain(h[h > 0]).sum() + chain(h * h.max().item())

    ours = compiled(function, fullgraph=True)
    for x in tensors(5):
        assert_close(ours(x), function(x))
    assert parts()


@pytest.mark.slow
def test_transforms_see_the_operators():
    ours, (x,) = compiled(chain), tensors(1)
    for _ in range(3):
        output = ours(x)
    seeds = torch.randn(3, 4, 6)
    sides = (torch.autograd.grad(it, x, seeds, is_grads_batched=True) for it in (output, chain(x)))
    assert_close(*sides)
    agree(lambda x: chain(torch.vmap(torch.func.grad(lambda r: chain(r).sum()))(x)), *tensors(1))


def test_shapes_are_compiled_only_if_they_return_and_not_for_ever(monkeypatch):
    built = []

    def assembled(nodes, rewrite, title, shape, note):
        built.append(shape)
        return nodes[0].node.graph.owning_module.forward

    monkeypatch.setattr("convgen.torch._backend.assembly.assembled", assembled)
    ours = compiled(chain, dynamic=True)

    def call(lengths):
        for length in lengths:
            assert ours(torch.ones(2, length)).shape == (2, length)

    call(range(100, 200))
    assert not built
    call([*range(3, 23)] * 50)
    assert len(built) == dispatch.MOST_COMPILED
    call([50] * 20)
    assert built[-1] == (2, 50)
    call(length for _ in range(5) for length in range(30, 45) for _ in range(20))
    assert len(built) <= dispatch.MOST_COMPILED + math.log2(5 * 20)


def test_under_ever_new_shapes_only_large_convolutions_are_planned():
    ours = compiled(lambda *operands: F.conv2d(*operands), dynamic=True)

    def planned(channels, lengths):
        weight = torch.randn(channels, channels, 3, 3)
        convgen.torch.report(clear=True)
        for length in lengths:
            images = torch.randn(2, channels, 10, length)
            assert_close(ours(images, weight), F.conv2d(images, weight))
        return sum(entry.calls for entry in convgen.torch.report() if entry.kernel)

    assert planned(4, range(30, 60)) == dispatch.MOST_COMPILED - 1
    assert planned(64, range(30, 35)) == 5


def test_one_sample_through_linear_layers():
    model = nn.Sequential(nn.Linear(37, 70), nn.Tanh(), nn.Linear(70, 3), nn.Tanh())
    agree(model, *tensors(1, 1, 37))
    assert_whole()


def test_an_edited_function_never_runs_stale_code():
    for slope in (0.1, 0.2):
        torch.compiler.reset()
        agree(lambda x, slope=slope: F.leaky_relu(chain(x), slope), *tensors(1))
        assert_whole()


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_it_warns_once_and_runs_eagerly(monkeypatch, tmp_path, compiler):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path))
    with pytest.warns(RuntimeWarning) as caught:
        agree(chain, *tensors(1), steps=5)
    assert [str(it.message)[:46] for it in caught] == [
        "convgen could not compile a graph, so it runs "
    ]
    assert convgen.torch.report().fallbacks and not parts()


def test_no_name_of_the_model_reaches_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path))
    model = nn.Sequential()
    for name in ("wombat", "*/ wombat /*", "/wombat", "wombat\\"):
        model.add_module(name, nn.PReLU())
    agree(model, *tensors(1))
    assert_whole()
    for path in tmp_path.rglob("*"):
        assert "wombat" not in path.name and (path.is_dir() or b"wombat" not in path.read_bytes())
