"""Packing a matrix product's weight once, where many blocks or tiles of rows will read it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from convgen.network.ir.operations import MatMul, Operation, Pack
from convgen.network.ir.tensors import Tensor
from convgen.network.passes.blocks import LANES

#: With fewer rows a product packs each panel itself, and uses it while it is in the cache.
_MANY_ROWS = 512


def packed(operations: Iterable[Operation]) -> Iterator[Operation]:
    """The same operations, with a `Pack` before each product that gains by it."""
    for operation in operations:
        if isinstance(operation, MatMul) and _gains(operation):
            sizes = operation.depth, operation.columns
            depth, width = sizes if operation.result == "g" else sizes[::-1]
            panels = Tensor(depth * -(-width // LANES) * LANES)  # its rows are whole vectors
            yield Pack(operation, (operation.arrays["w"],), (panels,))
            yield replace(operation, arrays={**operation.arrays, "w": panels}, is_packed=True)
        else:
            yield operation


def _gains(product: MatMul) -> bool:
    return product.result != "w" and product.stack == 1 and product.rows > _MANY_ROWS
