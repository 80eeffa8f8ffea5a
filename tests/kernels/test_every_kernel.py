"""Each kernel against the reference, whether or not the planner would pick it."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from candidates import check_all_kernels
from support import Case, check_case, random_case

import convgen
from convgen.compiler.emit.cpu.machine import Machine
from convgen.compiler.toolchain import host

DATA_KERNELS = (
    "dense",
    "dense, streaming",
    "planar",
    "patches",
    "col2im",
    "overlaps",
    "depthwise",
    "stencil",
    "grouped",
    "winograd",
    "winograd, streaming",
    "unpacked",
)
WEIGHT_KERNELS = (
    "dense",
    "im2col",
    "planar",
    "depthwise",
    "stencil",
    "grouped",
    "winograd",
    "patches",
)
EVERY_KERNEL = {
    *((grad, kernel) for grad in ("forward", "input") for kernel in DATA_KERNELS),
    *(("weight", kernel) for kernel in WEIGHT_KERNELS),
}
ORDERS = pytest.mark.parametrize("last", [(False,) * 3, (True,) * 3], ids=["first", "last"])
MACHINE = Machine("float32", host.best_isa())


def around(*edges):
    return sorted({size for edge in edges for size in (edge - 1, edge, edge + 1) if size > 0})


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_random_cases_reach_every_kernel(dims):
    ran = set()
    for seed in range(60):
        channels = (5, 20, 40)[seed % 3] if dims < 3 else (5, 20)[seed % 2]
        ran |= check_all_kernels(random_case(seed, dims, channels=channels))
    heavy = (150, 130, *{1: (4,), 2: (3, 2), 3: (2, 2, 3)}[dims])
    ran |= check_all_kernels(Case((2, 130, *(6,) * dims), heavy, padding=1))
    for transposed in (False, True):
        patches = (2, 5 if transposed else 3, *(4,) * dims), (5, 3, *(4,) * dims)
        ran |= check_all_kernels(Case(*patches, stride=4, transposed=transposed))
    for size in (1, 4):
        grouped = (2, 40, *(5,) * dims), (40, size, *(3,) * dims)
        ran |= check_all_kernels(Case(*grouped, padding=1, groups=40 // size))
    assert ran == EVERY_KERNEL


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_random_cases_in_the_other_types(dtype):
    for seed in range(40):
        check_all_kernels(random_case(seed, 2, dtype=dtype))


@ORDERS
def test_channel_counts_around_vectors_and_panels(last):
    lanes = MACHINE.lanes
    counts = around(2, *(lanes * n for n in range(1, 2 * MACHINE.panel_vectors + 2)))
    for count, other in zip(counts, reversed(counts), strict=True):
        check_all_kernels(Case((1, count, 5, 9), (other, count, 3, 2), padding=1, last=last))


@ORDERS
def test_every_tile_of_the_micro_kernel(last):
    for width in MACHINE.tile_heights:
        for rows in range(1, MACHINE.many_rows + 10):
            channels = width * MACHINE.lanes
            terms = 1 + rows % 11  # whole turns of an unrolled loop, and what is left after them
            check_all_kernels(Case((1, terms, rows), (channels, terms, 1), last=last))
            check_all_kernels(Case((1, rows, channels), (2, rows, 1), last=last))


@ORDERS
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_blocks_of_every_shape(last, stride):
    sizes = itertools.cycle([1, 2, *around(7, 128), 20])
    for taps in range(1, 2 * MACHINE.tap_blocks()[-1].columns + 2):
        for rows in range(1, 5):
            groups = (2 * MACHINE.lanes, MACHINE.lanes + 1)[(rows + taps) % 2]
            shapes = (1, groups, 4, next(sizes) * stride), (groups, 1, rows, taps)
            check_all_kernels(Case(*shapes, (1, stride), "same", groups=groups, last=last))


@pytest.mark.parametrize("kernel, size", [("stencil", 1), ("grouped", 4), ("grouped", 8)])
def test_groups_in_the_lanes_at_any_geometry_and_count(kernel, size):
    counts = itertools.cycle(around(*(n * MACHINE.lanes // size for n in (3, 4, 9))))
    for seed, groups in zip(range(30), counts, strict=False):
        drawn = random_case(seed + 30 * size, 1 + seed % 3)
        taps, image = drawn.weight[2:], drawn.input[-drawn.dims :]
        shapes = {"input": (2, groups * size, *image), "weight": (groups * size, size, *taps)}
        ran = check_all_kernels(Case(**vars(drawn) | shapes | {"groups": groups}), threads=3)
        assert (("weight", kernel) in ran) == (math.prod(taps) <= 49 and size <= MACHINE.lanes)


@ORDERS
def test_winograd_tiles_for_each_stride_and_padding(last):
    rng = random.Random(0)
    for taps in range(2, 10):
        for stride in range(1, min(taps, 4) + 1):
            for before in range(stride + 1):
                shapes = (2, 16, rng.randint(taps, 40)), (16, 16, taps)
                ran = check_all_kernels(Case(*shapes, stride, [(before, 1)], last=last))
                assert ("input", "winograd") in ran


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("batch", [5, 6, 9, 13])
def test_shared_winograd_points_of_samples_that_slice_unevenly(batch, threads):
    case = Case((batch, 40, 9), (520, 40, 3), padding=1)
    check_case(convgen.Conv, case, ["weight"], algorithm="winograd", threads=threads)


def test_windows_that_tile_the_image():
    rng = random.Random(0)
    for _ in range(40):
        taps = [rng.choice((1, 2, 3, 4, 9)) for _ in range(rng.randint(0, 2))]
        taps.insert(rng.randint(0, len(taps)), rng.choice((2, 5, 8)))
        sizes = [rng.randint(1, 4) for _ in taps]
        groups, thin, wide = rng.choice((1, 1, 3)), rng.randint(1, 5), rng.choice((1, 7, 16, 260))
        transposed = rng.random() < 0.5
        image = sizes if transposed else [n * k for n, k in zip(sizes, taps, strict=True)]
        case = Case(
            (2, groups * (wide if transposed else thin), *image),
            (groups * wide, thin, *taps),
            stride=tuple(taps),
            groups=groups,
            transposed=transposed,
            last=tuple(rng.random() < 0.5 for _ in range(3)),
        )
        assert ("forward" if transposed else "input", "patches") in check_all_kernels(
            case, threads=3
        )


@ORDERS
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_few_positions_with_rows_of_every_length(last, dtype):
    tile, lanes = MACHINE.unpacked_tile, MACHINE.lanes
    lengths = itertools.cycle(around(1, *(lanes * n for n in (1, 2, tile.columns, 25, 65))))
    for positions in range(1, 2 * tile.rows + 2):
        for rows in (1, tile.columns + 1, 49):
            taps, depth = 1 + (positions + rows) % 3, next(lengths)
            padding = (0, positions % 2 * (taps // 2))
            shapes = (1, depth, 1, positions + taps - 1), (rows, depth, 1, taps)
            case = Case(*shapes, padding=padding, dtype=dtype, last=last)
            ran = check_all_kernels(case, algorithm="direct", threads=3)
            assert {("forward", "unpacked"), ("input", "unpacked"), ("weight", "patches")} <= ran


@pytest.mark.parametrize("groups", [32, 34, 62, 63, 96])
def test_stencils_on_bfloat16_where_it_lies(groups):
    for stride in (1, 2):
        shapes = (2, groups, 7, 9), (groups, 1, 3, 3)
        case = Case(*shapes, stride, 1, groups=groups, dtype="bfloat16", last=(True,) * 3)
        assert {("input", "stencil"), ("weight", "stencil")} <= check_all_kernels(case)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("stride", [2, 3, 4, 5])
def test_rows_that_are_dealt_into_phases(stride, dtype):
    for before in range(stride + 1):
        length = (MACHINE.lanes + 3 + 7 * before) * stride + before
        shapes = (1, 3, 2, length), (2, 3, 1, stride + before % 3)
        case = Case(*shapes, (1, stride), [0, (before, 1)], dtype=dtype)
        assert ("input", "planar") in check_all_kernels(case, algorithm="direct")


@ORDERS
@pytest.mark.parametrize("dims", [1, 2, pytest.param(3, marks=pytest.mark.slow)])
def test_few_channels_on_one_side_of_long_lines(dims, last):
    for seed in range(8):
        taps = (*[1 + seed % 3] * (dims - 1), 2 + seed % 4)
        image = (*[5] * (dims - 1), (3 + seed % 3) * MACHINE.lanes)
        thin, wide = 1 + seed % 3, (9, 16, 40)[seed % 3]
        spread = Case((2, thin, *image), (wide, thin, *taps), 1 + seed // 3, 2, 1 + seed % 2)
        head = Case((2, wide, *image), (thin, wide, *taps), 1, ("same", 3)[seed % 2], 1 + seed % 2)
        for case, expected in ((spread, ("input", "col2im")), (head, ("weight", "im2col"))):
            ran = check_all_kernels(replace(case, last=last), algorithm="direct", threads=3)
            assert expected in ran or thin >= MACHINE.lanes


@ORDERS
def test_long_rows_of_the_weight_at_many_positions(last):
    case = Case((2, 19, 30, 34), (5, 19, 4, 4), stride=2, padding=(0, 2), last=last)
    assert ("forward", "unpacked") in check_all_kernels(case, algorithm="direct", threads=3)


LARGE = {
    "one frame": Case((2, 200, 3), (400, 200, 3)),
    "one position, in groups": Case((1, 600, 1, 1), (1000, 300, 1, 1), groups=2),
    "upsampling head": Case((1, 21, 4, 5), (21, 21, 12, 12), stride=6, padding=3, transposed=True),
    "wide patches": Case((2, 40, 32, 24), (50, 40, 4, 4), stride=4),
    "dense": Case((2, 48, 50, 70), (32, 48, 3, 3), padding=1),
    "pointwise": Case((3, 96, 40, 60), (80, 96, 1, 1)),
    "pointwise, in whole vectors": Case((2, 150, 48, 56), (40, 150, 1, 1)),
    "pointwise, grouped": Case((2, 24, 4000), (40, 3, 1), groups=8),
    "pointwise, wide": Case((3, 256, 9, 11), (272, 256, 1, 1)),
    "depthwise, small images": Case((9, 24, 5, 4), (24, 1, 5, 5), padding=2, groups=24),
    "shortcut": Case((2, 64, 61, 63), (96, 64, 1, 1), stride=2),
    "heavy": Case((3, 200, 15, 13), (176, 200, 3, 3), stride=(2, 1), padding=1),
    "dilated": Case((1, 32, 70, 70), (32, 32, 3, 3), padding=12, dilation=12),
    "very dilated": Case((2, 32, 9000), (16, 32, 3), padding=1000, dilation=1000),
    "dilated with a stride": Case((1, 32, 30000), (16, 32, 3), stride=3, dilation=4001),
    "upsampling": Case((2, 64, 700), (64, 32, 16), stride=8, padding=4, transposed=True),
    "stem": Case((2, 3, 150, 170), (40, 3, 7, 7), stride=2, padding=3),
    "head": Case((1, 40, 20, 30, 40), (2, 40, 3, 3, 3), padding=1),
    "very long kernel": Case((1, 2, 9, 1100), (2, 1, 5, 1000), groups=2),
    "frames": Case((2, 2, 9000), (40, 1, 300), stride=70, padding=100, groups=2),
    "frames with gaps": Case((2, 20, 9, 40), (20, 3, 5, 11), (2, 13), (4, 3), transposed=True),
    "patches": Case((2, 3, 96, 96), (24, 3, 16, 16), stride=16),
    "groups": Case((2, 96, 50, 60), (96, 4, 3, 3), padding=1, groups=24),
    "groups of 8": Case((2, 264, 21, 30), (264, 8, 3, 3), stride=(2, 1), padding=1, groups=33),
    "depthwise": Case((2, 48, 90, 100), (48, 1, 3, 3), padding=1, groups=48),
    "depthwise, wide": Case((1, 300, 30, 40), (300, 1, 5, 5), stride=2, padding=2, groups=300),
    "depthwise, dilated": Case((3, 70, 30, 33), (70, 1, 3, 5), (1, 2), 4, (3, 2), groups=70),
    "depthwise, very wide": Case((2, 1030, 9, 12), (1030, 1, 3, 3), 2, 1, groups=1030),
    "heavy, in groups": Case((5, 352, 9, 30), (352, 176, 2, 3), padding=2, dilation=2, groups=2),
    "depthwise, large": Case((1, 16, 40, 40), (16, 1, 19, 17), padding=8, groups=16),
    "reflected": Case((2, 16, 90, 110), (16, 16, 3, 3), padding=2, padding_mode="reflect"),
}


@ORDERS
@pytest.mark.parametrize("name", LARGE)
def test_problems_of_many_tasks(name, last):
    check_all_kernels(Case(**vars(LARGE[name]) | {"last": last}), threads=3)
