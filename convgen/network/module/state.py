"""The file that holds a network's weights."""

from __future__ import annotations

import struct

import numpy as np

from convgen.network.ir.network import State

MAGIC = b"convgen\0"

#: Raised whenever a saved file changes its meaning. `templates/network/files.c.j2` has the layout.
FILE_FORMAT = 1


def initial_file(state: State) -> bytes:
    """The model's own weights, as `save` would write them before any step."""
    hashes = state.network_hash, state.trained_hash
    header = struct.pack("<8sII2Q3Q", MAGIC, FILE_FORMAT, 0, *hashes, 0, 0, 0)
    arrays = (state.initial[weight.name].astype("<f4").tobytes() for weight in state.weights)
    pieces = [header, *arrays]
    words = sums = 0
    for piece in pieces:
        running = np.cumsum(np.frombuffer(piece, "<u4"), dtype=np.uint64)
        sums += words * running.size + int(running.sum())
        words += int(running[-1])
    return b"".join([*pieces, struct.pack("<2Q", words % 2**64, sums % 2**64)])
