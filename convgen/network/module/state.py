"""The file that holds a network's weights. `templates/network/module/state.c.j2` has its layout."""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from convgen.network.ir.network import State

MAGIC = b"convgen\0"

#: Raised whenever a saved file changes its meaning.
FILE_FORMAT = 1

#: The magic, the format, the optimiser, both hashes, the seed, the draws and the steps.
HEADER = struct.Struct("<8sII2Q3Q")
CHECKSUM = struct.Struct("<2Q")

#: Why a file is refused, by the name of that status in C.
REFUSALS = {
    "NOT_A_SAVE": "the file there is not a saved network",
    "OTHER_FORMAT": "the file was saved in another version of the format",
    "OTHER_NETWORK": "the file was saved by a module of another network",
    "DAMAGED": "the file is damaged or cut short",
}


def initial_file(state: State) -> bytes:
    """The model's own weights, as `save` would write them before any step."""
    header = HEADER.pack(MAGIC, FILE_FORMAT, 0, state.network_hash, state.trained_hash, 0, 0, 0)
    arrays = (state.initial[weight.name].astype("<f4").tobytes() for weight in state.weights)
    body = b"".join([header, *arrays])
    return body + _checksum(body)


def has_run(data: bytes) -> bool:
    """Whether a file was saved after a training pass or a step."""
    return len(data) >= HEADER.size and any(HEADER.unpack_from(data)[-2:])


def read(state: State, data: bytes) -> dict[str, NDArray[np.float32]]:
    """Each weight of a saved file, by name. Raises `ValueError` wherever `load` would refuse it."""

    def refuse(status: str, condition: object) -> None:
        if condition:
            raise ValueError(REFUSALS[status])

    refuse("NOT_A_SAVE", not data.startswith(MAGIC))
    refuse("DAMAGED", len(data) < HEADER.size)
    _, file_format, _, identity, *_ = HEADER.unpack_from(data)
    refuse("OTHER_FORMAT", file_format != FILE_FORMAT)
    saved = state.weights
    if identity != state.network_hash:
        refuse("OTHER_NETWORK", not state.released or identity != state.released.identity)
        saved = tuple(it for it in saved if state.released and it.name in state.released.names)
    body, end = memoryview(data)[: -CHECKSUM.size], HEADER.size
    refuse("DAMAGED", len(body) % 4 or len(body) < end + sum(it.tensor.bytes for it in saved))
    refuse("DAMAGED", data[-CHECKSUM.size :] != _checksum(body))
    arrays = {it.name: np.asarray(state.initial[it.name], np.float32) for it in state.weights}
    for it in saved:
        arrays[it.name] = np.frombuffer(data, "<f4", it.tensor.size, end).reshape(it.shape)
        end += it.tensor.bytes
    return arrays


def _checksum(body: bytes | memoryview) -> bytes:
    running = np.cumsum(np.frombuffer(body, "<u4"), dtype=np.uint64)
    return CHECKSUM.pack(int(running[-1]), int(running.sum()))
