"""One small network with all that an app may ask of a module, written straight in the IR."""

import itertools

import numpy as np
import sympy
import torch
from network_support import imported
from torch.nn import functional

from convgen.compiler.toolchain import host
from convgen.network.ir import composites, convolutions, normalisation, shaping
from convgen.network.ir.builder import Constants, Value, traced
from convgen.network.ir.elementwise import x, y, z
from convgen.network.ir.network import Network, Ports, State
from convgen.network.module import build as module

BATCH, LENGTH, WORDS, WIDTH, CLASSES = 4, 6, 11, 8, 5

_numbers = itertools.count()


def tagger_weights():
    rng = np.random.default_rng(0)
    shapes = {"table": (WORDS, WIDTH), "conv": (CLASSES, WIDTH, 3), "offsets": (3, CLASSES)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return weights | {"mean": np.zeros(CLASSES, "f4"), "var": np.ones(CLASSES, "f4")}


def tagger_inputs(batch=BATCH, seed=1):
    """Tokens, a mask, each sample's domain, and targets."""
    rng = np.random.default_rng(seed)
    return [
        rng.integers(WORDS, size=(batch, LENGTH)),
        rng.random((batch, 1, LENGTH)) < 0.7,
        rng.integers(3, size=batch).astype(np.int32),
        rng.random((batch, CLASSES, LENGTH), np.float32),
    ]


def tagger(modes=("training", "inference"), *, input_grad=True, identity=1, released=None):
    """It takes integers, keeps running statistics, and returns its loss and probabilities."""
    arrays = tagger_weights()
    roles = {name: "statistic" if name in ("mean", "var") else "trained" for name in arrays}
    state, constants, graphs = State.of(arrays, roles, identity, released), Constants(), {}

    def trace(builder, mode):
        ports = Ports(builder)
        names = "tokens", "mask", "domain", "targets"
        tokens, mask, domain, targets = (
            ports.take(name, array.shape, array.dtype.name)
            for name, array in zip(names, tagger_inputs(), strict=True)
        )
        own = {it.name: Value.dense(it.tensor, it.shape) for it in state.weights}
        words = shaping.looked_up(builder, own["table"], 0, tokens, wraps=False)
        window = [convolutions.Geometry(3, 1, 1, 1, 1)]
        h = convolutions.convolve(builder, words.transposed([0, 2, 1]), own["conv"], None, window)
        running = own["mean"], own["var"]
        moments = tuple(normalisation.by_channel(builder, it, h) for it in running)
        if mode == "training":
            moments = normalisation.batch_moments(builder, h)
            moved = normalisation.tracked(builder, running, h, moments, 0.1)
            builder.updates |= {old.tensor: new for old, new in zip(running, moved, strict=True)}
        offsets = shaping.looked_up(builder, own["offsets"], 0, domain, wraps=False)
        offsets = builder.reshape(offsets, (BATCH, CLASSES, 1))
        h = normalisation.normalised(builder, h, moments, 1e-5, 1.0, offsets)
        chances = composites.softmax(builder, h, 1)
        masked = sympy.Piecewise(((x - y) ** 2, z > 0), (0, True))
        errors = builder.apply(masked, x=chances, y=targets, z=mask)
        loss = builder.reshape(builder.mean(errors, range(3)), ())
        return ports.graph([("loss", loss), ("chances", chances)], state, input_grad), ports

    for mode in modes:
        graphs[mode], ports = traced(BATCH, constants, lambda it, mode=mode: trace(it, mode))
    named = tuple(ports.inputs), tuple(ports.outputs)
    return Network(graphs, *named, state, constants, input_grad, {})


def torch_tagger(weights, inputs, training=True):
    """The same in float64. `weights` are tensors, and the statistics among them move."""
    tokens, mask, domain, targets = (torch.as_tensor(it) for it in inputs)
    h = functional.conv1d(weights["table"][tokens].transpose(1, 2), weights["conv"], padding=1)
    h = functional.batch_norm(h, weights["mean"], weights["var"], training=training)
    chances = (h + weights["offsets"][domain.long()][..., None]).softmax(1)
    return ((chances - targets) ** 2 * mask).mean(), chances


def as_tensors(arrays):
    return {
        name: torch.tensor(array, dtype=torch.float64, requires_grad=name not in ("mean", "var"))
        for name, array in arrays.items()
    }


def built(network, out, name=None, **options):
    """A module's folder."""
    if options.get("target") != "wasm":
        options.setdefault("isa", host.best_isa().name)
    return module.build(network, module.Options(name or f"app{next(_numbers)}", out, **options))


def network_class(network, out, **options):
    return imported(built(network, out, **options)).Network


def weights_of(net):
    return {name: it.copy() for name, it in (*net.parameters.items(), *net.statistics.items())}
