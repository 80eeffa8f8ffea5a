"""Frozen passes against the reference and the general kernels."""

import subprocess

import pytest
from known import batched, build, check_against_general, check_against_reference, imported
from support import Case, random_case

from convgen.compiler.plan.spec import GRADS
from convgen.compiler.toolchain import cc, host

LAST = (True,) * 3

#: Each kernel and each way of handing over, with enough work for several plans.
KINDS = {
    "winograd": Case((2, 32, 20, 22), (32, 32, 3, 3), padding=1),
    "strided": Case((2, 24, 31, 29), (40, 24, 2, 3), stride=(2, 3), padding=1, last=LAST),
    "stem": Case((2, 3, 50, 47), (24, 3, 5, 5), stride=2, padding=2, padding_mode="reflect"),
    "patches": Case((2, 20, 6, 5), (20, 3, 4, 4), stride=4, transposed=True),
    "depthwise": Case((2, 40, 20, 23), (40, 1, 5, 5), padding=2, groups=40),
    "stencil": Case((2, 64, 19, 18), (64, 1, 3, 3), 2, 1, groups=64, last=LAST),
    "grouped": Case((2, 64, 14, 15), (64, 4, 3, 3), padding=1, groups=16, last=LAST),
    "thin": Case((1, 2, 60, 70), (2, 2, 3, 3), padding="causal"),
    "one position": Case((1, 70, 1, 3), (100, 70, 3, 3), padding=(1, 0)),
}


def check(tmp_path, cases, grads=GRADS, **fields):
    layers = imported(build(tmp_path, cases, grads, **fields)).layers
    for name, case in cases.items():
        check_against_reference(layers[name], case, grads)
        check_against_general(layers[name], case, grads)


def test_layers_that_share_their_units(tmp_path):
    drawn = {f"drawn {seed}": batched(random_case(seed, 2)) for seed in range(8)}
    check(tmp_path, KINDS | drawn)


def test_a_layer_whose_unit_holds_few_tiles(tmp_path):
    check(tmp_path, {"thin": KINDS["thin"]}, ("input", "weight"))


@pytest.mark.parametrize("name", KINDS)
def test_each_plan_names_all_the_code_that_it_calls(tmp_path, name):
    folder = build(tmp_path, {name: KINDS[name]}, ("input", "weight"), source_only=True)
    flags = ("-fsyntax-only", "-Wall", "-Wextra", "-Werror")
    subprocess.run([*cc.find(), *flags, *folder.glob("src/*.c")], check=True)


def test_the_planner_is_built_once(tmp_path, monkeypatch):
    build(tmp_path, {"a": KINDS["thin"]}, ("input",), source_only=True)
    monkeypatch.delattr("convgen.compiler.toolchain.builder.build")
    build(tmp_path, {"a": KINDS["strided"]}, ("input",), source_only=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_layer_on_its_own_gets_the_least_code(tmp_path, name):
    for grad in GRADS:
        check(tmp_path, {name: KINDS[name]}, (grad,))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_every_rank_and_type(tmp_path, dtype):
    drawn = {f"l{n}": batched(random_case(n, 1 + n % 6, dtype=dtype)) for n in range(12)}
    check(tmp_path, drawn | {"wide": Case(**vars(KINDS["strided"]) | {"dtype": dtype})})


@pytest.mark.slow
@pytest.mark.parametrize("isa", [isa.name for isa in host.runnable_isas()[1:]])
def test_the_other_instruction_sets(tmp_path, isa):
    layers = imported(build(tmp_path, KINDS, isas=(isa,))).layers
    for name, case in KINDS.items():
        check_against_reference(layers[name], case)


def test_bfloat16_has_plans_for_processors_with_and_without_a_dot_product(tmp_path):
    case = Case(**vars(KINDS["strided"]) | {"dtype": "bfloat16"})
    check_against_reference(
        imported(build(tmp_path, {"a": case}, ["weight"])).layers["a"], case, ["weight"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case((1, 2, 150, 140), (2, 1, 31, 33), padding="same", groups=2),
        Case((2, 2, 20000), (2, 2, 1500), padding="causal"),
    ],
)
def test_the_fft_and_what_takes_over_from_it(tmp_path, case):
    folder = build(tmp_path, {"a": case})
    assert '"fft' in (folder / "__init__.py").read_text()
    check_against_general(imported(folder).layers["a"], case, threads=(1, 3))
