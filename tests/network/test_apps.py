"""What an app asks of a module: integers, its own loss, clipping, bytes, and inference alone."""

import struct

import numpy as np
import pytest
import torch
from app_support import (
    BATCH,
    WORDS,
    as_tensors,
    network_class,
    tagger,
    tagger_inputs,
    tagger_weights,
    torch_tagger,
    weights_of,
)
from network_support import build, export, program
from small_networks import Lambda
from torch import nn
from torch.nn import functional

from convgen.network.ir.network import Released, State
from convgen.network.ir.operations import MapReduce
from convgen.network.module import state as files
from convgen.network.module.inference import forward_only

RELEASED = Released(7, {"table", "conv", "mean", "var"})


@pytest.fixture(scope="module")
def Network(tmp_path_factory):
    return network_class(tagger(released=RELEASED), tmp_path_factory.mktemp("apps"))


def assert_close(found, wanted):
    for name, array in found.items():
        exact = wanted[name].detach()
        np.testing.assert_allclose(array, exact, atol=2e-5 * exact.abs().max(), err_msg=name)


@pytest.mark.parametrize("batch", [BATCH, 3])
def test_integers_in_and_its_own_loss_out(Network, batch):
    net, weights, inputs = Network(), as_tensors(tagger_weights()), tagger_inputs(batch)
    targets = torch.tensor(inputs[3], dtype=torch.float64, requires_grad=True)
    exact = torch_tagger(weights, [*inputs[:3], targets])
    exact[0].backward()
    assert_close(dict(enumerate(net.forward(*inputs))), exact)
    *none, grad_targets = net.backward()
    assert none == [None] * 3
    assert_close({**net.gradients}, {name: it.grad for name, it in weights.items()})
    assert_close({0: grad_targets, **net.statistics}, {0: targets.grad, **weights})
    once = net.gradients["conv"].copy()
    net.backward(0.5, None, accumulate=True)
    np.testing.assert_allclose(net.gradients["conv"], 1.5 * once, rtol=1e-5, atol=1e-9)


def test_integers_of_any_width_and_nothing_else(Network):
    net, (tokens, mask, domain, targets) = Network(), tagger_inputs()
    wanted = net.forward(tokens, mask, domain, targets)[0]
    assert net.forward(tokens.astype("u1"), mask, domain.tolist(), targets)[0] == wanted
    for inputs, words in [
        ((tokens.astype("f4"), mask, domain), "'tokens' has the dtype float32"),
        ((tokens, mask.astype(int), domain), "'mask' has the dtype int64"),
        ((tokens, mask, domain.astype(int) + 2**32), "'domain' holds 4294967296"),
    ]:
        with pytest.raises(ValueError, match=words):
            net.forward(*inputs, targets)


@pytest.mark.parametrize("index", [WORDS, -1, 2**24 + 1, 2**32, -(2**63)])
def test_an_index_out_of_range_changes_nothing(Network, index):
    net, inputs = Network(), tagger_inputs()
    net.forward(*inputs)
    before = net.save_bytes()
    inputs[0][-1, -1] = index
    with pytest.raises(IndexError, match=f"out of its range; the input 'tokens' holds .*{index}"):
        net.forward(*inputs)
    assert net.save_bytes() == before
    with pytest.raises(RuntimeError, match="no forward pass"):
        net.backward()


@pytest.mark.parametrize(("kind", "limit"), [("SGD", 0.01), ("SGD", 100), ("AdamW", 0.01)])
def test_clipping_follows_pytorch(Network, kind, limit):
    net, weights = Network(), as_tensors(tagger_weights())
    trained = [it for it in weights.values() if it.requires_grad]
    optimiser = getattr(torch.optim, kind)(trained, 0.1, weight_decay=0.1)
    for seed in range(3):
        inputs = tagger_inputs(seed=seed)
        optimiser.zero_grad()
        torch_tagger(weights, inputs)[0].mul(3**seed).backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, limit)
        optimiser.step()
        net.forward(*inputs)
        net.backward(3.0**seed, None)
        found = net.step(0.1, kind, weight_decay=0.1, max_norm=limit)
        assert found == pytest.approx(norm.item(), 1e-5)
    assert_close(weights_of(net), weights)


def test_a_norm_whose_square_overflows_is_clipped(Network):
    net, before = Network(), tagger_weights()["conv"]
    net.gradients["conv"][0, 0, :2] = 3e30, -4e30
    assert net.step(1.0, max_norm=1.0) == pytest.approx(5e30)
    np.testing.assert_allclose((before - net.parameters["conv"])[0, 0], [0.6, -0.8, 0], atol=1e-6)


def test_bytes_are_the_file(Network, tmp_path):
    net, other = Network(seed=3), Network()
    net.forward(*tagger_inputs())
    net.backward()
    net.step(0.1, "adamw")
    net.save(tmp_path / "net.state")
    data = net.save_bytes()
    assert data == (tmp_path / "net.state").read_bytes()
    before = other.save_bytes()
    for damaged in (b"", data[:-1], data + b"\0", data[:99] + b"\1" + data[100:], data[:60]):
        with pytest.raises(ValueError, match=r"not a saved network|damaged"):
            other.load_bytes(damaged)
        with pytest.raises(ValueError, match=r"not a saved network|damaged"):
            files.read(tagger().state, damaged)
    assert other.save_bytes() == before
    other.load_bytes(memoryview(b"x" + data)[1:])
    assert other.save_bytes() == data
    np.testing.assert_equal(files.read(tagger().state, data), weights_of(net))


def test_a_released_state_lacks_weights_that_now_train(Network):
    arrays = {name: it + 1 for name, it in tagger_weights().items() if name in RELEASED.names}
    old = files.initial_file(State.of(arrays, dict.fromkeys(arrays, "trained"), RELEASED.identity))
    net = Network()
    net.parameters["offsets"][...] = 9
    net.load_bytes(old)
    np.testing.assert_equal(weights_of(net), tagger_weights() | arrays)
    np.testing.assert_equal(files.read(tagger(released=RELEASED).state, old), weights_of(net))
    assert struct.unpack_from("<Q", net.save_bytes(), 16) == (1,)
    with pytest.raises(ValueError, match="another network"):
        files.read(tagger().state, old)


def test_inference_alone(Network, tmp_path):
    net, trained = network_class(tagger(["inference"]), tmp_path)(), Network()
    trained.forward(*tagger_inputs())
    trained.backward()
    trained.step(0.1, "adamw")
    net.load_bytes(trained.save_bytes())
    for inputs in (tagger_inputs(), tagger_inputs(1)):
        exact = torch_tagger(as_tensors(weights_of(trained)), inputs, training=False)
        assert_close(dict(enumerate(net.forward(*inputs))), exact)
    assert not net.gradients
    assert net.arena_bytes < trained.arena_bytes
    assert net._memory[0].size < trained._memory[0].size / 3
    for call in (net.backward, lambda: net.step(0.1), lambda: net.forward(*inputs, training=True)):
        with pytest.raises(RuntimeError, match="--inference"):
            call()


@pytest.mark.parametrize(("batch", "copies"), [(1, 0), (2, 2)])
def test_inference_copies_only_to_make_room_for_a_whole_batch(tmp_path, batch, copies):
    path = export(nn.Linear(8, 8, bias=False), [torch.ones(batch, 8)], tmp_path / "net.onnx")
    network = program(path, input_grad=False)
    network.graphs["inference"] = network.graphs.pop("training")
    operations = forward_only(network).graphs["inference"].operations
    assert sum(isinstance(it, MapReduce) for it in operations) <= copies


def test_the_elementwise_losses(Network):
    net, rng = Network(), np.random.default_rng(0)
    logits = np.float32([*rng.standard_normal(20), 0, 0.5, 30, -30, 200, -200])
    targets = np.float32([*rng.random(20), 0, 0.5, 0, 1, 1, 1])
    for own, theirs, values in [
        (net.mean_absolute_error, functional.l1_loss, logits),
        (net.binary_cross_entropy_with_logits, functional.binary_cross_entropy_with_logits, logits),
        (net.binary_cross_entropy, functional.binary_cross_entropy, torch.tensor(logits).sigmoid()),
    ]:
        exact = torch.as_tensor(values).double().requires_grad_()
        wanted = theirs(exact, torch.tensor(targets).double())
        wanted.backward()
        loss, grad = own(values, targets)
        assert loss == pytest.approx(wanted.item(), 1e-6)
        np.testing.assert_allclose(grad, exact.grad, rtol=1e-6, atol=1e-12)
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        net.binary_cross_entropy(logits, targets)


def test_cross_entropy_tells_probabilities_from_scores(Network):
    """This network has outputs of both kinds."""
    net, labels = Network(), np.arange(24).reshape(4, 6) % 5
    chances = net.forward(*tagger_inputs())[1]
    for values, exact in [(chances, np.log(chances)), (chances / 2,) * 2, (np.log(chances),) * 2]:
        wanted = functional.cross_entropy(torch.tensor(exact), torch.tensor(labels)).item()
        assert net.cross_entropy(values, labels)[0] == pytest.approx(wanted, 1e-5)


def test_a_network_that_ends_in_softmax_has_the_gradients_of_its_scores(tmp_path):
    """As from Keras, with the classes last. The wrong class leads by up to 60."""
    scores = 30 * torch.rand(3, 4, 5, generator=torch.Generator().manual_seed(0)) ** 2 * 2
    network = Lambda(lambda x: x.softmax(-1)[:, 1:].transpose(1, 2))
    net = build(export(network, [scores], tmp_path / "net.onnx"))()
    labels = torch.tensor([[0, 1, 2], [3, 4, -100], [1, 1, 0]])
    wanted = functional.cross_entropy(scores.requires_grad_()[:, 1:].transpose(1, 2), labels)
    wanted.backward()
    loss, grad = net.cross_entropy(net.forward(scores.detach()), labels)
    assert loss == pytest.approx(wanted.item(), 1e-5)
    np.testing.assert_allclose(net.backward(grad), scores.grad, atol=1e-6)
    with pytest.raises(TypeError, match="single number"):
        net.backward()
