"""The C entry layer, compiled, over a target that only records what reaches it."""

import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import cffi
import pytest

from convgen.compiler.emit.interface import interface
from convgen.compiler.plan.spec import ALL_VARIANTS, Spec, Variant

LIMIT = 2**31
WARNINGS = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LAYER = {
    "batch": 2,
    "in_channels": 4,
    "out_channels": 6,
    "groups": 2,
    "input_size": (7, 8),
    "kernel_size": (3, 2),
    "stride": (2, 1),
    "dilation": (1, 3),
    "pad_before": (1, 0),
    "pad_after": (0, 2),
}
#: Nothing reads the arrays, so far-apart numbers serve as their addresses.
ADDRESSES = (1 << 60, 2 << 60, 3 << 60, 4 << 60)
ARRAYS = {"forward": 4, "input": 3, "weight": 3, "bias": 2}


def write(spec, folder):
    files = interface(spec).files
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    return files


class Module:
    def __init__(self, folder, **fields):
        files = write(Spec("conv", 2, **fields), folder)
        recorder = Path(__file__).with_name("recorder.c")
        flags = [*WARNINGS, "-shared", "-fPIC", "-fvisibility=hidden", "-I.", "-o", "lib.so"]
        subprocess.run(["cc", *flags, "src/entry.c", recorder], cwd=folder, check=True)
        self.ffi = cffi.FFI()
        self.ffi.cdef(re.search(r"begin\. \*/(.*)/\* Declarations end", files["conv.h"], re.S)[1])
        self.ffi.cdef(re.search(r"enum \{ DIMS.*\} form_arrays;", files["src/form.h"], re.S)[0])
        self.ffi.cdef("extern form last_form; extern form_arrays last_arrays;")
        self.ffi.cdef("extern caller last_caller;")
        self.ffi.cdef("extern size_t last_workspace_size; extern int last_threads, calls;")
        self.lib = self.ffi.dlopen(str(folder / "lib.so"))
        self.statuses = self.ffi.typeof("enum conv_status").elements

    def problem(self, **fields):
        size = {"size": self.ffi.sizeof("conv_problem")}
        return self.ffi.new("conv_problem *", size | LAYER | fields)

    def status(self, number):
        return self.statuses[number].removeprefix("CONV_")

    def call(self, function, *arguments):
        return self.status(getattr(self.lib, f"conv_{function}")(*arguments))

    def plan(self, variant, problem, threads=1, size=None):
        plan = self.ffi.new("conv_plan *", {"size": size or self.ffi.sizeof("conv_plan")})
        return self.call(f"{variant.name}_f32_plan", problem, threads, plan), plan

    def run(self, variant, problem, addresses=ADDRESSES, threads=1):
        arrays = [self.ffi.cast("float *", at) for at in addresses[: ARRAYS[variant.grad]]]
        return self.call(f"{variant.name}_f32", problem, *arrays, self.ffi.NULL, 99, threads)

    def verdict(self, variant, **fields):
        """The status of planning and of running, which agree; a refusal reaches no kernel."""
        calls, problem = self.lib.calls, self.problem(**fields)
        status = self.run(variant, problem)
        assert self.plan(variant, problem)[0] == status
        assert self.lib.calls - calls == (2 if status == "OK" else 0)
        return status


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Module(tmp_path_factory.mktemp("any"))


FORWARD, TRANSPOSED = Variant("forward"), Variant("forward", transposed=True)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, "OK"),
        ({"size": 0}, "BAD_STRUCT"),
        ({"size": 176}, "BAD_STRUCT"),
        ({"size": 2**40}, "BAD_STRUCT"),
        ({"batch": -1}, "BAD_SIZE"),
        ({"batch": LIMIT}, "BAD_SIZE"),
        ({"batch": LIMIT - 1}, "OK"),
        ({"groups": 0}, "BAD_CHANNELS"),
        ({"groups": -1, "in_channels": -(2**63)}, "BAD_CHANNELS"),
        ({"groups": 3}, "BAD_CHANNELS"),
        ({"groups": 4}, "BAD_CHANNELS"),
        ({"out_channels": LIMIT}, "BAD_CHANNELS"),
        ({"input_size": (7, 0)}, "BAD_SIZE"),
        ({"input_size": (LIMIT, 8)}, "BAD_SIZE"),
        ({"input_size": (2**29, 2**29)}, "BAD_SIZE"),
        ({"input_size": (2**29, 2**29), "batch": 0}, "BAD_SIZE"),
        ({"input_size": (2**29, 2**29), "batch": LIMIT - 1}, "BAD_SIZE"),
        ({"kernel_size": (0, 1)}, "BAD_KERNEL_SIZE"),
        ({"kernel_size": (1025, 1024)}, "BAD_KERNEL_SIZE"),
        ({"stride": (1, 0)}, "BAD_STRIDE"),
        ({"stride": (LIMIT, 1)}, "BAD_STRIDE"),
        ({"dilation": (-1, 1)}, "BAD_DILATION"),
        ({"pad_before": (-1, 0)}, "BAD_PADDING"),
        ({"pad_after": (0, LIMIT)}, "BAD_PADDING"),
        ({"pad_after": (0, LIMIT - 1)}, "BAD_SIZE"),
        ({"output_padding": (-1, 0)}, "BAD_OUTPUT_PADDING"),
        ({"output_padding": (2, 0)}, "BAD_OUTPUT_PADDING"),
        ({"input_order": 2}, "BAD_OPTION"),
        ({"weight_order": -1}, "BAD_OPTION"),
        ({"output_order": 2}, "BAD_OPTION"),
        ({"padding_mode": 5}, "BAD_OPTION"),
        ({"accumulate": 2}, "BAD_OPTION"),
        ({"per_sample": 2}, "BAD_OPTION"),
        ({"algorithm": 4}, "BAD_ALGORITHM"),
        ({"candidate": -1}, "BAD_CANDIDATE"),
    ],
    ids=str,
)
def test_every_pass_checks_every_field(module, fields, status):
    assert {module.verdict(variant, **fields) for variant in ALL_VARIANTS} == {status}


def test_what_depends_on_the_variant(module):
    assert module.verdict(FORWARD, kernel_size=(9, 1)) == "BAD_SIZE"
    assert module.verdict(TRANSPOSED, kernel_size=(9, 1)) == "OK"
    assert module.verdict(FORWARD, output_padding=(1, 2)) == "BAD_OUTPUT_PADDING"
    assert module.verdict(TRANSPOSED, output_padding=(1, 2)) == "OK"
    for variant in ALL_VARIANTS:
        assert (module.verdict(variant, per_sample=1) == "OK") == (variant.grad == "weight")
    wide = {"in_channels": 2**20, "out_channels": 2**20, "batch": 2**20}
    assert module.verdict(Variant("weight"), **wide) == "OK"
    assert module.verdict(Variant("weight"), **wide, per_sample=1) == "BAD_SIZE"


@pytest.mark.parametrize("mode", [1, 2, 3, 4])
def test_padding_modes_limit_only_the_padded_size(module, mode):
    widest = LIMIT - 8
    for side, width in product(("pad_before", "pad_after"), (widest, widest + 1)):
        fields = {"pad_before": (0, 0), "pad_after": (0, 0), side: (width, 0)}
        status = module.verdict(FORWARD, padding_mode=mode, **fields)
        assert status == ("OK" if width == widest else "BAD_PADDING")


def test_a_transposed_layer_reflects_more_than_its_output(module):
    assert module.verdict(TRANSPOSED, padding_mode=1, pad_before=(8, 0)) == "OK"


@pytest.mark.parametrize(
    ("variant", "result", "arrays"),
    [
        (Variant("forward"), "G", "x w bias g"),
        (Variant("input"), "X", "w g x"),
        (Variant("weight"), "W", "x g w"),
        (Variant("forward", True), "X", "g w bias x"),
        (Variant("input", True), "G", "w x g"),
        (Variant("weight", True), "W", "g x w"),
    ],
)
def test_a_variant_becomes_its_form(module, variant, result, arrays):
    assert module.run(variant, module.problem(input_order=1, accumulate=1)) == "OK"
    form = module.lib.last_form
    assert form.result == getattr(module.lib, f"RESULT_{result}")
    given = dict(zip(arrays.split(), ADDRESSES, strict=False))
    for role in ("x", "w", "g", "bias"):
        address = int(module.ffi.cast("size_t", getattr(module.lib.last_arrays, role)))
        assert address == given.get(role, 0)
    x = (form.x_channels, form.x_last, *(axis.x_size for axis in form.axes))
    g = (form.g_channels, form.g_last, *(axis.g_size for axis in form.axes))
    source = (2, 1, 7, 8)
    assert (x, g) == (((3, 0, 14, 9), source) if variant.transposed else (source, (3, 0, 3, 7)))
    assert (form.accumulate, module.lib.last_workspace_size) == (1, 0)


@pytest.mark.parametrize(("transposed", "sizes"), [(False, [3, 7]), (True, [14, 9])])
def test_the_bias_gradient_sums_grad_output(module, transposed, sizes):
    assert module.run(Variant("bias", transposed), module.problem(output_order=1)) == "OK"
    form = module.lib.last_form
    assert (form.groups * form.g_channels, form.g_last) == (6, 1)
    assert [axis.g_size for axis in form.axes] == sizes
    assert int(module.ffi.cast("size_t", module.lib.last_arrays.g)) == ADDRESSES[0]


@pytest.mark.parametrize("variant", ALL_VARIANTS, ids=lambda variant: variant.name)
def test_pointers(module, variant):
    count, problem = ARRAYS[variant.grad], module.problem()
    for index in range(count):

        def run_with(address, index=index):
            addresses = (*ADDRESSES[:index], address, *ADDRESSES[index + 1 :])
            return module.run(variant, problem, addresses)

        is_bias = (variant.grad, index) == ("forward", 2)
        assert run_with(0) == ("OK" if is_bias else "BAD_POINTER")
        assert run_with(ADDRESSES[index] + 2) == "BAD_POINTER"
        if index < count - 1:
            assert {run_with(ADDRESSES[count - 1] + by) for by in (-4, 0, 4)} == {"BAD_POINTER"}
    empty = module.problem(in_channels=0, out_channels=0)
    assert module.run(variant, empty, (0, 0, 0, 0)) == "OK"
    assert module.run(variant, module.ffi.NULL) == "BAD_STRUCT"
    odd = module.ffi.cast("conv_problem *", module.ffi.cast("char *", problem) + 1)
    assert module.run(variant, odd) == "BAD_STRUCT"


def test_arrays_may_touch(module):
    grad_output, size = ADDRESSES[0], 4 * 2 * 6 * 3 * 7
    for grad_bias in (grad_output + size, grad_output - 4 * 6):
        assert module.run(Variant("bias"), module.problem(), (grad_output, grad_bias)) == "OK"


def test_a_problem_that_ends_with_candidate_is_neither_read_nor_written_beyond(module):
    ffi = module.ffi
    size = ffi.offsetof("conv_problem", "should_stop")
    assert size == 184
    problem = module.problem(size=size)
    beyond = ffi.buffer(problem)[size:] = b"\xab" * (ffi.sizeof("conv_problem") - size)
    assert module.call("set_padding", problem, module.lib.CONV_FULL) == "OK"
    assert (tuple(problem.pad_after), ffi.buffer(problem)[size:]) == ((2, 3), beyond)
    assert module.plan(FORWARD, problem)[0] == module.run(FORWARD, problem) == "OK"
    assert not module.lib.last_caller.should_stop
    problem.size, problem.saved_plan = ffi.sizeof("conv_problem"), ffi.NULL
    assert module.run(FORWARD, problem) == "OK"
    assert module.lib.last_caller.should_stop == problem.should_stop
    assert module.lib.last_caller.context == problem.context
    assert module.lib.last_caller.run_team == problem.run_team


def test_plans_and_threads(module):
    problem, size = module.problem(), module.ffi.sizeof("conv_plan")
    assert module.plan(FORWARD, problem, size=size - 8)[0] == "BAD_STRUCT"
    status, plan = module.plan(FORWARD, problem, size=size + 8)
    assert (status, plan.size, module.ffi.string(plan.kernel)) == ("OK", size + 8, b"recorder")
    assert module.call("forward_f32_plan", problem, 1, module.ffi.NULL) == "BAD_STRUCT"
    assert module.plan(FORWARD, problem, threads=-1)[0] == "BAD_OPTION"
    assert module.run(FORWARD, problem, threads=-1) == "BAD_OPTION"
    assert (module.run(FORWARD, problem, threads=10**9), module.lib.last_threads) == ("OK", 1024)


def test_output_sizes(module):
    sizes = module.ffi.new("int64_t[2]")
    assert (module.call("output_size", module.problem(), sizes), *sizes) == ("OK", 3, 7)
    assert module.call("transposed_output_size", module.problem(), sizes) == "OK"
    assert module.call("output_size", module.problem(kernel_size=(1, 9)), sizes) == "BAD_SIZE"
    assert list(sizes) == [14, 9]
    assert module.call("output_size", module.problem(), module.ffi.NULL) == "BAD_POINTER"


def paddings(problem):
    return list(zip(problem.pad_before, problem.pad_after, problem.output_padding, strict=True))


@pytest.mark.parametrize(
    ("name", "transposed", "wanted", "expected"),
    [
        ("VALID", False, None, [(0, 0, 0), (0, 0, 0)]),
        ("FULL", False, None, [(2, 2, 0), (3, 3, 0)]),
        ("CAUSAL", False, None, [(2, 0, 0), (3, 0, 0)]),
        ("SAME", False, None, [(1, 1, 0), (1, 2, 0)]),
        ("SAME_LOWER", False, None, [(1, 1, 0), (2, 1, 0)]),
        ("VALID", True, (16, 13), [(0, 0, 1), (0, 0, 2)]),
        ("FULL", True, None, [(2, 2, 0), (3, 3, 0)]),
        ("SAME", True, None, [(0, 1, 0), (1, 2, 0)]),
        ("SAME_LOWER", True, (13, 8), [(1, 1, 0), (2, 1, 0)]),
        ("CAUSAL", True, None, "BAD_PADDING"),
        ("SAME", True, (14, 9), "BAD_SIZE"),
        ("VALID", True, (15, 14), "BAD_OUTPUT_PADDING"),
        ("VALID", True, (15, -(2**63)), "BAD_SIZE"),
    ],
)
def test_named_paddings(module, name, transposed, wanted, expected):
    problem = module.problem(pad_before=(-5, -5), output_padding=(9, 9))
    before, number = paddings(problem), getattr(module.lib, f"CONV_{name}")
    if transposed:
        status = module.call("transposed_set_padding", problem, number, wanted or module.ffi.NULL)
    else:
        status = module.call("set_padding", problem, number)
    outcome = (expected, before) if isinstance(expected, str) else ("OK", expected)
    assert (status, paddings(problem)) == outcome


def test_named_paddings_at_their_limits(module):
    assert module.call("set_padding", module.problem(), 5) == "BAD_PADDING"
    vast = module.problem(dilation=(LIMIT - 1, 1))
    assert module.call("set_padding", vast, module.lib.CONV_FULL) == "BAD_PADDING"
    sparse = module.problem(kernel_size=(1, 1), stride=(3, 1))
    status = module.call("transposed_set_padding", sparse, module.lib.CONV_SAME, module.ffi.NULL)
    assert (status, paddings(sparse)) == ("OK", [(0, 0, 2), (0, 0, 0)])


def test_each_status_has_its_own_text(module):
    numbers = [*module.statuses, -1]
    assert len({module.ffi.string(module.lib.conv_status_text(n)) for n in numbers}) == len(numbers)


def test_a_specialised_module_refuses_other_values_by_name(tmp_path):
    fixed = {field: LAYER[field] for field in ("kernel_size", "stride", "dilation")}
    module = Module(tmp_path, algorithm="direct", **fixed)
    assert module.verdict(FORWARD) == "OK"
    assert module.lib.last_form.algorithm == module.lib.CONV_DIRECT
    for field, values in fixed.items():
        status = f"BAD_{field.upper()}"
        assert module.verdict(FORWARD, **{field: (values[0], 4)}) == status
        text = module.lib.conv_status_text(getattr(module.lib, f"CONV_{status}"))
        assert f"{field} {values}" in module.ffi.string(text).decode()
    status, plan = module.plan(FORWARD, module.problem(algorithm=2))
    assert status == "BAD_ALGORITHM"
    assert b"direct" in module.ffi.string(plan.reason)
    assert module.verdict(Variant("bias"), kernel_size=(1, 1), algorithm=2) == "OK"


def test_a_winograd_module_takes_auto_for_winograd(tmp_path):
    module = Module(tmp_path, algorithm="winograd")
    assert module.verdict(FORWARD) == "OK"
    assert module.lib.last_form.algorithm == module.lib.CONV_WINOGRAD


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_no_name_collides_and_nothing_warns(tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    names = ["transposed", "form", "same", "check", "relations", "RESULT"]
    for dims, (name, target) in enumerate(zip(names, ["cpu", "cuda"] * 3, strict=True), 1):
        write(Spec(name, dims, target, ("float64", "bfloat16")), tmp_path)
        command = [compiler, *WARNINGS, "-fsyntax-only", "src/entry.c"]
        subprocess.run(command, cwd=tmp_path, check=True)
