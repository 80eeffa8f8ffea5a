"""Networks that are written straight in the IR, with no front end."""

import itertools

import numpy as np
from network_support import imported

from convgen.compiler.toolchain import host
from convgen.network.ir.builder import Constants, traced
from convgen.network.ir.network import Network, Ports, State
from convgen.network.module import build as module

_numbers = itertools.count()

_OWN = [isa.name for isa in host.isas_of(host.architecture())]

#: Those that this processor runs, the fastest first.
ISAS = list(dict.fromkeys([*_OWN[_OWN.index(host.best_isa().name) :], "portable"]))


def program(cases):
    """Each case is a function of a builder and its inputs, and those inputs' shapes."""
    constants, state = Constants(), State.of({}, {}, 0)

    def trace(builder):
        ports, numbers = Ports(builder), itertools.count()
        inputs = [[ports.take(f"x{next(numbers)}", s) for s in shapes] for _, shapes in cases]
        results = [case(builder, *own) for (case, _), own in zip(cases, inputs, strict=True)]
        outputs = [(f"y{number}", value) for number, value in enumerate(results)]
        return ports, ports.graph(outputs, state, input_grad=True)

    ports, graph = traced(1, constants, trace)
    sides = tuple(ports.inputs), tuple(ports.outputs)
    return Network({"training": graph}, *sides, state, constants, True, {})


def run(cases, folder, isa=ISAS[0]):
    """One build for a mapping of names to `(function, inputs, seed)`.

    It gives each name's output, and its inputs' gradients for that seed, which broadcasts.
    """
    shaped = [(case, [array.shape for array in arrays]) for case, arrays, _ in cases.values()]
    options = module.Options(f"loops{next(_numbers)}", folder, isa=isa)
    net = imported(module.build(program(shaped), options)).Network()
    outputs = net.forward(*(array for _, arrays, _ in cases.values() for array in arrays))
    seeds = (
        np.broadcast_to(np.float32(seed), output.shape).copy()
        for (_, _, seed), output in zip(cases.values(), outputs, strict=True)
    )
    gradients = iter(net.backward(*seeds))
    return {
        name: (output, [next(gradients) for _ in arrays])
        for (name, (_, arrays, _)), output in zip(cases.items(), outputs, strict=True)
    }
