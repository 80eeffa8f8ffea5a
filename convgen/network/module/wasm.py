"""A network's module for JavaScript: one `.wasm` file with its weights, and an ES module."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import accumulate

from convgen.compiler.emit import manifest
from convgen.compiler.emit.build_files import makefile
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain.tools import Toolchain
from convgen.network.emit.spelling import string
from convgen.network.ir.network import Named
from convgen.network.ir.tensors import ITEM_BYTES, MAX_WHOLE
from convgen.network.module.sources import ELEMENTWISE_LOSSES, Compiled, loss_output
from convgen.network.module.state import CHECKSUM, HEADER
from convgen.network.module.statuses import STATUSES
from convgen.network.passes.memory import LINE, lined

#: Not every browser gives a module more.
_MAX_BYTES = 2**31 - 2**24

_EXPORTS = "src/network/exports.c"


def package(
    spec: Spec, made: Compiled, toolchain: Toolchain, command: str, data: Mapping[str, bytes]
) -> Sources:
    """The whole module. `data` holds the first weights, which the `.wasm` file embeds."""
    network, ports = made.network, (*made.network.inputs, *made.network.outputs)
    *offsets, ports_bytes = accumulate((lined(port.tensor.bytes) for port in ports), initial=0)
    # JavaScript passes everything through one block: the inputs and outputs, or a loss's values,
    # gradient and labels, or a saved state, which may have two moments of every weight.
    largest = max(port.tensor.size for port in ports)
    loss_bytes = largest * (2 * ITEM_BYTES["float32"] + ITEM_BYTES["int64"])
    saved_bytes = HEADER.size + 3 * network.state.size * ITEM_BYTES["float32"] + CHECKSUM.size
    exchange_bytes = max(ports_bytes, loss_bytes, saved_bytes) + LINE
    total = made.arena_bytes + made.state_bytes + exchange_bytes + sum(map(len, data.values()))
    if total > _MAX_BYTES:
        raise ValueError(
            f"the module would take {total / 2**30:.1f} GiB, but --target wasm has less than 2; "
            "give a smaller --input-shape"
        )

    def described(entry: Named, **more: object) -> dict[str, object]:
        return {"name": entry.name, "shape": entry.shape, "role": entry.role, **more}

    placed = [
        described(port, dtype=port.tensor.dtype, offset=at)
        for port, at in zip(ports, offsets, strict=True)
    ]
    description = {
        "inputs": placed[: len(network.inputs)],
        "outputs": placed[len(network.inputs) :],
        "weights": [described(weight) for weight in network.state.weights],
        "batch": network.batch,
        "least_batch": network.least_batch,
        "fixed_by": network.fixed_by,
        "trains": network.trains,
        "input_grad": network.input_grad,
        "loss_output": loss_output(network),
        "arena_bytes": made.arena_bytes,
        "exchange_bytes": exchange_bytes,
    }
    values = {
        "program": network,
        "command": command,
        "description": string(json.dumps(description, separators=(",", ":"))),
        "offsets": offsets,
        "exchange_bytes": exchange_bytes,
        "initial": next(iter(data)),
        "losses": ELEMENTWISE_LOSSES,
        "statuses": list(STATUSES),
        "max_integer": MAX_WHOLE,
        "loss_output": loss_output(network),
    }
    exports = {_EXPORTS: render("network/wasm/exports.c.j2", spec, **values)}
    library = made.sources + Sources(exports, (Unit(_EXPORTS),))
    embedded = Sources(dict.fromkeys(data, ""))  # so that make rebuilds when they are replaced
    files = {
        **library.files,
        f"{spec.name}.mjs": render("network/wasm/network.mjs.j2", spec, **values),
        f"{spec.name}.d.mts": render("network/wasm/network.d.mts.j2", spec, **values),
        "Makefile": makefile(spec, library + embedded, toolchain, command),
    }
    return Sources({**files, manifest.FILE: manifest.listing(spec, files, data)}, library.units)
