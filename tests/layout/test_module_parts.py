"""A generated module gets the part of the runtime that it uses, and no more."""

import re

import pytest

from convgen.compiler import stages
from convgen.compiler.emit.package import package
from convgen.compiler.emit.rendering import Sources
from convgen.compiler.plan.spec import Spec

OPTIONAL = ("gpu/__init__", "gpu/layers", "layers", "stacking", "tuning")


def python_files(spec):
    files = package(spec, Sources({}), stages.toolchain(spec, generic=True)).files
    return {name: text for name, text in files.items() if name.endswith(".py")}


@pytest.mark.parametrize(
    ("spec", "parts"),
    [
        (Spec("m", 1), []),
        (Spec("m", 1, dtypes=("float32", "bfloat16")), ["stacking"]),
        (Spec("m", 1, "cuda"), ["gpu/__init__"]),
    ],
)
def test_optional_parts(spec, parts):
    files = python_files(spec)
    assert [part for part in OPTIONAL if f"_runtime/{part}.py" in files] == parts


def test_a_cpu_module_has_no_code_that_drives_a_gpu():
    text = "".join(python_files(Spec("m", 1)).values())
    assert not re.findall(r"cupy|\.cuda\b|_cuda_get|__dlpack__|\.gpu\b|emulate", text)
