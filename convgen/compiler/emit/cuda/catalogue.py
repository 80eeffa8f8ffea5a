"""Which kernels a CUDA library holds: the tiles, the ways to read operands, and the strips."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from convgen.compiler.plan.spec import Spec
from convgen.runtime.names import DTYPE_SUFFIXES

ELEMENTS = {"float32": "float", "float64": "double", "float16": "Half", "bfloat16": "Bfloat"}


@dataclass(frozen=True)
class Tile:
    """A block's share of a product, and a thread's (on tensor cores, a warp's).

    `cost` is per multiplication. `resident` blocks must fit the registers of a multiprocessor.
    """

    name: str
    rows: int
    columns: int
    my_rows: int
    my_columns: int
    cost: float
    resident: int = 1


_TENSOR_CORE_TILES = (
    Tile("large", 128, 128, 64, 32, 1.0),
    Tile("small", 128, 64, 64, 32, 1.2),
    Tile("thin", 128, 32, 32, 32, 1.8),
)
_FMA_TILES = {
    "float32": (
        Tile("large", 128, 128, 8, 8, 1.0),
        Tile("small", 128, 64, 8, 8, 1.05),
        Tile("thin", 128, 32, 8, 4, 1.25),
    ),
    "float64": (
        Tile("large", 128, 64, 8, 4, 1.0),
        Tile("small", 64, 64, 4, 4, 1.1),
        Tile("thin", 64, 32, 4, 4, 1.2),
    ),
}


@dataclass(frozen=True)
class Core:
    """What multiplies tiles: its class, its tiles, and its speed beside plain multiply-adds."""

    name: str
    element: str
    tiles: tuple[Tile, ...]
    speed: int

    def type(self, tile: Tile) -> str:
        """The C++ type for one of the tiles."""
        shape = f"{tile.rows}, {tile.columns}, {tile.my_rows}, {tile.my_columns}"
        return f"{self.name}<{self.element}, {shape}>"


def core_of(spec: Spec, dtype: str) -> Core:
    """The core of a real `dtype`. float32 goes to the tensor cores only as TF32."""
    if dtype in _FMA_TILES and not (spec.tf32 and dtype == "float32"):
        return Core("FmaCore", ELEMENTS[dtype], _FMA_TILES[dtype], 1)
    return Core("MmaCore", ELEMENTS[dtype], _TENSOR_CORE_TILES, 2 if dtype == "float32" else 4)


@dataclass(frozen=True)
class Reading:
    """How a dense kernel reads its source and its factor; see `Access` in pieces.cuh.

    `rows` says what it is for: "pixels" (results x and g), "taps" (result w), or both.
    """

    source: str
    factor: str
    rows: tuple[str, ...]
    tiles: tuple[str, ...] = ("large", "small", "thin")
    wide: bool = False


READINGS = (
    # Channels-last; the second also suits a channels-first layer of one tap.
    Reading("vector_terms", "vector_lines", ("pixels",)),
    Reading("vector_lines", "vector_lines", ("pixels", "taps")),
    # Channels-first; the first also suits channels-last images of a few channels.
    Reading("safe_lines", "vector_lines", ("pixels", "taps")),
    Reading("safe_terms", "vector_terms", ("taps",)),
    # Odd sizes, odd addresses and mixed orders.
    Reading("safe_terms", "vector_lines", ("pixels", "taps"), ("small",)),
    Reading("safe_terms", "safe_terms", ("taps",), ("small",)),
    Reading("safe_lines", "safe_lines", ("taps",), ("small",)),
    # Arrays of 2^31 elements or more, and kernels with too many taps for a 32-bit guard.
    Reading("safe_lines", "safe_lines", ("pixels", "taps"), ("small",), wide=True),
    Reading("safe_terms", "safe_terms", ("pixels", "taps"), ("small",), wide=True),
)


@dataclass(frozen=True)
class Strip:
    """How a depthwise kernel walks its axis. A stride of 0 is any stride and any dilation."""

    chunk: int
    stride: int
    cost: float


STRIPS = (Strip(3, 1, 7.0), Strip(8, 1, 4.0), Strip(3, 2, 10.0), Strip(1, 0, 14.0))

#: The staged kernels' chunks of taps and their strides. Those for pixels take any row of taps.
STAGED = {"pixels": ((0, 1), (0, 2)), "taps": ((3, 1), (8, 1), (16, 1), (3, 2), (8, 2))}

#: The kernels beside the products, in the order of `Catalogue` in catalogue.h:
#: their class, their parameter, their file, and the results that need them.
SUPPORT = {
    "pack_weight": ("PackWeight", "PackJob", "copies.cuh", {"g", "x"}),
    "fill": ("Fill", "ArrayJob", "copies.cuh", {"g", "x", "w", "bias"}),
    "pad": ("Pad", "ArrayJob", "copies.cuh", {"g", "w"}),
    "fold": ("Fold", "ArrayJob", "copies.cuh", {"x"}),
    "sum_channels": ("SumChannels", "BiasJob", "sums.cuh", {"bias"}),
    "add_parts": ("AddParts", "Job<Contraction>", "sums.cuh", {"g", "x", "w", "bias"}),
}


@dataclass(frozen=True)
class Kernel:
    """One `__global__` function. `traits` are what the planner is told, if it may choose it."""

    name: str
    body: str
    job: str
    source: str
    resident: int = 1
    describe: str = ""
    traits: tuple[object, ...] = ()


@dataclass(frozen=True)
class Catalogue:
    """One element type's kernels, by the unit that defines them, slowest to compile first."""

    core: Core
    units: Mapping[str, tuple[Kernel, ...]]
    support: Mapping[str, Kernel]


def catalogue(spec: Spec, dtype: str) -> Catalogue:
    """The kernels that `spec`'s passes can reach in one real `dtype`."""
    suffix, core = DTYPE_SUFFIXES[dtype], core_of(spec, dtype)
    needs = {"pixels": {"g", "x"}, "taps": {"w"}}
    rows = [kind for kind, results in needs.items() if results & spec.results]
    support = {
        role: Kernel(f"{role}_{suffix}", f"{body}<{core.element}>", job, source)
        for role, (body, job, source, results) in SUPPORT.items()
        if results & spec.results
    }
    units = {f"dense_{tile.name}": tuple(_dense(dtype, core, tile, rows)) for tile in core.tiles}
    units = dict(sorted(units.items(), key=lambda unit: -len(unit[1])))
    units |= {f"depthwise_{kind}": tuple(_depthwise(spec, dtype, core, kind)) for kind in rows}
    units |= {f"staged_{kind}": tuple(_staged(spec, dtype, kind)) for kind in rows}
    units["support"] = tuple(support.values())
    paths = {f"src/{unit}_{suffix}.cu": kernels for unit, kernels in units.items() if kernels}
    return Catalogue(core, paths, support)


def _index(wide: bool) -> str:
    return "uint64_t" if wide else "uint32_t"


def _dense(dtype: str, core: Core, tile: Tile, rows: list[str]) -> Iterator[Kernel]:
    for reading in READINGS:
        if tile.name not in reading.tiles or not set(reading.rows) & set(rows):
            continue
        source, factor = reading.source.upper(), reading.factor.upper()
        words = ("dense", f"{tile.rows}x{tile.columns}", reading.source, reading.factor)
        cost = tile.cost * (1.5 if reading.wide else 1)
        uses = ("pixels" in reading.rows, "taps" in reading.rows)
        yield Kernel(
            name=_name(words, reading.wide, dtype),
            body=f"Dense<{core.type(tile)}, {_index(reading.wide)}, {source}, {factor}>",
            job="Job<Contraction>",
            source="dense.cuh",
            resident=tile.resident,
            describe="dense_kernel",
            traits=(*uses, reading.wide, round(cost, 2), tile.rows, tile.columns, source, factor),
        )


def _can_stride(spec: Spec, rows: str, stride: int, axes: slice) -> bool:
    """Whether the windows of some pass can lie `stride` apart on one of those axes."""
    if not spec.stride or (stride == 1 and rows == "pixels" and "x" in spec.results):
        return True
    return stride in spec.stride[axes] and (rows == "taps" or "g" in spec.results)


def _depthwise(spec: Spec, dtype: str, core: Core, rows: str) -> Iterator[Kernel]:
    vector = 2 if dtype == "float64" else 4
    strips = [
        it for it in STRIPS if not it.stride or _can_stride(spec, rows, it.stride, slice(None))
    ]
    forms = [(strip, width, False) for strip in strips for width in (vector, 1)]
    for strip, width, wide in [*forms, (STRIPS[-1], 1, True)]:
        walk = f"{strip.chunk}taps_stride{strip.stride}" if strip.stride else "any"
        words = ("depthwise", rows, walk, "vector" if width > 1 else "safe")
        arguments = f"{ELEMENTS[dtype]}, {_index(wide)}, {strip.chunk}, {strip.stride}, {width}"
        cost = strip.cost * core.speed * (1.5 if wide else 1)
        cost /= 2 if width > 1 else 1
        yield Kernel(
            name=_name(words, wide, dtype),
            body=f"Strip{rows.title()}<{arguments}>",
            job="Job<Strips>",
            source="depthwise.cuh",
            describe="strip_kernel",
            traits=(rows == "taps", wide, cost, strip.chunk, strip.stride, width),
        )


def _staged(spec: Spec, dtype: str, rows: str) -> Iterator[Kernel]:
    for chunk, stride in STAGED[rows]:
        # Of a stride's kernels, the planner takes the first whose chunk holds a row, or the last.
        chunks = [each for each, its_stride in STAGED[rows] if its_stride == stride]
        if spec.kernel_size:
            chunks = [next((it for it in chunks if it >= spec.kernel_size[-1]), chunks[-1])]
        if chunk not in chunks or not _can_stride(spec, rows, stride, slice(-1, None)):
            continue
        arguments = (ELEMENTS[dtype], *([chunk] if chunk else []), stride)
        words = ("staged", rows, f"{chunk}taps_stride{stride}" if chunk else f"stride{stride}")
        yield Kernel(
            name=_name(words, False, dtype),
            body=f"Staged{rows.title()}<{', '.join(map(str, arguments))}>",
            job="StagedJob",
            source="staged.cuh",
            describe="staged_kernel",
            traits=(rows == "taps", chunk, stride),
        )


def _name(words: tuple[str, ...], wide: bool, dtype: str) -> str:
    return "_".join((*words, *(["wide"] if wide else []), DTYPE_SUFFIXES[dtype]))
