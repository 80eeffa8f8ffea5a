"""What the CPU's rendered sources hold, and that each header stands alone."""

import subprocess

import pytest
from support import Case, check_case, plan_of, random_case

import convgen
from convgen.compiler import modules
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain import cc, host
from convgen.runtime.sources import Bundled

ISAS = tuple(isa.name for isa in host.isas_of(host.architecture()))


def lines(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "spec",
    [
        Spec("alone", 2, isas=ISAS[:1]),
        pytest.param(Spec("alone", 1, dtypes=("bfloat16",), isas=ISAS[:1]), marks=pytest.mark.slow),
        pytest.param(Spec("alone", 4, isas=("portable",)), marks=pytest.mark.slow),
    ],
)
def test_every_header_compiles_alone(tmp_path, spec):
    headers = sorted(modules.build(spec, tmp_path, source_only=True).rglob("*.h"))
    assert len(headers) > 50
    flags = ("-fsyntax-only", "-Werror=implicit-function-declaration", "-x", "c")
    done = subprocess.run([*cc.find(), *flags, *headers], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_pointwise_module_leaves_out_what_it_cannot_use(tmp_path):
    general = modules.build(Spec("general", 2, isas=ISAS), tmp_path, source_only=True)
    spec = Spec("pointwise", 2, kernel_size=(1, 1), stride=(1, 1), isas=ISAS)
    pointwise = modules.build(spec, tmp_path, source_only=True)
    assert lines(pointwise / "src") <= 0.6 * lines(general / "src")
    assert not [*pointwise.rglob("*winograd*"), *pointwise.rglob("*fft*"), *general.rglob("*gpu*")]


@pytest.mark.parametrize(
    "geometry",
    [
        {"kernel_size": (1, 2), "stride": (2, 3), "dilation": (1, 2)},
        pytest.param({"kernel_size": (1, 1), "stride": (1, 1)}, marks=pytest.mark.slow),
        pytest.param(
            {"kernel_size": (3, 3), "stride": (2, 1), "dilation": (1, 3)}, marks=pytest.mark.slow
        ),
    ],
)
def test_every_kernel_with_its_geometry_as_constants(tmp_path, geometry):
    spec = Spec("fixed", 2, isas=(host.best_isa().name,), **geometry)
    source = Bundled(modules.build(spec, tmp_path))
    conv = type("Conv", (convgen.Conv,), {"_source": source})
    drawn = [random_case(seed, 2, **geometry) for seed in range(12)]
    for size in (1, 4):
        shapes = (2, 64, 9, 11), (64, size, *geometry["kernel_size"])
        steps = {field: it for field, it in geometry.items() if field != "kernel_size"}
        drawn.append(Case(*shapes, padding=1, groups=64 // size, **steps))
    for case in drawn:
        for grad in ("forward", "input", "weight"):
            for number in range(plan_of(conv(**case.options), case, grad).candidates):
                check_case(conv, case, [grad], candidate=number + 1)
