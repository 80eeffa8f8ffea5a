"""Passes with constant plans, called directly, so that a test may choose each one's kernel."""

import ctypes
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
from support import Case, Reference
from support.cases import in_order

from convgen.compiler import stages
from convgen.compiler.emit.cuda import frozen
from convgen.compiler.emit.rendering import Sources, Unit
from convgen.compiler.plan.passes import Form, Pass
from convgen.compiler.plan.spec import Spec
from convgen.runtime import layer
from convgen.runtime.problem import resolve

#: The planner's own choice, and each kind of kernel.
KINDS = ("any", "dense", "staged", "sliding")


@dataclass(frozen=True)
class Trial:
    case: Case
    grad: str
    kind: str = "any"

    @property
    def form(self):
        case = self.case
        options = (case.stride, case.padding, case.dilation, case.groups, case.transposed)
        checked = layer.checked(*options, case.output_padding, case.padding_mode, "auto", None)
        problem = resolve(checked, case.input, case.weight, output_size=case.output_size)
        orders = dict(zip(("input_last", "weight_last", "output_last"), case.last, strict=True))
        return Form.of(problem, self.grad, **orders)

    def plan(self, job, plan_of=frozen.plan_of):
        plans = [*frozen.dense.candidates(job), *frozen.sliding.candidates(job)]
        plans = [plan for plan in plans if plan.kernel.startswith(self.kind)]
        if self.grad == "bias" or not plans:
            return plan_of(job)
        return min(plans, key=lambda plan: plan.cost)


def freeze(spec, trials):
    passes = [
        Pass(f"pass{n}", it.form, it.case.dtype, it.grad == "forward", it.grad != "bias")
        for n, it in enumerate(trials)
    ]
    turns = iter(trials)
    with mock.patch.object(frozen, "plan_of", lambda job: next(turns).plan(job)):
        return frozen.freeze(spec, passes)


def compile_trials(folder, trials, arch="sm_80", emulate=True, tf32=False):
    """One library, from one unit that includes each pass's, since that is quicker to compile."""
    spec = Spec("fixed", 1, "cuda", archs=(arch,), emulate=emulate, tf32=tf32)
    made = freeze(spec, trials)
    ours = [unit.path for unit in made.sources.units if unit.path.endswith(".cu")]
    symbols = ", ".join(made.choices)
    files = {
        **made.sources.files,
        "fixed.h": stages.render(replace(spec, emulate=False)).sources.files["fixed.h"],
        "all.cu": "".join(f'#include "{path}"\n' for path in ours)
        + "EXPORTED int run(int n, const pass_call *call)\n"
        + f"{{ int (*all[])(const pass_call *) = {{{symbols}}}; return all[n](call); }}\n",
    }
    units = [unit for unit in made.sources.units if unit.path not in ours]
    sources = Sources(files, (Unit("all.cu"), *units))
    stages.compile_into({folder: stages.Rendered(spec, sources)})
    return made, folder / spec.library


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "w", "g", "bias", "workspace")),
        ("accumulate", ctypes.c_int),
        ("stream", ctypes.c_void_p),
    )


class Library:
    """The trials in the emulator, or with no `arch` on the GPU."""

    def __init__(self, folder, trials, arch="sm_80", tf32=False):
        from convgen.compiler.toolchain import nvcc

        self.trials, self.emulate = trials, arch is not None
        arch = arch or nvcc.present_archs()[0]
        self.frozen, path = compile_trials(folder, trials, arch, self.emulate, tf32)
        self.symbols = ctypes.CDLL(str(path))
        self.symbols.fixed_failure_text.restype = ctypes.c_char_p

    def kernel(self, n):
        return self.frozen.choices[f"pass{n}"][0].kernel

    def counts(self, kind):
        counts = (ctypes.c_uint64 * 2)()
        self.symbols[f"fixed_emulator_{kind}"](counts)
        return np.array(counts, np.int64)

    def run(self, n, first, second=None, bias=None, start=None):
        """The result of trial n's operands, as `run_pass` takes them, added to `start`."""
        case, grad = self.trials[n].case, self.trials[n].grad
        output = Reference(case).output_shape
        shape, last = {
            "forward": (output, case.last[2]),
            "input": (case.input, case.last[0]),
            "weight": (case.weight, case.last[1]),
            "bias": (output[1:2], False),
        }[grad]
        result = np.full(shape, np.nan, case.dtype) if start is None else start
        result = in_order(result, last)
        input, output = ("g", "x") if case.transposed and grad != "bias" else ("x", "g")
        roles = {
            "forward": (input, "w", output),
            "input": ("w", output, input),
            "weight": (input, output, "w"),
            "bias": ("g", "x", "bias"),
        }[grad]
        workspace = np.empty(self.frozen.workspaces[f"pass{n}"].alone + 1, "uint8")[1:]
        arrays = {"bias": bias, "workspace": workspace}
        arrays |= dict(zip(roles, (first, second, result), strict=True))
        arrays = {role: array for role, array in arrays.items() if array is not None}
        (self._on_host if self.emulate else self._on_gpu)(n, arrays, start is not None)
        return result

    def _call(self, n, addresses, accumulate):
        if self.symbols.run(n, ctypes.byref(_Call(**addresses, accumulate=accumulate))):
            raise RuntimeError(self.symbols.fixed_failure_text().decode())

    def _on_host(self, n, arrays, accumulate):
        self._call(n, {role: array.ctypes.data for role, array in arrays.items()}, accumulate)

    def _on_gpu(self, n, arrays, accumulate):
        import torch

        host = {role: torch.from_numpy(a.ravel("K").view("uint8")) for role, a in arrays.items()}
        device = {role: tensor.cuda() for role, tensor in host.items()}
        self._call(n, {role: tensor.data_ptr() for role, tensor in device.items()}, accumulate)
        for role, tensor in device.items():
            host[role].copy_(tensor)
