"""Matrix products as rows of a C table: each pass as `result = left @ right`, cut into blocks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import astuple, dataclass

from convgen.compiler.emit.cpu.headers import Headers
from convgen.compiler.emit.cpu.machine import machines_of
from convgen.compiler.emit.cpu.needs import Needs
from convgen.compiler.emit.rendering import render
from convgen.compiler.plan.spec import Spec
from convgen.network.emit.rows import braces
from convgen.network.ir.operations import MatMul
from convgen.network.ir.tensors import ITEM_BYTES
from convgen.network.passes.blocks import LANES
from convgen.network.passes.memory import lined

_WORD = ITEM_BYTES["float32"]

#: `STRIP` of `matmul.h`.
_STRIP = 64

#: A block's most rows and columns. The larger it is, the less is packed for each multiplication.
_MOST_ROWS, _MOST_COLUMNS = 408, 1024

#: The most words of a packed weight that one block reads. They stay in the cache for the next.
_MOST_WORDS = 2**16

#: The terms that are summed in registers, where the result can hold a running sum.
_LONG_DEPTH, _SHORT_DEPTH = 512, 128

#: A weight gradient is cut along its sum too, until it has this many tasks of this many elements,
#: or until the partial results pass this share of the operands.
_TASKS, _TASK_ELEMENTS, _PARTS_SHARE = 32, 2**14, 1 / 8

#: Fewer multiplications are done before a second thread has started.
_WORTH_THREADS = 2**19

#: Fetching a weight takes as long as so many multiplications.
_FETCH = 16


@dataclass(frozen=True)
class Blocked:
    """`matmul` of `matmul.h`, which explains the fields."""

    stack: int
    rows: int
    depth: int
    columns: int
    shrinks: str
    left_along: bool
    right_along: bool
    is_narrow: bool
    right_narrow: bool
    result_narrow: bool
    is_packed: bool
    has_bias: bool
    adds: bool
    most_rows: int
    most_columns: int
    depth_block: int
    splits: int
    threaded: bool
    left_bytes: int
    slot_bytes: int

    def row(self) -> str:
        """Its initializer."""
        return braces(*astuple(self))

    def scratch(self, threads: int) -> int:
        """The bytes of each thread's packed blocks, and then of the partial results."""
        parts = self.splits * self.rows * self.columns * _WORD if self.splits > 1 else 0
        return (threads if self.threaded else 1) * self.slot_bytes + parts


def roles(product: MatMul) -> str:
    """Which arrays are the left operand, the right one and the result."""
    if product.result == "w":
        return "gxw" if product.w_transposed else "xgw"
    return "xwg" if product.result == "g" else "gwx"


def blocked(product: MatMul) -> Blocked:
    """The pass as the kernel sees it."""
    names = roles(product)
    left, right, result = (product.arrays[role] for role in names)
    widths = {"x": product.depth, "g": product.columns}
    is_gradient = product.result == "w"
    if is_gradient:
        rows, depth, columns = widths[names[0]], product.rows, widths[names[1]]
    else:
        rows, depth, columns = product.rows, widths[names[0]], widths[names[2]]
    shrinks = "STACK" if product.stack > 1 else "DEPTH" if is_gradient else "ROWS"

    is_narrow, result_narrow = (tensor.dtype == "bfloat16" for tensor in (left, result))
    most_depth = _SHORT_DEPTH * (1 + is_narrow) if is_gradient else _LONG_DEPTH
    depth_block = _even(depth, depth if result_narrow else most_depth, 2)
    most_rows = _even(rows, _MOST_ROWS, 24)
    widest = _MOST_WORDS // depth_block if product.is_packed else _MOST_COLUMNS
    most_columns = _even(columns, min(widest, _MOST_COLUMNS), _STRIP)
    splits = 1
    if product.sums_samples:
        blocks = -(-rows * columns // _TASK_ELEMENTS)
        affordable = int(_PARTS_SHARE * (left.size + right.size) / result.size)
        splits = max(1, min(_TASKS // blocks, affordable, depth // depth_block))
    padded_rows, padded_depth = (
        -(-size // LANES) * LANES + LANES for size in (most_rows, depth_block)
    )
    left_bytes = padded_rows * padded_depth * _WORD if is_narrow or is_gradient else 0
    right_bytes = 0 if product.is_packed else depth_block * _STRIP * _WORD
    return Blocked(
        product.stack,
        rows,
        depth,
        columns,
        f"SHRINKS_{shrinks if left.batched else 'NOTHING'}",
        left_along=not is_gradient,
        right_along=not is_gradient and product.w_transposed == (product.result == "g"),
        is_narrow=is_narrow,
        right_narrow=right.dtype == "bfloat16",
        result_narrow=result_narrow,
        is_packed=product.is_packed,
        has_bias="bias" in product.arrays,
        adds=result.accumulates,
        most_rows=most_rows,
        most_columns=most_columns,
        depth_block=depth_block,
        splits=splits,
        threaded=max(product.multiplications, _FETCH * product.arrays["w"].size) > _WORTH_THREADS,
        left_bytes=left_bytes,
        slot_bytes=lined(left_bytes + right_bytes),
    )


def units(products: Collection[MatMul], spec: Spec) -> dict[str, str]:
    """The kernels' C for each instruction set, by file name."""
    is_narrow = any(t.dtype == "bfloat16" for it in products for t in it.arrays.values())
    files = {}
    for machine in machines_of(spec, "bfloat16" if is_narrow else "float32") if products else ():
        headers = Headers(spec, machine, Needs(frozen=True, planner=False, pairs=False))
        # By a register tile's width in vectors, its rows.
        tiles = dict.fromkeys(range(1, machine.panel_vectors), 8)
        tiles[machine.panel_vectors] = machine.panel_rows
        vectors = headers.amalgamated('#include "micro/pairs.h"\n')
        files[f"matmul_{machine.isa.name}.c"] = render(
            "network/matmul/unit.c.j2", spec, machine=machine, tiles=tiles, vectors=vectors
        )
    return files


def _even(size: int, most: int, unit: int) -> int:
    """A multiple of `unit` near `most` that cuts `size` into nearly equal blocks."""
    count = -(-size // max(most, unit))
    return -(-size // (count * unit)) * unit
